"""The kernel that runs samples through a program, step by step and population by population."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from snnkit.engine.jit import inlined, kernel
from snnkit.engine.populations import update
from snnkit.engine.program import Program, aligned_zeros
from snnkit.engine.simd import MOST_ALIKE
from snnkit.engine.synapses import (
    add_shifted,
    count_spikes,
    count_wrapped,
    find_spikes,
    is_busy,
    scatter,
    sweep,
)

Array = Any

SPIKES, OPERATIONS, OVERFLOWS = range(3)
"""The rows of a sample's counts. Operations and overflows belong to the receiving population."""


class Spikes(NamedTuple):
    """Arrays `[sample, step, column]`: a byte for each binary spike, and four for other values."""

    narrow: Array
    wide: Array


class Scratch(NamedTuple):
    """One thread's working memory."""

    out: Array
    neurons: Array
    values: Array
    group: Array
    sums: Array
    wide_sums: Array
    operations: Array

    @classmethod
    def of(cls, program: Program) -> Scratch:
        size = int(program.populations["stride"].max())
        return cls(
            aligned_zeros(size, np.int32),
            np.empty(size, np.uint32),
            np.empty(size, np.int32),
            np.empty((MOST_ALIKE, 2), np.int64),
            aligned_zeros(program.sums_size, np.int32),
            np.empty(program.sums_size, np.int64),
            np.zeros((len(program.connections), 2), np.int64),
        )


@kernel
def run_samples(
    program: Program,
    inputs: Spikes,
    first_step: int,
    memories: Array,
    fresh: bool,
    columns: Array,
    recorded: Spikes,
    counts: Array,
    scratch: Scratch,
) -> None:
    """Run each sample in its row of `memories`, or if `fresh` all from zero in the first row.

    Input with a single step is held for all steps. `columns[population]` says where in `recorded`
    its spikes and its state go, or is -1.
    """
    samples, steps, _ = recorded.wide.shape
    held = inputs.wide.shape[1] < steps
    for sample in range(samples):
        memory, tally = memories[0 if fresh else sample], counts[sample]
        if fresh:
            memory[:] = 0
        for t in range(steps):
            step = first_step + t
            for index in range(len(program.populations)):
                p = program.populations[index]
                if index:
                    tally[OVERFLOWS, index] += _update(program, p, memory, step, scratch.out)
                    count = _read_output(p, columns[index, 0] >= 0, scratch)
                else:
                    count = _read_input(inputs, sample, 0 if held else t, p.graded, scratch)
                neurons, values = scratch.neurons[:count], scratch.values[:count]
                tally[SPIKES, index] += count
                if count:
                    keep = held and index == 0
                    _send(program, p, neurons, values, memory, step, keep, t > 0, tally, scratch)
                narrow, wide = recorded.narrow[sample, t], recorded.wide[sample, t]
                _record(program, p, neurons, values, memory, columns[index], narrow, wide)


@inlined
def _update(program: Program, p: Any, memory: Array, step: int, out: Array) -> int:
    inbox = memory[p.inbox_at + step % p.slots * p.stride :][: p.size]
    bias, head_start = program.bias[p.neurons_at :], program.head_start[p.neurons_at :]
    return update(p, inbox, memory[p.state_at :], bias, head_start, out, False)


@inlined
def _read_output(p: Any, recorded: bool, scratch: Scratch) -> int:
    """Count the spikes, and list them unless they will only be swept."""
    out = scratch.out[: p.size]
    if p.swept and not recorded:
        count = count_spikes(out)
        if is_busy(count, p.size, p.swept):
            return count
    return find_spikes(out, scratch.neurons, scratch.values)


@inlined
def _read_input(inputs: Spikes, sample: int, t: int, graded: bool, scratch: Scratch) -> int:
    if graded:
        return find_spikes(inputs.wide[sample, t], scratch.neurons, scratch.values)
    return find_spikes(inputs.narrow[sample, t], scratch.neurons, scratch.values)


@inlined
def _send(
    program: Program,
    p: Any,
    neurons: Array,
    values: Array,
    memory: Array,
    step: int,
    keep: bool,
    started: bool,
    tally: Array,
    scratch: Scratch,
) -> None:
    """Deliver spikes on each connection from `p`. With `keep`, the first step's sums serve all."""
    for index in range(p.first_connection, p.stop_connection):
        c, cost = program.connections[index], scratch.operations[index]
        tables = (
            program.fans[c.fans_at :],
            program.rows[c.rows_at :],
            program.weights[c.weights_at :],
        )
        target = program.populations[c.target]
        ring = memory[target.inbox_at :][: target.slots * target.stride]
        start = (step + c.delay) % target.slots * target.stride
        sums = scratch.sums[c.sums_at :][: c.span * target.stride]
        # A left shift can be made on each spike. A right shift rounds, so it waits for the sum.
        direct = c.weight_exp >= 0 and not keep
        if not (keep and started):
            if not direct:
                sums[:] = 0
            exp, into, at = (c.weight_exp, ring, start) if direct else (0, sums, 0)
            if is_busy(len(neurons), p.size, c.depthwise):
                cost[0] = sweep(tables, c, scratch.out[: p.size], exp, into, at)
            else:
                cost[0] = scatter(tables, c, neurons, values, exp, into, at, scratch.group)
            wide = scratch.wide_sums[: len(sums)]
            cost[1] = count_wrapped(tables, c, neurons, values, wide, scratch.group)
        if not direct:
            add_shifted(sums, c.weight_exp, target.stride, ring, start)
        tally[OPERATIONS, c.target] += cost[0]
        tally[OVERFLOWS, c.target] += cost[1]


@inlined
def _record(
    program: Program,
    p: Any,
    neurons: Array,
    values: Array,
    memory: Array,
    columns: Array,
    narrow: Array,
    wide: Array,
) -> None:
    spikes_at, state_at = columns[0], columns[1]
    order = program.order[p.neurons_at :]
    if spikes_at >= 0:
        for k in range(len(neurons)):
            if p.graded:
                wide[spikes_at + order[neurons[k]]] = values[k]
            else:
                narrow[spikes_at + order[neurons[k]]] = 1
    if state_at >= 0:
        for variable in range(p.variables):
            state = memory[p.state_at + variable * p.stride :]
            for i in range(p.size):
                wide[state_at + variable * p.size + order[i]] = state[i]
