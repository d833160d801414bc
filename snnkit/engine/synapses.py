"""Kernels that find a step's spikes and deliver them. `wiring` explains fans and rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from snnkit.engine.jit import inlined
from snnkit.engine.simd import (
    MOST_ALIKE,
    SCAN,
    add_alike_rows,
    add_products,
    add_rows,
    lowest_bit,
    nonzero_bits,
)
from snnkit.engine.steps import i32, outside

Array = Any
Tables = tuple[Array, Array, Array]
"""A connection's fans, rows and weights."""
unsigned = np.uint64  # such an index is not checked for being negative


@inlined
def count_spikes(out: Array) -> int:
    count = i32(0)
    for i in range(len(out)):
        count = i32(count + (out[i] != 0))
    return count


@inlined
def is_busy(count: int, size: int, channels: int) -> bool:
    """Whether `sweep` beats `scatter`, as it does from two spikes a pixel."""
    return count * channels >= 2 * size


@inlined
def find_spikes(out: Array, neurons: Array, values: Array) -> int:
    """List the neurons in `out` that are not zero, with their values, and count them."""
    count, whole = 0, len(out) // SCAN * SCAN
    for start in range(0, whole, SCAN):
        mask = nonzero_bits(out, start)
        while mask:
            neuron = start + lowest_bit(mask)
            neurons[count], values[count] = neuron, out[neuron]
            count += 1
            mask &= mask - 1
    for neuron in range(whole, len(out)):
        neurons[count], values[count] = neuron, out[neuron]
        count += out[neuron] != 0
    return count


@inlined
def scatter(
    tables: Tables,
    c: Any,
    neurons: Array,
    values: Array,
    exp: int,
    ring: Array,
    start: int,
    group: Array,
) -> int:
    """Add each spike's weights, times its value `<< exp`, to `ring` from `start` on, going round.

    Gives the number of synaptic operations. `group` is working memory.
    """
    (fans, rows, weights), mask, scale = tables, c.mask, c.scale << exp
    operations = 0
    if c.narrow:
        for i in range(len(neurons)):
            fan, value = fans[neurons[i]], values[i] * scale
            for r in range(fan.first, fan.stop):
                row = rows[r]
                at = _round(ring, start + fan.target + row.target)
                ring[unsigned(at)] += value * (weights[fan.weight + row.weight] & mask)
                operations += 1
        return operations

    k = 0
    while k < len(neurons):
        # Spikes that reach the same targets, such as those of one pixel, are added as a group.
        fan, size, stop = fans[neurons[k]], 0, min(len(neurons), k + MOST_ALIKE)
        while k < stop and _same_targets(fan, fans[neurons[k]]):
            group[size, 0], group[size, 1] = fans[neurons[k]].weight, values[k] * scale
            size, k = size + 1, k + 1
        for r in range(fan.first, fan.stop):
            row = rows[r]
            at = _round(ring, start + fan.target + row.target)
            if c.binary and size >= 6:
                add_alike_rows(ring, at, weights, row.weight, row.width, mask, group[:size])
            else:
                add_rows(ring, at, weights, row.weight, row.width, mask, group[:size])
            operations += size * row.width
    return operations


@inlined
def sweep(tables: Tables, c: Any, out: Array, exp: int, ring: Array, start: int) -> int:
    """`scatter` for a busy depthwise conv: takes each pixel's channels at once, zero or not."""
    (fans, rows, weights), mask, scale = tables, c.mask, c.scale << exp
    operations = 0
    for first in range(0, len(out), c.depthwise):
        fan, pixel = fans[first], out[first : first + c.depthwise]
        spikes = count_spikes(pixel)
        for r in range(fan.first, fan.stop):
            operations += spikes
            at = _round(ring, start + rows[r].target)
            add_products(ring, at, weights, rows[r].weight, scale, mask, pixel)
    return operations


@inlined
def _same_targets(a: Any, b: Any) -> bool:
    return bool((a.first == b.first) & (a.stop == b.stop) & (a.target == b.target))


@inlined
def _round(ring: Array, at: int) -> int:
    return at - len(ring) if at >= len(ring) else at


@inlined
def add_shifted(sums: Array, exp: int, stride: int, ring: Array, start: int) -> None:
    """Add finished sums, one stride for each delay, to `ring` from `start` on, going round."""
    left, right = max(exp, 0) & 31, max(-exp, 0) & 31
    for at in range(0, len(sums), stride):
        inbox, part = ring[(start + at) % len(ring) :], sums[at : at + stride]
        for i in range(len(part)):
            inbox[i] += i32(part[i] << left) >> right


@inlined
def count_wrapped(
    tables: Tables, c: Any, neurons: Array, values: Array, wide: Array, group: Array
) -> int:
    """Count the sums that pass 32 bits, where they wrap and may look harmless again."""
    largest = 1
    for k in range(0 if c.binary else len(values)):
        largest = max(largest, abs(values[k]))
    if largest <= c.safe_spike:
        return 0
    wide[:] = 0
    scatter(tables, c, neurons, values, max(c.weight_exp, 0), wide, 0, group)
    wrapped = 0
    for i in range(len(wide)):
        wrapped += outside(wide[i], 2**31 - 1)
    return wrapped
