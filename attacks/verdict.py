"""`Robustness`: what a grid of attacks and filters found, and the figures that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.attacks.grid import Grid, Trial
from snnkit.attacks.masking import Flag, masked_gradients
from snnkit.attacks.scores import WORST, Scores
from snnkit.datasets import Dataset
from snnkit.filters.chains import spelt

CLEAN = "clean"


@dataclass(frozen=True, eq=False)
class Robustness:
    """`trials` holds arrays `[row, column, sample]`: a clean row, and one for each attack.

    `data` is what was attacked, drawn from `available` samples. Rows and columns go by their SPECs.
    """

    grid: Grid
    data: Dataset
    available: int
    trials: Trial

    @cached_property
    def scores(self) -> Scores:
        rows = CLEAN, *map(str, self.grid.attacks)
        columns, metric = tuple(map(spelt, self.grid.columns)), self.grid.model.readout.metric
        scores = Scores(rows, columns, self.trials.score, metric)
        return scores.with_worst_case(self.trials.score_blind)

    @cached_property
    def flags(self) -> tuple[Flag, ...]:
        """Reasons to think that a column looks more robust than it is."""
        return tuple(masked_gradients(self.grid, self.trials))

    @property
    def minimising(self) -> tuple[str, ...]:
        """The rows whose attacks look for the smallest change."""
        return tuple(str(attack) for attack in self.grid.attacks if attack.minimises)

    def cost(self, row: str, column: str) -> dict[str, float]:
        """The mean events added, removed and moved in a sample, and the mean queries."""
        trial = self._cell(row, column)._asdict()
        return {key: float(trial[key].mean()) for key in ("added", "removed", "moved", "queries")}

    def changes_needed(self, row: str, column: str) -> int | None:
        """The fewest changes at which half of the samples that were right are fooled, if any.

        It is 0 if no sample was right.
        """
        sound = ~self._cell(CLEAN, column).fooled
        trials = self._tried(row, column)
        needed = np.sort(np.min([np.where(t.fooled, t.changes, np.inf) for t in trials], 0)[sound])
        median = needed[(len(needed) - 1) // 2] if len(needed) else 0
        return int(median) if np.isfinite(median) else None

    def by_budget(self, row: str, column: str, budgets: ArrayLike) -> NDArray[np.float64]:
        """The mean score if a sample stays clean whenever its attack took more than the budget."""
        most = np.asarray(budgets)[:, None]
        scores = np.tile(self._cell(CLEAN, column).score, (len(most), 1))
        for trial in self._tried(row, column):
            scores = np.where(trial.changes <= most, np.minimum(scores, trial.score), scores)
        return np.asarray(scores.mean(axis=1))

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores
        return {
            "samples": scores.samples,
            "available": self.available,
            "labelled": self.data.labels is not None,
            "metric": scores.metric,
            "threat_model": self.grid.threat_model,
            "seed": self.grid.seed,
            "attacks": list(scores.rows[1:-1]),
            "filters": list(scores.columns),
            "cells": [self._cell_dict(row, col) for row in scores.rows for col in scores.columns],
            "flags": [flag._asdict() for flag in self.flags],
        }

    def _cell_dict(self, row: str, column: str) -> dict[str, Any]:
        facts = {"attack": row, "filter": column, **self.scores.cell_dict(row, column)}
        if row not in (CLEAN, WORST):
            facts |= self.cost(row, column)
        if row in (*self.minimising, WORST):
            facts["changes_needed"] = self.changes_needed(row, column)
        return facts

    def _tried(self, row: str, column: str) -> list[Trial]:
        """A row's trial. The worst case has them all, and what each made for the bare model."""
        if row != WORST:
            return [self._cell(row, column)]
        trials = []
        for name in self.scores.rows[:-1]:
            own, bare = self._cell(name, column), self._cell(name, self.scores.columns[0])
            trials += [own, bare._replace(score=own.score_blind, fooled=own.fooled_blind)]
        return trials

    def _cell(self, row: str, column: str) -> Trial:
        place = self.scores.rows.index(row), self.scores.columns.index(column)
        return Trial(*(field[place] for field in self.trials))
