"""Narrows a network's connections to given widths, with least error on the spikes they carry."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snnkit.conversion.maps import ConvMap
from snnkit.conversion.neurons import MAX_SUM
from snnkit.conversion.rounding import error_shares
from snnkit.datasets import Dataset
from snnkit.deploy.plan import has_synaptic_bias
from snnkit.engine import Engine
from snnkit.model import Last, Model
from snnkit.network import Connection, Conv, Graded, Network, SoftResetIF, Sparse, limits
from snnkit.network.connections import WEIGHT_BITS
from snnkit.search.compression.rounding import SCHEMES, Floats, with_feedback

Widths = Mapping[int, int]
"""Bits, by the index of a connection."""

_RUN = 1024
"""Errors are passed on within runs of this many weights, which keeps the cost linear."""
_CLIPPINGS = 3
"""The ranges that are tried: one that holds every weight, a half of it and a quarter."""
_LEAST_EXACT_EXP = -7
"""Down to here, a result of 24 bits comes from a sum that fits in 32."""
_PATCHES = 8192
_VALUES = 1 << 24
"""The most spikes, or sums of them, that are held for one purpose."""


class _Narrow(NamedTuple):
    connection: Connection
    drift: Floats
    """What it adds to each target channel's mean input over a run, beyond the original."""


class Narrower:
    """Gives `model`'s network at any widths. It listens to `data` once, and rounds each once."""

    def __init__(self, model: Model, data: Dataset, seed: int) -> None:
        self._network, self._steps, self._seed = model.network, model.steps, seed
        # A bias acts at every step, so it cannot mend what is read at the last step alone.
        last = isinstance(model.readout, Last) or getattr(model.readout, "last", False)
        self._mends_bias = model.steps == 1 or not last
        connections = model.network.connections
        self.free = [i for i, c in enumerate(connections) if not is_exact(c)]
        """The connections that may be narrowed."""
        heard = _listen(model, data, {connections[i].source for i in self.free})
        self._layers = {
            i: _Layer(model.network, connections[i], heard[connections[i].source], model.steps)
            for i in self.free
        }
        self._done: dict[tuple[int, int, str], _Narrow] = {}

    def network(self, widths: Widths, scheme: str) -> Network:
        connections, drifts = list(self._network.connections), dict[str, Any]()
        for index, bits in widths.items():
            if bits < connections[index].weight_bits:
                connections[index], drift = self._narrow(index, bits, scheme)
                target = self._network[connections[index].target]
                each = drift.repeat(target.size // len(drift)).reshape(target.shape)
                drifts[target.name] = drifts.get(target.name, 0) + each / self._steps
        populations = [
            replace(p, neuron=_mended(p.neuron, drifts[p.name]))
            if p.name in drifts and self._mends_bias
            else p
            for p in self._network.populations
        ]
        return replace(self._network, populations=populations, connections=connections)

    def _narrow(self, index: int, bits: int, scheme: str) -> _Narrow:
        if (key := (index, bits, scheme)) not in self._done:
            rng = np.random.default_rng([self._seed, index, bits])
            self._done[key] = self._layers[index].narrowed(bits, scheme, rng)
        return self._done[key]


def is_exact(connection: Connection) -> bool:
    """Whether it only adds and subtracts, as pools, comparators and relays do.

    Then each target's weights have one magnitude, and rounding would change what it computes.
    """
    sizes = np.abs(connection.weights).astype(np.int64)
    count, total, squares = (connection.sum_by_target(v) for v in (sizes > 0, sizes, sizes**2))
    return bool((count * squares == total**2).all())


def tightened(network: Network) -> Network:
    """Move exact connections' weights into the top bits, which saves the rest and loses nothing."""
    connections = list(network.connections)
    for index, c in enumerate(connections):
        if c.weights.any() and is_exact(c):
            room = WEIGHT_BITS - int(np.abs(c.weights).max()).bit_length()
            if (shift := min(room, c.weight_exp - _LEAST_EXACT_EXP)) > 0:
                weights, exp = c.weights << shift, c.weight_exp - shift
                connections[index] = replace(c, weights=weights, weight_exp=exp)
    return replace(network, connections=connections)


def fewest_bits(connection: Connection) -> int:
    return 1 + connection.is_mixed


class _Layer:
    """A connection, and a sample of what each of its rows of weights is multiplied by."""

    def __init__(self, network: Network, connection: Connection, heard: Floats, steps: int) -> None:
        self._connection, self._steps, self._heard = connection, steps, heard
        self._targets = network[connection.target].size
        if isinstance(connection, Sparse):
            return
        self._groups = 1
        if isinstance(connection, Conv):
            self._groups, heard = connection.groups, _patches(network, connection, heard)
        self._heard = heard.reshape(len(heard), self._groups, -1).transpose(1, 0, 2)
        runs = _in_runs(self._heard)
        # The loudest sources go first, while many weights are left to make up for them.
        self._order = np.argsort(-np.square(runs).sum(axis=3, keepdims=True), axis=2, kind="stable")
        self._shares = error_shares(
            torch.from_numpy(np.take_along_axis(runs, self._order, 2))
        ).numpy()

    def narrowed(self, bits: int, scheme: str, rng: np.random.Generator) -> _Narrow:
        """Try each range, and keep the one that changes the targets' input least."""
        old = self._connection
        spacing = 1 << WEIGHT_BITS + old.is_mixed - bits
        if old.is_mixed:
            low, high = -(1 << bits - 1), (1 << bits - 1) - 1
        else:
            low, high = (0, (1 << bits) - 1) if old.weights.max() > 0 else (1 - (1 << bits), 0)
        real = np.ldexp(old.weights.astype(np.float32), old.weight_exp)
        widest = math.ceil(math.log2(np.abs(real).max() / (1 << WEIGHT_BITS)))
        loudest = np.abs(self._drive(real)).max() / self._steps
        # The sum is taken before the exponent applies, and a narrower range makes it larger.
        safe = min(math.ceil(math.log2(max(loudest, 1) / MAX_SUM)), old.weight_exp)
        exponents = np.clip(widest - np.arange(_CLIPPINGS), max(safe, limits.WEIGHT_EXP.low), None)

        def to_whole(values: Floats) -> Floats:
            return SCHEMES[scheme](values, rng).clip(low, high)

        tried = []
        for exp in sorted(set(exponents.tolist())):
            levels = self._rounded(np.ldexp(real, -exp) / spacing, to_whole)
            if old.is_mixed and levels.max() <= 0:  # only weights of both signs reach -256
                levels = levels.clip(low + 1)
            error = self._drive(np.ldexp(levels * spacing, exp) - real)
            new = replace(old, weights=levels.astype(np.int32) * spacing, weight_exp=exp)
            tried.append((np.square(error, dtype=float).sum(), _Narrow(new, error.mean(axis=0))))
        return min(tried, key=lambda pair: pair[0])[1]

    def _rounded(self, values: Floats, to_whole: Any) -> Floats:
        if isinstance(self._connection, Sparse):
            return np.asarray(to_whole(values))
        rows = values.reshape(self._groups, -1, values[0].size)
        runs = _in_runs(rows)
        ordered = np.take_along_axis(runs, self._order, 2)
        np.put_along_axis(runs, self._order, with_feedback(ordered, self._shares, to_whole), 2)
        whole = runs.transpose(0, 3, 1, 2).reshape(*rows.shape[:2], -1)
        return whole[..., : rows.shape[2]].reshape(values.shape)

    def _drive(self, weights: Floats) -> Floats:
        """`[observations, target channels]`: what these weights deliver."""
        if isinstance(c := self._connection, Sparse):
            shape = self._heard.shape[1], self._targets
            return np.asarray(self._heard @ csr_array((weights, (c.sources, c.targets)), shape))
        rows = weights.reshape(self._groups, -1, weights[0].size)
        return np.concatenate(list(self._heard @ rows.swapaxes(1, 2)), axis=1)


def _in_runs(rows: Floats) -> Floats:
    """From `[groups, rows, width]` to `[groups, runs, run, rows]`."""
    width = rows.shape[2]
    runs = -(-width // _RUN)
    padded = np.pad(rows, ((0, 0), (0, 0), (0, -width % runs)))
    return np.ascontiguousarray(padded.reshape(*rows.shape[:2], runs, -1).transpose(0, 2, 3, 1))


def _patches(network: Network, conv: Conv, heard: Floats) -> Floats:
    source, target = network.shapes(conv)
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    twin = ConvMap(conv.source, torch.tensor(conv.weights), source, *geometry)
    places = (len(heard), *target[1:])
    count = min(math.prod(places), _PATCHES, max(1, _VALUES // conv.weights[0].size // conv.groups))
    chosen = np.random.default_rng(0).choice(math.prod(places), count, replace=False)
    where = map(torch.tensor, np.unravel_index(chosen, places))
    return twin.patches(torch.from_numpy(heard), *where).numpy()


def _listen(model: Model, data: Dataset, names: set[str]) -> dict[str, Floats]:
    """`[windows, neurons]`: each named population's spikes, summed over the steps."""
    network, engine = model.network, Engine(model.network)
    size = max(1, sum(network[name].size for name in names))
    batch = min(model.batch_size, max(1, _VALUES // (size * model.steps)))
    heard: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
    rows = 0
    for spikes, _ in model.encode(data, batch):
        sent = {**engine.run(spikes, record=names - {network.input}).spikes, network.input: spikes}
        for name in names:
            heard[name].append(sent[name].sum(axis=1, dtype=np.float32).reshape(len(spikes), -1))
        if (rows := rows + len(spikes)) * size >= _VALUES:
            break
    return {name: np.concatenate(parts) for name, parts in heard.items()}


def _mended(neuron: Any, drift: Floats) -> Any:
    """Take `drift` off a bias. None is added, as that would take synapses of its own."""
    if not isinstance(neuron, Graded | SoftResetIF) or not has_synaptic_bias(neuron):
        return neuron
    field = limits.STATE if isinstance(neuron, Graded) else limits.LIF_INPUT
    return replace(neuron, bias=np.rint(neuron.bias - drift).clip(field.low, field.high))
