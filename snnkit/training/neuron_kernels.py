"""A range of neurons of one sample, taken through all steps: forwards, and backwards.

The forward pass is the engine's own `update`. The CPU gives a thread whole samples, and CUDA one
neuron. Arrays are `[sample, step, neuron]`, or `[sample, variable, neuron]` for what is carried.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from snnkit.engine.jit import inlined, kernel
from snnkit.engine.populations import update
from snnkit.engine.program import Constants, Kind
from snnkit.engine.steps import SHIFT, UNITY
from snnkit.training.rules import Reset, Surrogate

Array = Any
f32 = cast("Callable[[float], float]", np.float32)

ZERO, ONE, PER_WEIGHT = f32(0), f32(1), f32(1 << SHIFT)
TINY = f32(1e-30)
"""Gradients that have decayed below this are dropped: denormal numbers are slow."""
BIAS, DU, DV = range(3)
"""The rows of `totals`, in which the gradients of parameters are summed over the steps."""


class Slope(NamedTuple):
    """A `Rule`, in units of voltage."""

    surrogate: int
    reset: int
    threshold: float
    per_width: float
    height: float


@inlined
def forward(
    p: Constants,
    x: Array,
    state: Array,
    bias: Array,
    head_start: Array,
    out: Array,
    currents: Array,
    sample: int,
    first: int,
    stop: int,
) -> int:
    """Turn `x` into the trace for `backward`, and count overflows. `currents` may be None."""
    own, overflows = state[sample, first:], 0
    for t in range(x.shape[1]):
        now, spikes = x[sample, t, first:stop], out[sample, t, first:stop]
        overflows += update(p, now, own, bias[first:], head_start[first:], spikes, True)
        if currents is not None:
            u = currents[sample, t, first:stop]
            for i in range(len(u)):
                u[i] = own[i]
    return overflows


@inlined
def backward(
    p: Constants,
    slope: Slope,
    trace: Array,
    currents: Array,
    d_out: Array,
    d_x: Array,
    carried: Array,
    totals: Array,
    sample: int,
    first: int,
    stop: int,
) -> None:
    """Find `d_x` from `d_out`. `carried` holds the gradients of the state, from later steps."""
    a, b = carried[sample, 0, first:stop], carried[sample, 1, first:stop]
    d_bias = totals[sample, BIAS, first:stop]
    for t in range(trace.shape[1] - 1, -1, -1):
        seen = trace[sample, t, first:stop]
        above, below = d_out[sample, t, first:stop], d_x[sample, t, first:stop]
        if p.kind == Kind.LIF:
            if currents is not None:
                u = currents[sample, t, first:stop]
                d_du, d_dv = totals[sample, DU, first:stop], totals[sample, DV, first:stop]
                _decays(slope, seen, u, a, b, d_du, d_dv)
            _lif(p, slope, seen, above, below, a, b, d_bias)
        elif p.kind == Kind.SOFT_RESET:
            _soft_reset(p, slope, seen, above, below, a, d_bias)
        elif p.kind == Kind.GRADED:
            for i in range(len(seen)):
                below[i] = ZERO if p.relu and seen[i] <= p.threshold else above[i]
                d_bias[i] += below[i]
        else:
            _sigma_delta(p, seen, above, below, a, b, d_bias)


@inlined
def _lif(
    p: Constants,
    slope: Slope,
    peak: Array,
    d_out: Array,
    d_x: Array,
    d_u: Array,
    d_v: Array,
    d_bias: Array,
) -> None:
    keep_u, keep_v = f32((UNITY - 1 - p.du) / UNITY), f32((UNITY - p.dv) / UNITY)
    gated = slope.reset != Reset.IGNORED
    through_spike = f32(slope.reset == Reset.DIFFERENTIATED)
    for i in range(len(peak)):
        later = keep_v * d_v[i]
        d_peak = (d_out[i] - through_spike * later * peak[i]) * _surrogate(slope, peak[i])
        d_peak = _flushed(d_peak + (ZERO if gated & (peak[i] > slope.threshold) else later))
        d_current = _flushed(d_peak + keep_u * d_u[i])
        d_u[i], d_v[i], d_x[i] = d_current, d_peak, PER_WEIGHT * d_current
        d_bias[i] += d_peak


@inlined
def _decays(
    slope: Slope, peak: Array, u: Array, d_u: Array, d_v: Array, d_du: Array, d_dv: Array
) -> None:
    gated = slope.reset != Reset.IGNORED
    for i in range(len(peak)):
        v = ZERO if gated & (peak[i] > slope.threshold) else peak[i]
        d_du[i] -= d_u[i] * u[i] * f32(1 / UNITY)
        d_dv[i] -= d_v[i] * v * f32(1 / UNITY)


@inlined
def _soft_reset(
    p: Constants, slope: Slope, peak: Array, d_out: Array, d_x: Array, d_u: Array, d_bias: Array
) -> None:
    keep_u = f32((UNITY - 1 - p.du) / UNITY)
    through_spike = f32(p.threshold << SHIFT) * f32(slope.reset == Reset.DIFFERENTIATED)
    for i in range(len(peak)):
        d_peak = (d_out[i] - through_spike * d_u[i]) * _surrogate(slope, peak[i])
        d_u[i] = _flushed(d_peak + keep_u * d_u[i])
        d_x[i] = PER_WEIGHT * d_u[i]
        d_bias[i] += d_x[i]


@inlined
def _sigma_delta(
    p: Constants, act: Array, d_out: Array, d_x: Array, d_sum: Array, d_sent: Array, d_bias: Array
) -> None:
    """`Sigma`, `Delta` or both. A delta unit is taken to send every change, however small."""
    for i in range(len(act)):
        d_act = d_out[i]
        if p.kind != Kind.SIGMA:
            d_act, d_sent[i] = (d_act - d_sent[i]) / f32(1 << p.state_exp), d_act
            d_act = ZERO if p.relu and act[i] <= 0 else d_act
        d_bias[i] += d_act
        d_sum[i] += d_act
        d_x[i] = d_act * f32(1 << p.scale_exp) if p.kind == Kind.DELTA else d_sum[i]


@inlined
def _surrogate(slope: Slope, peak: float) -> float:
    z = abs(peak - slope.threshold) * slope.per_width
    bump = f32(z < ONE) if slope.surrogate == Surrogate.RECTANGLE else max(ONE - z, ZERO)
    return slope.height * (_exp_minus(z) if slope.surrogate == Surrogate.EXPONENTIAL else bump)


@inlined
def _exp_minus(z: float) -> float:
    """`exp(-z)` to five digits, as a series raised to the 32nd power: `exp` does not vectorise."""
    y = min(z, f32(32)) * f32(-1 / 32)
    e = ONE + y * (ONE + y * (f32(1 / 2) + y * (f32(1 / 6) + y * (f32(1 / 24) + y * f32(1 / 120)))))
    for _ in range(5):
        e *= e
    return e


@inlined
def _flushed(x: float) -> float:
    return ZERO if abs(x) < TINY else x


@kernel
def forward_on_cpu(
    p: Constants,
    x: Array,
    state: Array,
    bias: Array,
    head_start: Array,
    out: Array,
    currents: Array,
    overflows: Array,
    first: int,
    stop: int,
) -> None:
    for sample in range(first, stop):
        size = x.shape[2]
        overflows[sample] += forward(p, x, state, bias, head_start, out, currents, sample, 0, size)


@kernel
def backward_on_cpu(
    p: Constants,
    slope: Slope,
    trace: Array,
    currents: Array,
    d_out: Array,
    d_x: Array,
    carried: Array,
    totals: Array,
    first: int,
    stop: int,
) -> None:
    for sample in range(first, stop):
        backward(p, slope, trace, currents, d_out, d_x, carried, totals, sample, 0, trace.shape[2])
