"""The arithmetic of one neuron for one step: Lava's fixed-point models, bit for bit.

Each function is pure. It takes the neuron's state, its summed input `x` and its parameters, and
gives its new state, its spike, and whether a value left its field on the chip. Numba widens
integers to 64 bits; narrowing each result with `i32` both wraps as Lava does and lets the
compiler work on sixteen neurons at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from snnkit.engine.jit import inlined
from snnkit.network import SoftResetIF, limits

i32 = cast("Callable[[int], int]", np.int32)

UNITY = limits.DECAY.high + 1
SHIFT = limits.VOLTAGE_SHIFT
STATE_MAX = limits.STATE.high
INPUT_MAX = limits.LIF_INPUT.high
SOFT_DU, SOFT_DV = SoftResetIF.du, SoftResetIF.dv


@inlined
def lif(
    u: int, v: int, x: int, du: int, dv: int, threshold: int, bias: int
) -> tuple[int, int, int, bool, bool]:
    """Leaky integrate-and-fire. `bias` is in units of voltage. Gives `v` after and before reset.

    u = wrap24(decay(u, 4095 - du) + 64 x)
    v = clip24(decay(v, 4096 - dv) + u + bias)
    spike where v > 64 threshold, and then v = 0
    """
    current = i32(decay(u, i32(UNITY - 1 - du)) + (x << SHIFT))
    u = wrap(current)
    voltage = i32(decay(v, i32(UNITY - dv)) + u + bias)
    v = i32(min(max(voltage, i32(-STATE_MAX)), i32(STATE_MAX)))
    spike = v > i32(threshold << SHIFT)
    overflow = outside(x, INPUT_MAX) | (u != current) | (v != voltage)
    return u, i32(0) if spike else v, v, spike, overflow


@inlined
def soft_reset(
    u: int, v: int, spiked: int, x: int, threshold: int, head_start: int
) -> tuple[int, int, int, bool, bool]:
    """A LIF that keeps its membrane in `u`, and inhibits itself in the step after it fires."""
    x = i32(x - threshold if spiked else x)
    return lif(u, v, x, SOFT_DU, SOFT_DV, i32(threshold - 1), i32(head_start << SHIFT))


@inlined
def graded(x: int, relu: bool, threshold: int) -> tuple[int, bool]:
    """Send `x` where it is above the threshold: by sign if `relu`, otherwise by magnitude."""
    passes = (x if relu else i32(abs(x))) > threshold
    return x if passes else i32(0), outside(x, STATE_MAX)


@inlined
def sigma(total: int, x: int) -> tuple[int, bool]:
    """Add `x` to the running sum, which is also the spike."""
    total = i32(total + x)
    return total, outside(x, STATE_MAX) | outside(total, STATE_MAX)


@inlined
def delta(
    act: int, residue: int, error: int, new_act: int, threshold: int, cum_error: bool, exp: int
) -> tuple[int, int, int, bool]:
    """Send the change from `act` to `new_act`, with what is still owed, once it is large enough.

    The spike is shifted right by `exp`. The new state is `new_act`, the residue and the error.
    """
    change = i32(new_act - act + residue)
    error = i32(error + change if cum_error else error)
    sent = change if i32(abs(error if cum_error else change)) >= threshold else i32(0)
    overflow = outside(new_act, STATE_MAX) | outside(change, STATE_MAX) | outside(error, STATE_MAX)
    return i32(change - sent), i32(0) if sent else error, i32(sent >> exp), overflow


@inlined
def decay(x: int, kept: int) -> int:
    """`x * kept / 4096`, rounded towards zero. It works in two halves to stay within 32 bits."""
    size = i32(abs(x))
    size = i32((size >> 12) * kept + (i32((size & 4095) * kept) >> 12))
    return i32(-size if x < 0 else size)


@inlined
def wrap(x: int) -> int:
    """Wrap to 24 bits as Lava does: once, and into (-2**23, 2**23]."""
    half = STATE_MAX + 1
    return i32(x - 2 * half if x > half else x + 2 * half if x <= -half else x)


@inlined
def outside(x: int, high: int) -> bool:
    """Whether `x` is outside the signed field whose largest value is `high`."""
    return (x > high) | (x < -high - 1)
