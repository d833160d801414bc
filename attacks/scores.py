"""`Scores`: a table whose every cell holds a score for each of the same samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.network.record import Record

WORST = "worst case"
_CONFIDENCE = 0.95
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean, and its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Scores(Record):
    """`values[row, column, sample]`, each from 0 to 1. `metric` is what their mean is called."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    metric: str = "accuracy"

    @property
    def samples(self) -> int:
        return int(self.values.shape[2])

    def __getitem__(self, cell: tuple[str, str]) -> Estimate:
        return estimate(self.values[self.rows.index(cell[0]), self.columns.index(cell[1])])

    def with_worst_case(self, *unlisted: NDArray[np.float64]) -> Scores:
        """With one more row: each sample's lowest score, in these rows or in `unlisted` ones."""
        worst = np.concatenate([self.values, *unlisted]).min(axis=0, keepdims=True)
        values = np.concatenate([self.values, worst])
        return replace(self, rows=(*self.rows, WORST), values=values)

    def cell_dict(self, row: str, column: str) -> dict[str, Any]:
        return dict(zip((self.metric, "low", "high"), self[row, column], strict=True))


def estimate(scores: NDArray[np.float64]) -> Estimate:
    """By Wilson's interval if each score is 0 or 1, and otherwise by a seeded bootstrap."""
    count, mean = len(scores), float(scores.mean())
    if count == 1 or np.isin(scores, (0, 1)).all():
        spread = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2) ** 2 / count
        centre, reach = mean + spread / 2, (spread * mean * (1 - mean) + spread**2 / 4) ** 0.5
        low, high = (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)
    else:
        rng = np.random.default_rng(0)
        means = [scores[rng.integers(count, size=count)].mean() for _ in range(_RESAMPLES)]
        low, high = np.quantile(means, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return Estimate(mean, float(np.clip(low, 0, mean)), float(np.clip(high, mean, 1)))
