"""The lowering for Loihi 2, and its run under Intel's extension, as lava-dl's tutorials do it.

The extension is imported only where it is used, so that `ChipCircuit.check` works without it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from lava.magma.core.model.py.model import AbstractPyProcessModel
from lava.magma.core.process.ports.ports import OutPort
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.graded.process import GradedReluVec, GradedVec
from lava.proc.io.encoder import Compression
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sdn.process import Delta, Sigma, SigmaDelta
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils import loihi
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse

from snnkit.deploy.loihi import Chip, Measurement
from snnkit.deploy.plan import Plan
from snnkit.deploy.processes.lowering import GRADED_BITS, Circuit, connect
from snnkit.errors import BackendError, NetworkError
from snnkit.network import limits

_WEIGHT = limits.Bounds(limits.MIXED_WEIGHT.low, limits.ONE_SIGNED_WEIGHT.high)
_SYNAPSES = {"weights": _WEIGHT, "weight_exp": limits.WEIGHT_EXP}
_GRADED = {"vth": limits.GRADED_THRESHOLD}
_LIF = {
    "du": limits.DECAY,
    "dv": limits.DECAY,
    "vth": limits.THRESHOLD,
    "bias_mant": limits.BIAS_MANT,
    "bias_exp": limits.BIAS_EXP,
}
FIELDS: dict[type, dict[str, limits.Bounds]] = {
    LIF: _LIF,
    LIFReset: _LIF,
    GradedVec: _GRADED,
    GradedReluVec: _GRADED,
    Sigma: {},
    Delta: _GRADED,
    SigmaDelta: _GRADED | {"bias": limits.SIGMA_DELTA_BIAS},
    Dense: _SYNAPSES,
    Sparse: _SYNAPSES,
    DelaySparse: _SYNAPSES | {"delays": limits.SYNAPSE_DELAY},
    Conv: {"weight": _WEIGHT, "weight_exp": limits.WEIGHT_EXP},
}
"""The processes that we send to neuron cores, and the widths of their fields."""


class ChipCircuit(Circuit):
    """A `Circuit` of processes that run on neuron cores. `entries` take the input's spikes."""

    binary_sparse_bits = 0

    def __init__(self, plan: Plan) -> None:
        self.entries: list[Any] = []
        self._input = OutPort(plan.network.input_shape[::-1])
        super().__init__(plan, self._input)

    def check(self) -> None:
        for process in self.processes:
            kind = type(process).__name__
            if type(process) not in FIELDS:
                raise _on_cpu(process)
            for name, bounds in FIELDS[type(process)].items():
                var = getattr(process, name, None)  # only a conv keeps `weight_exp` in a Var
                values = var.init if var else process.proc_params[name]
                bounds.array(f"{kind} {name}", values.data if issparse(values) else values)
            if isinstance(process, LIFReset):
                interval = process.proc_params["reset_interval"]
                if interval.bit_count() != 1:
                    raise NetworkError(f"a reset interval must be a power of two, got {interval}")

    def _feed(self, port: Any, synapses: Any) -> None:
        if port is self._input:
            self.entries.append(synapses)  # each needs the adapter for its kind
        else:
            super()._feed(port, synapses)

    def _add_bias(self, bias: NDArray[Any], neurons: Any, step: int) -> None:
        """Lava's `Spiker` is no neuron, so LIF neurons that always fire take its place."""
        parts = list(_bias_parts(bias))
        width = max(weights.shape[1] for weights, _ in parts)
        decay = limits.DECAY.high
        source = LIF(shape=(width,), du=decay, dv=decay, vth=1, bias_mant=limits.BIAS_MANT.high)
        self._start(source.bias_mant, step)
        self.processes.append(source)
        for weights, exp in parts:
            weights.resize(len(bias), width)
            self._join(source.s_out, Sparse(weights=weights, weight_exp=exp), neurons)


class _OnChip(Loihi2HwCfg):
    """Refuses what `Loihi2HwCfg` does silently: to run one of `parts` on the CPU."""

    def __init__(self, parts: Sequence[Any], probes: list[Any]) -> None:
        super().__init__(callback_fxs=probes)
        self._parts = parts

    def select(self, process: Any, proc_models: list[Any]) -> Any:
        model = super().select(process, proc_models)
        if issubclass(model, AbstractPyProcessModel) and process in self._parts:
            raise _on_cpu(process)
        return model


class ChipRun:
    """`plan` compiled for a board, between the ports of the host's `exchange`."""

    def __init__(self, chip: Chip, plan: Plan, names: Sequence[str], exchange: Any) -> None:
        circuit = ChipCircuit(plan)
        circuit.check()
        _add_adapters(circuit, names, exchange)
        self._exchange, self._period, self._step = exchange, plan.period, 0
        self._writes = defaultdict(list)
        for step, var, value in circuit.writes:
            self._writes[step].append((var, np.full(var.shape, value, np.int32)))
        self._probes = []
        if chip.probed_steps:
            profiler = import_module("lava.utils.loihi2_profiler")
            power = profiler.Loihi2Power(num_steps=chip.probed_steps)
            self._probes = [power, profiler.Loihi2ExecutionTime()]
        _use_host(chip)
        exchange.create_runtime(_OnChip(circuit.processes, self._probes))

    def advance(self, steps: int) -> None:
        """Run `steps` steps, with a pause for `Var.set` before each that has writes."""
        end = self._step + steps
        while self._step < end:
            for var, value in self._due(self._step):
                var.set(value)
            pause = next((t for t in range(self._step + 1, end) if self._due(t)), end)
            self._exchange.run(RunSteps(pause - self._step))
            self._step = pause

    def stop(self) -> Measurement | None:
        """Give the board back. Only then do the probes hold their results."""
        self._exchange.stop()
        if not (self._probes and self._period):
            return None
        power, time = self._probes
        step_us, watts = float(time.avg_time_per_step), float(np.mean(power.total_power))
        sample_us, static = step_us * self._period, float(power.static_total_power)
        return Measurement(step_us, sample_us, watts, static, watts * sample_us * 1e-6)

    def _due(self, step: int) -> Any:
        # Before the first step all is at rest, and Lava takes no writes.
        return self._writes.get(step % self._period if self._period else step, ()) if step else ()


def _add_adapters(circuit: ChipCircuit, names: Sequence[str], exchange: Any) -> None:
    spike, network = import_module("lava.proc.embedded_io.spike"), circuit.plan.network
    bits = GRADED_BITS * network[network.input].neuron.sends_graded
    for synapses in circuit.entries:
        shape = synapses.s_in.shape
        if isinstance(synapses, Conv):
            entry = spike.PyToN3ConvAdapter(
                shape=shape, num_message_bits=bits, compression=Compression.DENSE
            )
        else:
            entry = spike.PyToNxAdapter(shape=shape, **({"num_message_bits": bits} if bits else {}))
        connect(exchange.s_out, entry.inp)
        entry.out.connect(synapses.s_in)
    for name, tap in zip(names, exchange.taps, strict=True):
        graded = {"num_message_bits": 32} if network[name].neuron.sends_graded else {}
        adapter = spike.NxToPyAdapter(shape=tap.shape, **graded)
        circuit.neurons[name].s_out.connect(adapter.inp)
        adapter.out.connect(tap)


def _use_host(chip: Chip) -> None:
    generation = loihi.ChipGeneration(chip.generation)
    try:
        if chip.address:
            binary = {"host_binary_path": chip.binary} if chip.binary else {}
            loihi.use_ethernet_host(chip.address, loihi_gen=generation, **binary)
        else:
            loihi.use_slurm_host(partition=chip.partition, board=chip.board, loihi_gen=generation)
    except (ValueError, FileNotFoundError) as error:
        raise BackendError(
            "no Loihi 2 host: set NXSDKHOST for Ethernet, or PARTITION or BOARD for Slurm "
            f"({error})"
        ) from None


def _bias_parts(bias: NDArray[Any]) -> Iterator[tuple[Any, int]]:
    """Weights and their exponents, whose rows sum to `bias`. Only one sign keeps odd weights."""
    exp, full = limits.WEIGHT_EXP.high, limits.ONE_SIGNED_WEIGHT.high
    for sign in (1, -1):
        high, low = np.divmod(np.maximum(sign * bias, 0), 1 << exp)
        for total, shift in ((low, 0), (high, exp)):
            if total.any():
                weights = np.clip(total[:, None] - np.arange(0, total.max(), full), 0, full)
                yield csr_matrix(sign * weights, dtype=np.int32), shift


def _on_cpu(process: Any) -> BackendError:
    return BackendError(f"{type(process).__name__} has no Loihi 2 model, and would run on the CPU")
