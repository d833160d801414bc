"""Mapping a network to cores: each layer is cut into a grid of tiles, and tiles share cores."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from snnkit.deploy.chips import Chip, chip_named
from snnkit.deploy.layers import Layer, layers
from snnkit.deploy.plan import keeps_kernel
from snnkit.errors import NetworkError
from snnkit.network import Connection, Conv, Network, Sparse
from snnkit.network.connections import WEIGHT_BITS

RESOURCES = ("neurons", "memory", "axons_in", "axons_out")
Ints = NDArray[np.int64]
Tile = tuple[int, ...]
"""The channels, rows and columns of a layer's tiles. The last along each axis may be short."""

_HEADROOMS = (0, 1 / 32)
"""Tiles that leave a little memory and a few axons free can share a core with other kinds."""
_SEARCH_WORK = 3_000_000
"""The synapses and neurons to visit, over all the tiles that are tried for one layer."""
_OPEN_CORES = 1024
"""How far back a tile looks for room, which keeps packing linear."""


@dataclass(frozen=True)
class Placement:
    """A layer's tiles, in C order: the core of each, and what it takes of the `RESOURCES`."""

    tile: Tile
    cores: Ints
    usage: Ints

    def neuron_cores(self, layer: Layer) -> Ints:
        return self.cores[_tile_of(layer, self.tile)]


@dataclass(frozen=True)
class CoreMap:
    network: Network
    chip: Chip
    layers: list[Layer]
    placed: Mapping[Layer, Placement]
    """Every layer that is on the chip."""

    @property
    def cores(self) -> int:
        return 1 + max(int(p.cores.max()) for p in self.placed.values())

    def usage(self, population: str) -> Ints:
        """`[core, resource]`: what a population takes, with its relays."""
        total = np.zeros((self.cores, len(RESOURCES)), np.int64)
        for layer, placement in self.placed.items():
            if layer.owner == population:
                np.add.at(total, placement.cores, placement.usage)
        return total

    def routes(self, source: Layer, connection: Connection, target: Layer) -> Any:
        """A sparse `[source neuron, tile]` with an entry for each axon: the synapses behind it."""
        factors = _factors(source, connection, target, self.placed[target].tile)
        return reduce(lambda a, b: sparse.kron(a, b, "csr"), map(sparse.csr_matrix, factors))


def capacity(chip: Chip) -> NDArray[np.float64]:
    return np.array([getattr(chip, resource) for resource in RESOURCES], np.float64)


def map_cores(network: Network, chip: str = "loihi2") -> CoreMap:
    """Place every neuron but the input's. Raise `NetworkError` if the chip cannot hold one."""
    target = chip_named(chip)
    for population in network.firing_order:
        if population.neuron.sends_graded and not target.graded:
            raise NetworkError(f"{target.title} has no graded spikes, which {population} sends")
    found, maps = layers(network), []
    for headroom in _HEADROOMS:
        room = capacity(target) * (1, 1 - headroom, 1, 1 - headroom)
        try:
            tiled = _Tiler(found, network.output, target, room).run()
        except NetworkError:
            if headroom:
                break
            raise
        maps.append(CoreMap(network, target, found, _pack(tiled, capacity(target))))
        if maps[-1].cores == 1:
            break
    return min(maps, key=lambda candidate: candidate.cores)


class _Tiler:
    """Finds each layer's fewest tiles, last layer first: its tiles set its sources' axons out."""

    def __init__(self, found: list[Layer], output: str, chip: Chip, room: NDArray[Any]) -> None:
        self._layers = [layer for layer in reversed(found) if layer.on_chip]
        self._output, self._chip, self._room = output, chip, room
        self._tiles = {layer: layer.shape for layer in self._layers}

    def run(self) -> dict[Layer, tuple[Tile, Ints]]:
        # In a cycle, a cut gives more axons to a layer that is done. Cuts only get finer.
        usage, settled = {}, False
        while not settled:
            settled = True
            for layer in self._layers:
                fan_out = self._fan_out(layer)
                usage[layer] = self._usage(layer, self._tiles[layer], fan_out)
                if (usage[layer] > self._room).any():
                    self._tiles[layer], settled = self._finer(layer, fan_out), False
        return {layer: (self._tiles[layer], usage[layer]) for layer in reversed(self._layers)}

    def _finer(self, layer: Layer, fan_out: Ints) -> Tile:
        """Of the fewest tiles that fit, those that need the fewest axons in."""
        for tiles in self._candidates(layer, fan_out):
            usages = ((tile, self._usage(layer, tile, fan_out)) for tile in tiles)
            if fit := [(u[:, 2].sum(), tile) for tile, u in usages if (u <= self._room).all()]:
                return min(fit)[1]
        needs = self._usage(layer, (1, 1, 1), fan_out).max(axis=0)
        worst = int(np.argmax(needs / self._room))
        what = ("neurons", "bytes", "axons in", "axons out")[worst]
        raise NetworkError(
            f"a {self._chip.title} core has {self._room[worst]:,.0f} {what}, "
            f"but one neuron of population {layer.owner!r} needs {needs[worst]:,}"
        )

    def _candidates(self, layer: Layer, fan_out: Ints) -> list[list[Tile]]:
        """The tiles to try, grouped by how many of them the layer takes, fewest first."""
        lengths = (np.unique(-(-n // np.arange(1, n + 1))) for n in layer.shape)
        tiles = np.stack(np.meshgrid(*lengths), axis=-1).reshape(-1, 3)
        counts = (-(-np.array(layer.shape) // tiles)).prod(axis=1)
        whole = self._usage(layer, layer.shape, fan_out)[0]
        fewest = max((whole / self._room).max(), _count(layer, self._tiles[layer]) + 1)
        kept = np.flatnonzero((counts >= fewest) & self._may_fit(layer, tiles))
        if not kept.size:
            return []
        kept = kept[np.argsort(counts[kept], kind="stable")]
        work = layer.size // 256 + sum(c.weights.size for _, c in layer.feeds if type(c) is Sparse)
        if len(kept) > (tries := max(24, _SEARCH_WORK // (work + 1))):
            kept = kept[np.unique(np.geomspace(1, len(kept), tries).round().astype(int)) - 1]
        groups = itertools.groupby(kept, counts.__getitem__)
        return [[tuple(tiles[i].tolist()) for i in group] for _, group in groups]

    def _may_fit(self, layer: Layer, tiles: Ints) -> NDArray[np.bool_]:
        """Rule out at once the tiles with too many neurons, or too many inputs to one conv."""
        fit = tiles.prod(axis=1) <= self._room[0]
        for source, conv in layer.feeds:
            if isinstance(conv, Conv):
                axons = np.ones(len(tiles), np.int64)
                for axis in range(3):
                    lengths, which = np.unique(tiles[:, axis], return_inverse=True)
                    reads = (_conv_axis(source, conv, layer, (n, n, n), axis) for n in lengths)
                    axons *= np.array([(r != 0).sum(axis=0).max() for r in reads])[which]
                fit &= (axons <= self._room[2]) & (axons * self._chip.axon_bytes <= self._room[1])
        return np.asarray(fit)

    def _fan_out(self, source: Layer) -> Ints:
        """Each neuron's axons out. The output has one to the host."""
        total = np.full(source.size, source.owner == source.repeats == self._output, np.int64)
        for target, tile in self._tiles.items():
            for feeder, connection in target.feeds:
                if feeder is source:
                    total += _sums([f != 0 for f in _factors(source, connection, target, tile)], 1)
        return total

    def _usage(self, layer: Layer, tile: Tile, fan_out: Ints) -> Ints:
        lengths = _lengths(layer, tile)
        neurons = reduce(_outer, lengths)
        bits, axons_in = np.zeros((2, len(neurons)), np.int64)
        for source, connection in layer.feeds:
            factors = _factors(source, connection, layer, tile)
            axons_in += _sums([f != 0 for f in factors], 0)
            if keeps_kernel(connection):
                kernels = lengths[0] * connection.weights[0].size
                stored = kernels.repeat(len(neurons) // len(kernels))
            else:
                stored = _sums(factors, 0)
            bits += stored * (8 * self._chip.synapse_bytes - WEIGHT_BITS + connection.weight_bits)
        axons_out = fan_out.reshape(layer.shape)
        for axis, length in enumerate(tile):
            axons_out = np.add.reduceat(axons_out, np.arange(0, layer.shape[axis], length), axis)
        axons_out, chip = axons_out.ravel(), self._chip
        memory = -(-bits // 8) + neurons * chip.neuron_bytes
        memory += (axons_in + axons_out) * chip.axon_bytes
        return np.stack([neurons, memory, axons_in, axons_out], axis=1)


def _pack(tiled: Mapping[Layer, tuple[Tile, Ints]], room: NDArray[Any]) -> dict[Layer, Placement]:
    """Give each tile the first core that has room for it."""
    free = np.repeat(room[:, None], sum(len(usage) for _, usage in tiled.values()), axis=1)
    placed, used = {}, 0
    for layer, (tile, usage) in tiled.items():
        cores = np.empty(len(usage), np.int64)
        for index, needs in enumerate(usage):
            first = max(0, used - _OPEN_CORES)
            roomy = (free[:, first : used + 1] >= needs[:, None]).all(axis=0)
            cores[index] = core = first + roomy.argmax()
            free[:, core] -= needs
            used = max(used, int(core) + 1)
        placed[layer] = Placement(tile, cores, usage)
    return placed


def _factors(source: Layer, connection: Connection, target: Layer, tile: Tile) -> list[Any]:
    """Small matrices whose Kronecker product counts the synapses `[source neuron, tile]`."""
    if isinstance(connection, Conv):
        return [_conv_axis(source, connection, target, tile, axis) for axis in range(3)]
    if isinstance(connection, Sparse):
        ends = connection.sources, _tile_of(target, tile)[connection.targets]
        ones = np.ones(connection.weights.size, np.int64)
        return [sparse.csr_matrix((ones, ends), (source.size, _count(target, tile)))]
    return [np.ones((source.size, 1), np.int64), reduce(_outer, _lengths(target, tile))[None]]


def _conv_axis(source: Layer, conv: Conv, target: Layer, tile: Tile, axis: int) -> Ints:
    out, tap = np.indices((target.shape[axis], conv.weights.shape[1 + axis]))
    if axis:
        read = out * conv.stride[axis - 1] + tap * conv.dilation[axis - 1] - conv.padding[axis - 1]
    else:
        read = out // (target.shape[0] // conv.groups) * conv.weights.shape[1] + tap
    size, tiles = source.shape[axis], -(-target.shape[axis] // tile[axis])
    pairs = (read * tiles + out // tile[axis])[(read >= 0) & (read < size)]
    return np.bincount(pairs, minlength=size * tiles).reshape(size, tiles)


def _sums(factors: list[Any], axis: int) -> Ints:
    """The sums along an axis of the factors' Kronecker product."""
    return reduce(_outer, (np.asarray(f.sum(axis=axis), np.int64).ravel() for f in factors))


def _outer(a: Ints, b: Ints) -> Ints:
    return np.multiply.outer(a, b).ravel()


def _lengths(layer: Layer, tile: Tile) -> list[Ints]:
    return [np.minimum(t, np.arange(n, 0, -t)) for n, t in zip(layer.shape, tile, strict=True)]


def _count(layer: Layer, tile: Tile) -> int:
    return int(np.prod([len(lengths) for lengths in _lengths(layer, tile)]))


def _tile_of(layer: Layer, tile: Tile) -> Ints:
    """Each neuron's tile."""
    c, y, x = (np.arange(n) // t for n, t in zip(layer.shape, tile, strict=True))
    return np.asarray((c[:, None, None] * (y[-1] + 1) + y[:, None]) * (x[-1] + 1) + x).ravel()
