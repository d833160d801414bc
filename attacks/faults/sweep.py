"""A sweep: a table of faults, each drawn several times and scored on the same samples."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.parts import in_memory
from snnkit.attacks.scores import Estimate, Scores, estimate
from snnkit.datasets import Dataset
from snnkit.errors import OptionError
from snnkit.journal import fingerprint, resumable_map
from snnkit.model import Model
from snnkit.model.evaluation import Progress, labelled
from snnkit.network import Network
from snnkit.parallel import Cluster, on_cluster, uses_cluster

SAMPLES = 1000
MOST_PATTERNS = 100_000
TOLERATED_DROP = 0.01

Number = TypeVar("Number", int, float)


@dataclass(frozen=True, kw_only=True)
class Fault(ABC):
    """One random pattern. Its fields alone seed it, whichever worker or sweep it is in."""

    seed: int = 0
    pattern: int = 0

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(int(fingerprint(self), 16))

    @abstractmethod
    def values(self, rerun: Rerun) -> NDArray[np.float64]:
        """The readout's values under this fault."""


@dataclass(frozen=True, eq=False)
class FaultScores(Scores):
    """`values` are means over the patterns, and `patterns[row, column]` means over the samples."""

    patterns: NDArray[np.float64] = field(kw_only=True)

    def __getitem__(self, cell: tuple[str, str]) -> Estimate:
        """The samples' interval and Student's over the patterns, added in quadrature."""
        from scipy.special import stdtrit

        means = self.of_patterns(*cell)
        mean = float(means.mean())
        if self.metric == "accuracy":
            # No scores with this mean spread more than right-or-wrong ones, so Wilson's interval
            # is safe, where a bootstrap is too narrow once nearly all samples are right.
            hits = np.arange(self.samples) < round(mean * self.samples)
            centre, low, high = estimate(hits.astype(np.float64))
        else:
            centre, low, high = super().__getitem__(cell)
        reach = stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / len(means) ** 0.5
        below, above = np.hypot(reach, (centre - low, high - centre)).tolist()
        return Estimate(mean, max(0.0, mean - below), min(1.0, mean + above))

    def of_patterns(self, row: str, column: str) -> NDArray[np.float64]:
        return np.asarray(self.patterns[self.rows.index(row), self.columns.index(column)])


@dataclass(frozen=True, eq=False)
class Sweep:
    """`scores` has a column for each of `levels`, which are of the kind that `axis` names.

    `sizes` gives a figure for each row, of the kind that `size` names.
    """

    scores: FaultScores
    clean: Estimate
    axis: str
    levels: tuple[float, ...]
    size: str
    sizes: Mapping[str, int]

    @property
    def patterns(self) -> int:
        return int(self.scores.patterns.shape[2])

    @property
    def ranking(self) -> list[str]:
        """The rows from the least resilient to the most, by their mean score over all levels."""
        order = np.argsort(self.scores.patterns.mean(axis=(1, 2)), kind="stable")
        return [self.scores.rows[index] for index in order]

    def tolerated(self, row: str) -> float | None:
        """The highest level up to which the mean score stays within a point of the clean one."""
        means = self.scores.patterns[self.scores.rows.index(row)].mean(axis=1)
        held = int(np.cumprod(np.round(self.clean.mean - means, 9) <= TOLERATED_DROP).sum())
        return self.levels[held - 1] if held else None

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores
        rows = [
            {
                "name": row,
                self.size: self.sizes[row],
                "tolerated": self.tolerated(row),
                "cells": [
                    {self.axis: level}
                    | scores.cell_dict(row, column)
                    | {"worst_pattern": float(scores.of_patterns(row, column).min())}
                    for level, column in zip(self.levels, scores.columns, strict=True)
                ],
            }
            for row in scores.rows
        ]
        return {
            "samples": scores.samples,
            "patterns": self.patterns,
            "clean": dict(zip((scores.metric, "low", "high"), self.clean, strict=True)),
            "rows": rows,
            "ranking": self.ranking,
        }


@dataclass
class Bench:
    """Scores faults on the samples that `opener` gives. A journal knows it by its fields."""

    model: Model
    opener: InitVar[Callable[[], Dataset]]
    digest: str = field(init=False)

    def __post_init__(self, opener: Callable[[], Dataset]) -> None:
        self._opener = opener
        self.digest = fingerprint([fingerprint(batch) for batch in self._data.batches(32)])

    @classmethod
    def open(cls, model: Model, data: Any, limit: int | None, seed: int, **opening: Any) -> Bench:
        if model.readout.parts:
            raise OptionError(
                "a fault sweep needs a score for each sample, as a class or a mask has, "
                f"but the model's readout is {type(model.readout).__name__}"
            )
        opener = partial(labelled, model, data, limit, seed, **opening)
        if isinstance(data, str | os.PathLike):
            return cls(model, opener)
        # An open file cannot go to a worker, so with no path to open, the samples themselves go.
        held = in_memory(opener())
        return cls(model, lambda: held)

    def __getstate__(self) -> dict[str, Any]:
        """A worker records the spikes itself, and opens the data if it has our disk."""
        state = {key: value for key, value in vars(self).items() if key not in ("_data", "rerun")}
        if uses_cluster():
            held = replace(in_memory(self._data), labels=np.asarray(self._data.labels))
            state["_opener"] = lambda: held
        return state

    @cached_property
    def _data(self) -> Dataset:
        return self._opener()

    @cached_property
    def rerun(self) -> Rerun:
        return Rerun(self.model, self._data)

    @cached_property
    def clean(self) -> NDArray[np.float64]:
        return self._scores(self.rerun.values(self.model.network))

    def __call__(self, fault: Fault) -> list[Any]:
        """The samples whose score the fault changes, and their scores."""
        scores = self._scores(fault.values(self.rerun))
        changed = np.flatnonzero(scores != self.clean)
        return [changed.tolist(), scores[changed].tolist()]

    def sweep(
        self,
        faults: Mapping[str, Sequence[Fault]],
        levels: Sequence[float],
        patterns: int,
        progress: Progress | None,
        cluster: Cluster = None,
    ) -> tuple[FaultScores, Estimate]:
        """Draw each row's fault for each level `patterns` times. Also gives the clean score."""
        shape = len(faults), len(levels)
        if not isinstance(patterns, Integral) or patterns < 2:
            raise OptionError(f"an interval needs 2 patterns or more, got {patterns!r}")
        if (count := patterns * len(faults) * len(levels)) > MOST_PATTERNS:
            raise OptionError(f"a sweep can have {MOST_PATTERNS:,} patterns in all, got {count:,}")
        cells = [fault for row in faults.values() for fault in row]
        # Round by round, so that the first items show how long the whole will take.
        items = [replace(fault, pattern=index) for index in range(patterns) for fault in cells]
        totals, means = np.zeros((*shape, len(self.clean))), np.zeros((*shape, patterns))
        with on_cluster(cluster):
            results = resumable_map(self, items, progress)
        for (pattern, *cell), (changed, new) in zip(
            np.ndindex(patterns, *shape), results, strict=True
        ):
            scores = self.clean.copy()
            scores[changed] = new
            totals[tuple(cell)] += scores
            means[(*cell, pattern)] = scores.mean()
        columns, metric = tuple(map(spelt, levels)), self.model.readout.metric
        table = FaultScores(tuple(faults), columns, totals / patterns, metric, patterns=means)
        return table, estimate(self.clean)

    def _scores(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        readout = self.model.readout
        return readout.score(readout.decide(values), np.asarray(self._data.labels))


def spelt(level: float) -> str:
    return f"{level:.15g}"


def ascending(
    name: str, given: float | Iterable[float], kind: type[Number], most: float
) -> tuple[Number, ...]:
    """One number or several, each from 0 to `most`, in order and once each."""
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise OptionError(f"{name} must hold at least one number")
    for value in values:
        if not (isinstance(value, Real) and 0 <= float(value) <= most and kind(value) == value):
            whole = "whole and " if kind is int else ""
            shown = spelt(value) if isinstance(value, float) else repr(value)
            raise OptionError(f"{name} must be {whole}from 0 to {most:,}, got {shown}")
    return tuple(sorted(set(map(kind, values))))


def chosen_layers(network: Network, names: str | Iterable[str]) -> list[str]:
    """Of the populations that weights lead into, those that are named, or else all."""
    wanted = [names] if isinstance(names, str) else list(names)
    fed = {c.target for c in network.connections if c.weights.size}
    layers = [p.name for p in network.populations if p.name in fed]
    if unknown := [name for name in wanted if name not in layers]:
        raise OptionError(f"no layer with weights is named {unknown[0]!r}; there are {layers}")
    if not layers:
        raise OptionError("the network has no weights")
    return [name for name in layers if not wanted or name in wanted]
