"""Kernels that find a step's spikes and deliver them. `wiring` explains fans and rows."""

from __future__ import annotations

from typing import Any

from snnkit.engine.jit import inlined
from snnkit.engine.program import Program
from snnkit.engine.simd import SCAN, add_scaled, lowest_bit, nonzero_bits
from snnkit.engine.steps import i32, outside

Array = Any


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
    program: Program, c: Any, neurons: Array, values: Array, exp: int, ring: Array, start: int
) -> int:
    """Add each spike's weights, times its value `<< exp`, to `ring` from `start` on, going round.

    Gives the number of synaptic operations.
    """
    fans, rows = program.fans[c.fans_at :], program.rows[c.rows_at :]
    weights, width, size = program.weights[c.weights_at :], c.width, len(ring)
    added = 0
    for k in range(len(neurons)):
        fan, value = fans[neurons[k]], values[k] << exp
        weight, target, own = 0 + fan.weight, start + fan.target, rows[fan.first : fan.stop]
        for r in range(len(own)):
            at = target + own[r].target
            at = at - size if at >= size else at
            _add_row(ring, at, weights, weight + own[r].weight, value, width)
        added += len(own)
    return int(added * width)


@inlined
def _add_row(sums: Array, at: int, weights: Array, start: int, value: int, width: int) -> None:
    stop = start + (width & -16)
    while start < stop:
        add_scaled(sums, at, weights, start, value, 16)
        at, start = at + 16, start + 16
    if width & 15:
        if width & 8:
            add_scaled(sums, at, weights, start, value, 8)
            at, start = at + 8, start + 8
        if width & 4:
            add_scaled(sums, at, weights, start, value, 4)
            at, start = at + 4, start + 4
        if width & 2:
            add_scaled(sums, at, weights, start, value, 2)
            at, start = at + 2, start + 2
        if width & 1:
            add_scaled(sums, at, weights, start, value, 1)


@inlined
def add_shifted(sums: Array, exp: int, stride: int, ring: Array, start: int) -> None:
    """Add finished sums, one stride for each delay, to `ring` from `start` on, going round."""
    left, right = max(exp, 0) & 31, max(-exp, 0) & 31
    for at in range(0, len(sums), stride):
        inbox, part = ring[(start + at) % len(ring) :], sums[at : at + stride]
        for i in range(len(part)):
            inbox[i] += i32(part[i] << left) >> right


@inlined
def count_wrapped(program: Program, c: Any, neurons: Array, values: Array, wide: Array) -> int:
    """Count the sums that pass 32 bits, where they wrap and may look harmless again."""
    largest = 0
    for k in range(len(values)):
        largest = max(largest, abs(values[k]))
    if largest <= c.safe_spike:
        return 0
    wide[:] = 0
    scatter(program, c, neurons, values, max(c.weight_exp, 0), wide, 0)
    wrapped = 0
    for i in range(len(wide)):
        wrapped += outside(wide[i], 2**31 - 1)
    return wrapped
