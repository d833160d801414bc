"""The one quantiser: real weights to the chip's eight-bit weights, clipped for least error."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import NetworkError
from snnkit.network import limits
from snnkit.network.limits import Ints

Floats = NDArray[np.floating[Any]]

_CLIP_FRACTIONS = np.geomspace(1, 1 / 8, 25, dtype=np.float32)
"""Where clipping is tried, as fractions of the largest weight."""


class Quantised(NamedTuple):
    """A connection's `weights` and `weight_exp`."""

    weights: Ints
    weight_exp: int

    @property
    def values(self) -> Floats:
        """The real weights that these stand for."""
        return np.ldexp(self.weights.astype(np.float32), self.weight_exp)


def quantise(weights: ArrayLike, *, least_exp: int | None = None) -> Quantised:
    """Find the legal weights and exponent nearest to `weights`, which are in the target's units.

    A caller that is free to choose those units divides by `best_step` first. With
    `least_exp`, no weight is clipped by more than a step, and the exponent is no lower than that.
    """
    real = _finite(weights)
    grid = _Grid.of(real)
    peak = float(np.abs(real).max(initial=0))
    unclipped = math.ceil(math.log2(peak / grid.high)) if peak else 0
    tried = unclipped - np.arange(4)
    if least_exp is not None:
        snug = math.ceil(math.log2(peak / (grid.high + grid.spacing))) if peak else 0
        tried = np.array([max(snug, least_exp)])
    exponents = np.clip(tried, limits.WEIGHT_EXP.low, limits.WEIGHT_EXP.high)
    best = int(min(exponents, key=lambda exp: grid.error(real.ravel(), 2.0 ** int(exp))))
    rounded = grid.round(real / 2.0**best)
    # If all weights of one sign have rounded to zero, the others must fit a one-signed connection.
    return Quantised(_Grid.of(rounded).round(rounded).astype(np.int32), best)


def best_step(weights: ArrayLike, *, per_row: bool = False) -> Floats:
    """Find the real value of one unit of chip weight that loses least to rounding and clipping.

    It is one number, or with `per_row` one for each index of the first axis. Zeros give 0.
    """
    real = _finite(weights)
    grid = _Grid.of(real)
    rows = real.reshape(len(real) if per_row else 1, -1)
    unclipped = np.abs(rows).max(axis=1, keepdims=True, initial=0) / grid.high
    unit_rows = rows / np.where(unclipped > 0, unclipped, 1)
    errors = [grid.error(unit_rows, 1.0)]
    for fraction in _CLIP_FRACTIONS[1:]:
        # Once clipping the largest weight alone costs more than the best so far, the rest do too.
        if ((grid.high - 1 - fraction * (grid.high + 2)) ** 2 > np.min(errors, axis=0)).all():
            break
        errors.append(grid.error(unit_rows, float(fraction)))
    steps: Floats = unclipped[:, 0] * _CLIP_FRACTIONS[np.argmin(errors, axis=0)]
    return steps if per_row else steps.reshape(())


class _Grid(NamedTuple):
    """The weights that one connection can hold."""

    low: int
    high: int
    spacing: int

    @classmethod
    def of(cls, weights: Floats) -> _Grid:
        if weights.min(initial=0) < 0 < weights.max(initial=0):
            return cls(limits.MIXED_WEIGHT.low, limits.MIXED_WEIGHT.high, 2)
        return cls(limits.ONE_SIGNED_WEIGHT.low, limits.ONE_SIGNED_WEIGHT.high, 1)

    def round(self, weights: Floats) -> Floats:
        nearest: Floats = np.rint(weights / self.spacing) * self.spacing
        return nearest.clip(self.low, self.high)

    def error(self, weights: Floats, step: float) -> Any:
        """The squared error, summed along the last axis, if one unit of weight is `step`."""
        return np.square(self.round(weights / step) * step - weights).sum(axis=-1)


def _finite(weights: ArrayLike) -> Floats:
    real = np.asarray(weights, np.float32)
    if not np.isfinite(real).all():
        raise NetworkError("weights must be finite, got NaN or infinity")
    return real
