"""Event-driven synapses over many frames, on the engine's wiring. Arrays are `[frame, neuron]`."""

from __future__ import annotations

from typing import Any, NamedTuple

from snnkit.engine.jit import kernel
from snnkit.engine.steps import i32
from snnkit.engine.synapses import Tables, find_spikes, is_busy, scatter, sweep, unsigned

Array = Any


class Coding(NamedTuple):
    """The fields of an engine connection that its kernels read."""

    narrow: bool
    binary: bool
    depthwise: int
    mask: int
    scale: int


@kernel
def send(
    tables: Tables,
    c: Coding,
    exp: int,
    spikes: Array,
    out: Array,
    neurons: Array,
    values: Array,
    group: Array,
    sums: Array,
) -> None:
    """Give each frame's weighted sums, shifted by `exp`. The last four are working memory."""
    left, right = max(exp, 0) & 31, max(-exp, 0) & 31
    for frame in range(len(spikes)):
        source, target = spikes[frame], out[frame]
        count = find_spikes(source, neurons, values)
        if is_busy(count, len(source), c.depthwise):
            for i in range(len(source)):
                values[i] = source[i]
            sweep(tables, c, values, 0, sums, 0)
        else:
            scatter(tables, c, neurons[:count], values[:count], 0, sums, 0, group)
        for i in range(len(target)):
            target[i], sums[i] = i32(i32(sums[i] << left) >> right), 0


@kernel
def weight_gradient(
    fans: Array,
    rows: Array,
    spikes: Array,
    d_out: Array,
    d_weights: Array,
    neurons: Array,
    values: Array,
) -> None:
    """Add each spike times the gradient of its targets to the gradient of its weights."""
    for frame in range(len(spikes)):
        above = d_out[frame]
        for k in range(find_spikes(spikes[frame], neurons, values)):
            fan, value = fans[neurons[k]], values[k]
            for r in range(fan.first, fan.stop):
                row = rows[r]
                weight, target = fan.weight + row.weight, fan.target + row.target
                for i in range(row.width):
                    d_weights[weight + unsigned(i)] += value * above[target + unsigned(i)]


@kernel
def narrow_input_gradient(
    fans: Array, rows: Array, weights: Array, d_out: Array, d_spikes: Array
) -> None:
    """The gradient of every source, silent or not, where each row is one weight wide."""
    for frame in range(len(d_out)):
        above, below = d_out[frame], d_spikes[frame]
        for source in range(len(below)):
            fan = fans[source]
            for r in range(fan.first, fan.stop):
                row = rows[r]
                below[source] += weights[fan.weight + row.weight] * above[fan.target + row.target]


@kernel
def depthwise_input_gradient(
    fans: Array, rows: Array, weights: Array, d_out: Array, d_spikes: Array, channels: int
) -> None:
    """The same for a depthwise conv, taking each pixel's channels at once."""
    for frame in range(len(d_out)):
        above, below = d_out[frame], d_spikes[frame]
        for first in range(0, len(below), channels):
            fan = fans[first]
            for r in range(fan.first, fan.stop):
                weight, target, source = rows[r].weight, rows[r].target, unsigned(first)
                for i in range(unsigned(channels)):
                    below[source + i] += weights[weight + i] * above[target + i]
