"""A connection in the one form that the engine's kernel runs: rows of weights added per spike.

Neurons lie channels last, so that the targets which one spike reaches are neighbours. Each source
neuron has a *fan*: a range of *rows*, and offsets into the weights and the targets. Each row
adds `width` weights in a line to as many targets. A dense connection has one wide row, a conv has
a row for each tap, shared by the channels of a pixel, and a sparse one a row for each synapse.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.network import Connection, Conv, Dense, Input, Population
from snnkit.network.connections import Indices

FAN = np.dtype([(name, np.uint32) for name in ("first", "stop", "weight", "target")])
ROW = np.dtype([(name, np.uint32) for name in ("weight", "target")])
LINE = 64
"""Blocks of memory start on a multiple of this many elements, and so on a cache line."""


class Wiring(NamedTuple):
    """A target's offset includes `padded(size)` for each step of delay above the shortest."""

    fans: NDArray[Any]
    rows: NDArray[Any]
    weights: NDArray[np.int16]
    width: int


def padded(count: int) -> int:
    return -(-count // LINE) * LINE


def neuron_order(population: Population) -> Indices:
    """The neuron at each place in memory. The input stays as the caller laid it out."""
    neurons = np.arange(population.size)
    if len(population.shape) != 3 or isinstance(population.neuron, Input):
        return neurons
    return neurons.reshape(population.shape).transpose(1, 2, 0).ravel()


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
    weights = dense.weights.astype(np.int16)[neuron_order(target)].T[neuron_order(source)]
    fans = _table(FAN, 0, 1, np.arange(source.size) * target.size, 0)
    return Wiring(fans, np.zeros(1, ROW), weights.ravel(), target.size)


def _conv(conv: Conv, source: Population, target: Population) -> Wiring:
    channels_out, per_group = conv.weights.shape[:2]
    width, taps = channels_out // conv.groups, math.prod(conv.weights.shape[2:])
    weights = conv.weights.reshape(conv.groups, width, per_group, taps).transpose(0, 2, 3, 1)

    pixel_in, pixel_out, tap = conv.taps(source.shape, target.shape)
    pixels = math.prod(source.shape[1:])
    by_pixel, starts = _grouped(pixel_in, pixels)
    rows = _table(ROW, tap[by_pixel] * width, pixel_out[by_pixel] * channels_out)

    channel, pixel = np.divmod(neuron_order(source), pixels)
    weight, group = channel * taps * width, channel // per_group
    fans = _table(FAN, starts[pixel], starts[pixel + 1], weight, group * width)
    return Wiring(fans, rows, weights.astype(np.int16).ravel(), width)


def _sparse(connection: Connection, source: Population, target: Population) -> Wiring:
    synapses = connection.synapses(source.shape, target.shape, zeros=True)
    sources = np.argsort(neuron_order(source))[synapses.sources]
    targets = np.argsort(neuron_order(target))[synapses.targets]
    targets += (synapses.delays - connection.min_delay) * padded(target.size)
    by_source, starts = _grouped(sources, source.size)
    rows = _table(ROW, np.arange(len(sources)), targets[by_source])
    fans = _table(FAN, starts[:-1], starts[1:], 0, 0)
    return Wiring(fans, rows, synapses.weights[by_source].astype(np.int16), 1)


def _grouped(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """The order that sorts `keys`, and where each key from 0 to `count` starts in it."""
    order = np.argsort(keys, kind="stable")
    return order, np.searchsorted(keys[order], np.arange(count + 1))


def _table(dtype: np.dtype[Any], *columns: Any) -> NDArray[Any]:
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.uint32).view(dtype).ravel()
