"""Pareto fronts, and the hypervolume that ranks one front against another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def front(values: ArrayLike, maximise: Sequence[bool]) -> list[int]:
    """The indices, in order, of the rows of `[points, objectives]` that no other row dominates.

    Equal rows stand or fall together. A row that holds a NaN is left out.
    """
    costs = _costs(values, maximise)
    left = np.lexsort(costs.T[::-1])
    left, kept = left[~np.isnan(costs[left]).any(axis=1)], []
    while len(left):  # nothing that is left can dominate the first in this order
        best, rest = costs[left[0]], costs[left]
        kept += left[(rest == best).all(axis=1)].tolist()
        left = left[(rest < best).any(axis=1)]
    return sorted(kept)


def hypervolume(values: ArrayLike, maximise: Sequence[bool], reference: ArrayLike) -> float:
    """The exact volume that the rows dominate, as far as the worst point of use, `reference`."""
    gains = _costs(reference, maximise) - _costs(values, maximise)
    return _volume(gains[(gains > 0).all(axis=1)])


def _costs(values: ArrayLike, maximise: Sequence[bool]) -> NDArray[np.float64]:
    return np.asarray(values, np.float64).reshape(-1, len(maximise)) * np.where(maximise, -1.0, 1.0)


def _volume(corners: NDArray[np.float64]) -> float:
    """That of the union of the boxes from the origin to `corners`, in slabs along the last axis."""
    axes = corners.shape[1]
    if axes == 1 or not len(corners):
        return float(corners.max(initial=0))
    if axes > 2:
        corners = corners[front(corners, [True] * axes)]
    corners = corners[np.argsort(-corners[:, -1])]
    depths = -np.diff(corners[:, -1], append=0)
    if axes == 2:
        return float(np.maximum.accumulate(corners[:, 0]) @ depths)
    return float(sum(d * _volume(corners[: i + 1, :-1]) for i, d in enumerate(depths) if d))
