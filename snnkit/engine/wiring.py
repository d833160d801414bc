"""A connection in the one form that the engine's kernel runs: rows of weights added per spike.

Neurons lie channels last, so that the targets which one spike reaches are neighbours. Each source
neuron has a *fan*: a range of *rows*, and offsets into the weights and the targets. Each row
adds a line of weights to as many targets. A dense connection has one wide row, a conv has a row
for each tap or line of taps, shared by the channels of a pixel, and a sparse one a row a synapse.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.network import Connection, Conv, Dense, Input, Population
from snnkit.network.connections import Indices

FAN = np.dtype([(name, np.uint32) for name in ("first", "stop", "weight", "target")])
ROW = np.dtype([(name, np.uint32) for name in ("weight", "target", "width")])
LINE = 64
"""Blocks of memory start on a multiple of this many elements, and so on a cache line."""


class Wiring(NamedTuple):
    """A target's offset includes `padded(size)` for each step of delay above the shortest."""

    fans: NDArray[Any]
    rows: NDArray[Any]
    entries: Indices
    """Where each weight, in the kernel's order, lies in the connection's flattened weights."""
    depthwise: int = 0
    """The channels of a conv that can take a pixel's channels side by side, as one vector."""

    @property
    def narrow(self) -> bool:
        return bool(np.all(self.rows["width"] == 1))


def padded(count: int) -> int:
    return -(-count // LINE) * LINE


def neuron_order(population: Population) -> Indices:
    """The neuron at each place in memory. The input stays as the caller laid it out."""
    neurons = np.arange(population.size)
    if len(population.shape) != 3 or isinstance(population.neuron, Input):
        return neurons
    return neurons.reshape(population.shape).transpose(1, 2, 0).ravel()


def in_order(values: Any, population: Population) -> NDArray[Any]:
    """One value a neuron, in the order of memory."""
    return np.broadcast_to(values, population.shape).ravel()[neuron_order(population)]


def wire(connection: Connection, source: Population, target: Population) -> Wiring:
    if connection.delay.ndim or not isinstance(connection, Dense | Conv):
        return _sparse(connection, source, target)
    if isinstance(connection, Conv):
        wiring = _conv(connection, source, target)
    else:
        wiring = _dense(connection, source, target)
    later = np.broadcast_to(connection.axon_delay - connection.axon_delay.min(), source.shape)
    wiring.fans["target"] += (later.ravel()[neuron_order(source)] * padded(target.size)).astype(
        np.uint32
    )
    return wiring


def _dense(dense: Dense, source: Population, target: Population) -> Wiring:
    entries = np.add.outer(neuron_order(source), neuron_order(target) * source.size)
    fans = _table(FAN, 0, 1, np.arange(source.size) * target.size, 0)
    return Wiring(fans, _table(ROW, [0], 0, target.size), entries.ravel())


def _conv(conv: Conv, source: Population, target: Population) -> Wiring:
    channels_out, per_group = conv.weights.shape[:2]
    width, taps = channels_out // conv.groups, math.prod(conv.weights.shape[2:])
    # Taps are stored in the order of the targets that one spike reaches through them.
    ky, kx = np.divmod(np.arange(taps), conv.weights.shape[3])
    tap_order = np.lexsort((-kx, kx * conv.dilation[1] % conv.stride[1], ky))
    entries = np.arange(conv.weights.size).reshape(channels_out, per_group, taps)[..., tap_order]

    pixel_in, pixel_out, tap = conv.taps(source.shape, target.shape)
    pixels = math.prod(source.shape[1:])
    tap = np.argsort(tap_order)[tap]
    by_pixel = np.argsort(pixel_in * taps + tap)
    pixel_in, pixel_out, tap = pixel_in[by_pixel], pixel_out[by_pixel], tap[by_pixel]
    joins = np.zeros(len(tap), bool)
    if conv.groups == 1:
        joins[1:] = (np.diff(pixel_in) == 0) & (np.diff(pixel_out) == 1) & (np.diff(tap) == 1)
    first = np.flatnonzero(~joins)
    widths = np.diff(first, append=len(tap)) * width
    rows = _table(ROW, tap[first] * channels_out, pixel_out[first] * channels_out, widths)
    starts = np.searchsorted(pixel_in[first], np.arange(pixels + 1))

    channel, pixel = np.divmod(neuron_order(source), pixels)
    group, within = np.divmod(channel, per_group)
    weight = within * taps * channels_out + group * width
    fans = _table(FAN, starts[pixel], starts[pixel + 1], weight, group * width)
    in_line = per_group == width == 1 and not isinstance(source.neuron, Input)
    depthwise = conv.groups if in_line and conv.groups > 1 and not conv.axon_delay.ndim else 0
    return Wiring(fans, rows, entries.transpose(1, 2, 0).ravel(), depthwise)


def _sparse(connection: Connection, source: Population, target: Population) -> Wiring:
    synapses = connection.synapses(source.shape, target.shape, zeros=True)
    sources = np.argsort(neuron_order(source))[synapses.sources]
    targets = np.argsort(neuron_order(target))[synapses.targets]
    targets += (synapses.delays - connection.min_delay) * padded(target.size)
    by_source = np.argsort(sources, kind="stable")
    starts = np.searchsorted(sources[by_source], np.arange(source.size + 1))
    rows = _table(ROW, np.arange(len(sources)), targets[by_source], 1)
    fans = _table(FAN, starts[:-1], starts[1:], 0, 0)
    return Wiring(fans, rows, synapses.entries[by_source])


def _table(dtype: np.dtype[Any], *columns: Any) -> NDArray[Any]:
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.uint32).view(dtype).ravel()
