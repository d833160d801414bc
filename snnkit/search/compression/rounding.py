"""The three rounding schemes, and rounding in which each error is made up for by later weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Scheme = Callable[[Floats, np.random.Generator], Floats]

SCHEMES: dict[str, Scheme] = {
    "truncate": lambda values, _: np.floor(values),
    "nearest": lambda values, _: np.rint(values),
    "stochastic": lambda values, rng: np.floor(values + rng.random(values.shape)),
}
"""Each takes real values to whole ones. The simplest is first, and wins a tie."""


def with_feedback(values: Floats, shares: Floats, to_whole: Callable[[Floats], Floats]) -> Floats:
    """Round `[..., run, rows]` along the run.

    `shares[..., i, j]` is how far value `j` should move when the earlier value `i` moves by 1.
    """
    rounded, errors = np.empty_like(values), np.zeros_like(values)
    pulls = np.ascontiguousarray(shares.swapaxes(-1, -2))
    for index in range(values.shape[-2]):
        here = np.s_[..., index : index + 1, :]
        exact = values[here] + pulls[here][..., :index] @ errors[..., :index, :]
        rounded[here] = to_whole(exact)
        errors[here] = rounded[here] - exact
    return rounded
