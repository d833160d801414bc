"""Builds a network from stock Lava processes, with the timing that its `Plan` gives.

Lava's conv is laid out `(W, H, C)`, so every population has its axes reversed here.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from lava.proc.conv import process as conv
from lava.proc.dense import process as dense
from lava.proc.graded import process as graded
from lava.proc.lif import process as lif
from lava.proc.sdn import process as sdn
from lava.proc.sparse import process as sparse
from lava.proc.spiker.process import Spiker
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, identity

from snnkit.deploy.plan import Plan, has_synaptic_bias, keeps_kernel
from snnkit.deploy.processes.host import Write
from snnkit.network import (
    LIF,
    Connection,
    Conv,
    Delta,
    Dense,
    Graded,
    Population,
    Sigma,
    SigmaDelta,
    SoftResetIF,
    Sparse,
    limits,
)
from snnkit.network.connections import Shape

GRADED_BITS = 24
BIAS_PAYLOADS = np.array([1, 1 << 8, 1 << 16, -1, -1 << 8, -1 << 16])
"""Constant graded spikes, of which weights from 0 to 255 make any 24-bit bias exactly."""


class Circuit:
    """The stock processes of `plan.network`, wired to each other and fed from the port `s_in`.

    `writes` is what is left to the host: starting biases at their level, and clearing between
    samples the state that no stock process clears by itself.
    """

    binary_sparse_bits = 8
    """The simulator's `Sparse` is several times faster if it takes binary spikes for graded."""

    def __init__(self, plan: Plan, s_in: Any) -> None:
        self.plan = plan
        self.processes: list[Any] = []
        self.writes: list[Write] = []
        self.neurons: dict[str, Any] = {}
        """Each population's process. The input has none."""
        self._constants: dict[int, Any] = {}
        network = plan.network
        for population in network.populations:
            if population.name != network.input:
                self._add_population(population)
        ports = {network.input: s_in} | {name: p.s_out for name, p in self.neurons.items()}
        for connection in network.connections:
            self._add_connection(connection, ports[connection.source])

    def _add_population(self, population: Population) -> None:
        neuron, level = population.neuron, self.plan.levels[population.name]
        process = self.neurons[population.name] = self._neuron_process(population, level)
        self.processes.append(process)
        if not isinstance(process, lif.LIFReset):
            for name in neuron.variables:
                if name != "spiked":  # which is the reset's spike in flight, below
                    self._clear(getattr(process, name), level)
        if isinstance(process, lif.LIF):
            self._start(process.bias_mant, level)
        if isinstance(process, sdn.SigmaDelta):
            self._start(process.bias, level)
        if isinstance(neuron, SoftResetIF):
            weights = _diagonal(population.size, -(neuron.threshold >> neuron.threshold_exp))
            reset = sparse.Sparse(weights=weights, weight_exp=neuron.threshold_exp)
            self._join(process.s_out, reset, process)
            if self.plan.pipelined:
                self._clear(reset.a_buff, level)
        if isinstance(neuron, Graded | SoftResetIF) and has_synaptic_bias(neuron):
            self._add_bias(_per_neuron(neuron.bias, population.shape).ravel(), process, level - 1)

    def _add_bias(self, bias: NDArray[Any], neurons: Any, step: int) -> None:
        """Add `bias` to the input of `neurons`, from a source that has started by `step`."""
        synapses = sparse.Sparse(weights=_bias_weights(bias), num_message_bits=GRADED_BITS)
        self._join(self._constant(step).s_out, synapses, neurons)

    def _neuron_process(self, population: Population, level: int) -> Any:
        n, shape = population.neuron, population.shape[::-1]
        match n:
            case LIF():
                mant, exp = (_per_neuron(b, population.shape) for b in (n.bias_mant, n.bias_exp))
                return self._lif(n, shape, level, vth=n.threshold, bias_mant=mant, bias_exp=exp)
            case SoftResetIF():
                # The voltage forgets at once, so its bias only moves the threshold.
                start = _per_neuron(n.head_start, population.shape)
                bias_fields = {"bias_mant": start, "bias_exp": limits.VOLTAGE_SHIFT}
                return self._lif(n, shape, level, vth=n.threshold - 1, **bias_fields)
            case Graded():
                return (graded.GradedReluVec if n.relu else graded.GradedVec)(shape, n.threshold)
            case Sigma():
                return sdn.Sigma(shape=shape)
            case Delta():
                return sdn.Delta(shape=shape, **_delta_coding(n))
            case SigmaDelta():
                mode = sdn.ActivationMode.RELU if n.relu else sdn.ActivationMode.UNIT
                bias = _per_neuron(n.bias, population.shape)
                return sdn.SigmaDelta(shape=shape, bias=bias, act_mode=mode, **_delta_coding(n))
        raise NotImplementedError(f"{type(n).__name__} has no Lava process")

    def _lif(self, neuron: LIF | SoftResetIF, shape: Shape, level: int, **fields: Any) -> Any:
        fields |= {"shape": shape, "du": neuron.du, "dv": neuron.dv}
        period = self.plan.period
        if period and self.plan.pipelined:
            # Lava counts steps from 1.
            return lif.LIFReset(reset_interval=period, reset_offset=(level + 1) % period, **fields)
        return lif.LIF(**fields)

    def _constant(self, step: int) -> Any:
        """The source of `BIAS_PAYLOADS` that has started by chip step `step`."""
        step = 0 if self.plan.pipelined else step
        if step not in self._constants:
            source = Spiker(shape=BIAS_PAYLOADS.shape, period=1, payload=BIAS_PAYLOADS)
            source.counter.init = 1  # or it would sit out the first step
            self._start(source.payload, step)
            self._constants[step] = source
            self.processes.append(source)
        return self._constants[step]

    def _add_connection(self, connection: Connection, port: Any) -> None:
        source, target = self.plan.network.shapes(connection)
        bits = GRADED_BITS * self.plan.network[connection.source].neuron.sends_graded
        relays = self.plan.relays(connection)
        for steps in relays:
            port = self._relay(port, steps, bits)
        padding = self.plan.padding(connection) - sum(relays)
        if isinstance(connection, Sparse):
            bits = bits or self.binary_sparse_bits
        process = _synapse_process(connection, source, target, padding, bits)
        self._join(port, process, self.neurons[connection.target])

    def _relay(self, port: Any, steps: int, bits: int) -> Any:
        """Add neurons that repeat the spikes of `port` after `steps` steps, and give their port."""
        if bits:
            relay = graded.GradedVec(port.shape, vth=0)
        else:
            relay = lif.LIF(shape=port.shape, du=limits.DECAY.high, dv=limits.DECAY.high, vth=0)
        self.processes.append(relay)
        weights, delays = _diagonal(port.size, 1), _diagonal(port.size, steps - 1)
        self._join(port, _sparse(weights, delays, num_message_bits=bits), relay)
        return relay.s_out

    def _join(self, port: Any, synapses: Any, neurons: Any) -> None:
        self.processes.append(synapses)
        self._feed(port, synapses)
        connect(synapses.a_out, neurons.a_in)
        if not self.plan.pipelined:
            self._clear(synapses.a_buf if isinstance(synapses, conv.Conv) else synapses.a_buff, 0)

    def _feed(self, port: Any, synapses: Any) -> None:
        connect(port, synapses.s_in)

    def _clear(self, var: Any, level: int) -> None:
        """Zero `var` for each sample: as it reaches `level` if pipelined, or else as it enters."""
        if period := self.plan.period:
            self.writes.append(Write(level % period if self.plan.pipelined else 0, var, 0))

    def _start(self, var: Any, step: int) -> None:
        """Hold a bias at zero until `step`, or its neurons would run ahead of the input.

        In a pipeline they may: what they do meanwhile is cleared as the sample arrives.
        """
        if step and np.any(var.init) and not self.plan.pipelined:
            self.writes.append(Write(step, var, var.init))
            self._clear(var, 0)
            var.init = 0


def connect(source: Any, target: Any) -> None:
    """Join two ports of one size, whatever their shapes."""
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def _synapse_process(c: Connection, source: Shape, target: Shape, padding: int, bits: int) -> Any:
    fields = {
        "weight_exp": c.weight_exp,
        "num_weight_bits": c.weight_bits,
        "num_message_bits": bits,
    }
    if isinstance(c, Conv) and keeps_kernel(c):
        return conv.Conv(
            weight=c.weights.transpose(0, 3, 2, 1)[:, ::-1, ::-1],
            input_shape=source[::-1],
            stride=c.stride[::-1],
            padding=c.padding[::-1],
            dilation=c.dilation[::-1],
            groups=c.groups,
            **fields,
        )
    rows, columns = _lava_order(target), _lava_order(source)
    if isinstance(c, Dense) and not padding and c.min_delay == c.max_delay:
        return dense.Dense(weights=c.weights[np.ix_(rows, columns)], **fields)
    synapses = c.synapses(source, target)
    where = (np.argsort(rows)[synapses.targets], np.argsort(columns)[synapses.sources])
    weights, delays = (
        csr_matrix((values, where), (len(rows), len(columns)))
        for values in (synapses.weights, synapses.delays - c.min_delay + padding)
    )
    return _sparse(weights, delays, **fields)


def _sparse(weights: Any, delays: Any, **fields: Any) -> Any:
    if delays.count_nonzero():
        return sparse.DelaySparse(weights=weights, delays=delays.astype(int), **fields)
    return sparse.Sparse(weights=weights, **fields)


def _diagonal(size: int, value: int) -> Any:
    return csr_matrix(identity(size, np.int32) * value)


def _bias_weights(bias: NDArray[Any]) -> Any:
    """Each bias's bytes, under the payloads of its sign."""
    digits = np.abs(bias)[:, None] // np.abs(BIAS_PAYLOADS) % 256
    return csr_matrix(digits * (np.sign(bias)[:, None] == np.sign(BIAS_PAYLOADS)), dtype=np.int32)


def _delta_coding(neuron: Delta | SigmaDelta) -> dict[str, int]:
    fields = {name: getattr(neuron, name) for name in ("cum_error", "spike_exp", "state_exp")}
    return {"vth": neuron.threshold, **fields}


def _per_neuron(values: Any, shape: Shape) -> NDArray[Any]:
    return np.broadcast_to(values, shape).T


def _lava_order(shape: Shape) -> NDArray[np.intp]:
    """Our number for each neuron, in the order in which Lava has them."""
    return np.arange(math.prod(shape)).reshape(shape).T.ravel()
