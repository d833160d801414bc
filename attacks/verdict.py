"""`Robustness`: what a grid of attacks and filters found, and the figures that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.attacks.changes import Changes
from snnkit.attacks.grid import Grid, Trial
from snnkit.attacks.images.pixels import Distance
from snnkit.attacks.masking import Flag, masked_gradients
from snnkit.attacks.scores import WORST, Scores
from snnkit.datasets import Dataset

CLEAN = "clean"


@dataclass(frozen=True, eq=False)
class Robustness:
    """`trials` holds arrays `[row, column, sample]`: a clean row, and one for each attack.

    `data` is what was attacked, drawn from `available` samples. Rows and columns go by their SPECs.
    `left_out` are the usual attacks for which a recording was too long.
    """

    grid: Grid
    data: Dataset
    available: int
    trials: Trial
    left_out: tuple[str, ...] = ()

    @cached_property
    def scores(self) -> Scores:
        rows = CLEAN, *map(str, self.grid.attacks)
        columns, metric = self.grid.names, self.grid.model.readout.metric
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
        """The means of a sample's queries, and of its `Changes` or its `Distance`."""
        trial, sizes = self._cell(row, column)._asdict(), Distance if self.grid.pixels else Changes
        return {key: float(trial[key].mean()) for key in (*sizes._fields, "queries")}

    def changes_needed(self, row: str, column: str) -> int | None:
        """The fewest changes at which half of the samples that were right are fooled, if any.

        It is 0 if no sample was right.
        """
        needed = self.size_needed(row, column, "changes")
        return None if needed is None else int(needed)

    def size_needed(self, row: str, column: str, size: str = "l2") -> float | None:
        """As `changes_needed`, by any `size` of a `Trial`, such as `l2` or `linf`."""
        sound = ~self._cell(CLEAN, column).fooled
        trials = self._tried(row, column)
        sizes = [np.where(trial.fooled, getattr(trial, size), np.inf) for trial in trials]
        needed = np.sort(np.min(sizes, 0)[sound])
        median = needed[(len(needed) - 1) // 2] if len(needed) else 0
        return float(median) if np.isfinite(median) else None

    def by_budget(
        self, row: str, column: str, budgets: ArrayLike, size: str | None = None
    ) -> NDArray[np.float64]:
        """The mean score if a sample stays clean whenever its attack took more than the budget.

        A budget is of changed events, or for images of `size`: `linf`, or else `l0` or `l2`.
        """
        size = size or ("linf" if self.grid.pixels else "changes")
        most = np.asarray(budgets)[:, None]
        scores = np.tile(self._cell(CLEAN, column).score, (len(most), 1))
        for trial in self._tried(row, column):
            scores = np.where(getattr(trial, size) <= most, np.minimum(scores, trial.score), scores)
        return np.asarray(scores.mean(axis=1))

    def to_dict(self) -> dict[str, Any]:
        scores, pixels = self.scores, self.grid.pixels
        facts = {
            "samples": scores.samples,
            "available": self.available,
            "labelled": self.data.labels is not None,
            "metric": scores.metric,
            "threat_model": self.grid.threat_model,
            "seed": self.grid.seed,
            "attacks": list(scores.rows[1:-1]),
            "left_out": list(self.left_out),
            f"{self._column_key}s": list(scores.columns),
            "cells": [self._cell_dict(row, col) for row in scores.rows for col in scores.columns],
            "flags": [self._flag_dict(flag) for flag in self.flags],
        }
        if pixels:
            del facts["threat_model"]
            facts["pixel_range"] = {"low": list(pixels.low), "high": list(pixels.high)}
        return facts

    @property
    def _column_key(self) -> str:
        return "network" if self.grid.pixels else "filter"

    def _flag_dict(self, flag: Flag) -> dict[str, Any]:
        return {self._column_key if k == "filter" else k: v for k, v in flag._asdict().items()}

    def _cell_dict(self, row: str, column: str) -> dict[str, Any]:
        facts = {"attack": row, self._column_key: column, **self.scores.cell_dict(row, column)}
        if row not in (CLEAN, WORST):
            facts |= self.cost(row, column)
        if row in (*self.minimising, WORST) and self.grid.pixels:
            facts["l2_needed"] = self.size_needed(row, column)
        elif row in (*self.minimising, WORST):
            facts["changes_needed"] = self.changes_needed(row, column)
        return facts

    def _tried(self, row: str, column: str) -> list[Trial]:
        """A row's trial. The worst case has them all, and what each made for the `origin`."""
        if row != WORST:
            return [self._cell(row, column)]
        trials, origin = [], self.scores.columns[self.grid.origin]
        for name in self.scores.rows[:-1]:
            own, bare = self._cell(name, column), self._cell(name, origin)
            trials += [own, bare._replace(score=own.score_blind, fooled=own.fooled_blind)]
        return trials

    def _cell(self, row: str, column: str) -> Trial:
        place = self.scores.rows.index(row), self.scores.columns.index(column)
        return Trial(*(field[place] for field in self.trials))
