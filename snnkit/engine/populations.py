"""Kernels that take a whole population through one step, for inference and for training."""

from __future__ import annotations

from typing import Any

from snnkit.engine import steps
from snnkit.engine.jit import inlined
from snnkit.engine.program import Kind
from snnkit.engine.steps import i32

Array = Any


@inlined
def update(
    p: Any, x: Array, state: Array, bias: Array, head_start: Array, out: Array, trace: bool
) -> int:
    """Step the neurons that get input `x`, write their spikes to `out`, and count overflows.

    `p` holds their `Constants`, and `state` their variables, `p.stride` apart. `x` is left zero,
    or with `trace` holds the value on which each neuron decided, which its gradient needs.
    """
    a, b, c, d = state, state[p.stride :], state[2 * p.stride :], state[3 * p.stride :]
    if p.kind == Kind.LIF:
        return _lif(p, x, a, b, bias, out, trace)
    if p.kind == Kind.SOFT_RESET:
        return _soft_reset(p, x, a, b, c, bias, head_start, out, trace)
    if p.kind == Kind.GRADED:
        return _graded(p, x, bias, out, trace)
    if p.kind == Kind.SIGMA:
        return _sigma(x, a, out)
    return _delta(p, x, a, b, c, d, bias, out, trace)


@inlined
def _lif(p: Any, x: Array, u: Array, v: Array, bias: Array, out: Array, trace: bool) -> int:
    du, dv, threshold, overflows = i32(p.du), i32(p.dv), i32(p.threshold), i32(0)
    for i in range(len(x)):
        u[i], v[i], peak, out[i], overflow = steps.lif(
            u[i], v[i], i32(x[i]), du, dv, threshold, bias[i]
        )
        overflows, x[i] = i32(overflows + overflow), peak if trace else i32(0)
    return overflows


@inlined
def _soft_reset(
    p: Any,
    x: Array,
    u: Array,
    v: Array,
    spiked: Array,
    bias: Array,
    head_start: Array,
    out: Array,
    trace: bool,
) -> int:
    threshold, overflows = i32(p.threshold), i32(0)
    for i in range(len(x)):
        u[i], v[i], peak, spike, overflow = steps.soft_reset(
            u[i], v[i], spiked[i], i32(i32(x[i]) + bias[i]), threshold, head_start[i]
        )
        spiked[i] = out[i] = spike
        overflows, x[i] = i32(overflows + overflow), peak if trace else i32(0)
    return overflows


@inlined
def _graded(p: Any, x: Array, bias: Array, out: Array, trace: bool) -> int:
    relu, threshold, overflows = p.relu != 0, i32(p.threshold), i32(0)
    for i in range(len(x)):
        total = i32(i32(x[i]) + bias[i])
        out[i], overflow = steps.graded(total, relu, threshold)
        overflows, x[i] = i32(overflows + overflow), total if trace else i32(0)
    return overflows


@inlined
def _sigma(x: Array, total: Array, out: Array) -> int:
    overflows = i32(0)
    for i in range(len(x)):
        total[i], overflow = steps.sigma(total[i], i32(x[i]))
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
    trace: bool,
) -> int:
    """`Delta`, and `SigmaDelta`, which first sums its input into `total`."""
    overflows = 0
    for i in range(len(x)):
        if p.kind == Kind.SIGMA_DELTA:
            total[i], early = steps.sigma(total[i], i32(x[i]))
            new_act = i32(total[i] + bias[i])
            new_act = i32(0) if p.relu and new_act < 0 else new_act
        else:
            scaled = i32(x[i]) << p.scale_exp
            new_act, early = i32(scaled), steps.outside(scaled, steps.STATE_MAX)
        residue[i], error[i], out[i], late = steps.delta(
            act[i], residue[i], error[i], new_act, p.threshold, p.cum_error != 0, p.state_exp
        )
        act[i], x[i] = new_act, new_act if trace else i32(0)
        overflows += early | late
    return overflows
