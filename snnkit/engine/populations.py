"""Kernels that take a whole population through one step."""

from __future__ import annotations

from typing import Any

from snnkit.engine import steps
from snnkit.engine.jit import inlined
from snnkit.engine.program import Kind, Program
from snnkit.engine.steps import i32

Array = Any


@inlined
def update(program: Program, p: Any, memory: Array, step: int, out: Array) -> int:
    """Step population `p`, empty its inbox, write its spikes to `out` and count its overflows."""
    x = memory[p.inbox_at + step % p.slots * p.stride :][: p.size]
    state = memory[p.state_at :]
    a, b, c, d = state, state[p.stride :], state[2 * p.stride :], state[3 * p.stride :]
    bias = program.bias[p.neurons_at :]
    if p.kind == Kind.LIF:
        return _lif(p, x, a, b, bias, out)
    if p.kind == Kind.SOFT_RESET:
        return _soft_reset(p, x, a, b, c, bias, program.head_start[p.neurons_at :], out)
    if p.kind == Kind.GRADED:
        return _graded(p, x, bias, out)
    if p.kind == Kind.SIGMA:
        return _sigma(x, a, out)
    return _delta(p, x, a, b, c, d, bias, out)


@inlined
def _lif(p: Any, x: Array, u: Array, v: Array, bias: Array, out: Array) -> int:
    du, dv, threshold, overflows = p.du, p.dv, p.threshold, i32(0)
    for i in range(len(x)):
        u[i], v[i], out[i], overflow = steps.lif(u[i], v[i], x[i], du, dv, threshold, bias[i])
        overflows, x[i] = i32(overflows + overflow), 0
    return overflows


@inlined
def _soft_reset(
    p: Any, x: Array, u: Array, v: Array, spiked: Array, bias: Array, head_start: Array, out: Array
) -> int:
    threshold, overflows = p.threshold, i32(0)
    for i in range(len(x)):
        u[i], v[i], spike, overflow = steps.soft_reset(
            u[i], v[i], spiked[i], i32(x[i] + bias[i]), threshold, head_start[i]
        )
        spiked[i] = out[i] = spike
        overflows, x[i] = i32(overflows + overflow), 0
    return overflows


@inlined
def _graded(p: Any, x: Array, bias: Array, out: Array) -> int:
    relu, threshold, overflows = p.relu != 0, p.threshold, i32(0)
    for i in range(len(x)):
        out[i], overflow = steps.graded(i32(x[i] + bias[i]), relu, threshold)
        overflows, x[i] = i32(overflows + overflow), 0
    return overflows


@inlined
def _sigma(x: Array, total: Array, out: Array) -> int:
    overflows = i32(0)
    for i in range(len(x)):
        total[i], overflow = steps.sigma(total[i], x[i])
        out[i] = total[i]
        overflows, x[i] = i32(overflows + overflow), 0
    return overflows


@inlined
def _delta(
    p: Any,
    x: Array,
    act: Array,
    residue: Array,
    error: Array,
    total: Array,
    bias: Array,
    out: Array,
) -> int:
    """`Delta`, and `SigmaDelta`, which first sums its input into `total`."""
    overflows = 0
    for i in range(len(x)):
        if p.kind == Kind.SIGMA_DELTA:
            total[i], early = steps.sigma(total[i], x[i])
            new_act = i32(total[i] + bias[i])
            new_act = i32(0) if p.relu and new_act < 0 else new_act
        else:
            new_act = i32(x[i] << p.scale_exp)
            early = steps.outside(x[i] << p.scale_exp, steps.STATE_MAX)
        residue[i], error[i], out[i], late = steps.delta(
            act[i], residue[i], error[i], new_act, p.threshold, p.cum_error != 0, p.state_exp
        )
        act[i], x[i] = new_act, 0
        overflows += early | late
    return overflows
