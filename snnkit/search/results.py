"""What a search gives: its trials, and which of them lie on the Pareto front."""

from __future__ import annotations

import csv
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from snnkit.files import PathLike, atomic_path
from snnkit.search.objectives import Objective

JOURNAL, TABLE, PAGE = "study.journal", "trials.csv", "report.html"
"""The files in a study's folder."""


@dataclass(frozen=True)
class Trial:
    """One short training. A pruned trial's `values` are those that it had when it was stopped.

    `halfway` holds the values by which later trials are pruned, and `cause` says why it failed or
    was pruned. `model` and `recipe` are files, which only a complete trial has.
    """

    number: int
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "failed"]
    values: dict[str, float] = field(default_factory=dict)
    halfway: dict[str, float] = field(default_factory=dict)
    cause: str | None = None
    epochs: int = 0
    seconds: float = 0.0
    on_front: bool = False
    model: str | None = None
    recipe: str | None = None


@dataclass(frozen=True)
class SearchResult:
    """`ranges` spells the range of each key. The values are of `validation_samples` samples."""

    name: str
    objectives: tuple[Objective, ...]
    ranges: dict[str, str]
    sampler: str
    trials: tuple[Trial, ...]
    folder: Path
    epochs: int
    training_samples: int
    validation_samples: int

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.ranges)

    @property
    def front(self) -> list[Trial]:
        """The trials that no other beats, from the best in the first objective."""
        first = self.objectives[0]
        chosen = [trial for trial in self.trials if trial.on_front]
        return sorted(chosen, key=lambda trial: trial.values[first.name], reverse=first.maximise)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "objectives": [
                {"name": o.name, "maximise": o.maximise, "unit": o.unit} for o in self.objectives
            ],
            "trials": [asdict(trial) for trial in self.trials],
            "front": [trial.number for trial in self.front],
            "folder": str(self.folder),
        }

    def save_csv(self, path: PathLike) -> None:
        """Write a row for each trial."""
        names = [objective.name for objective in self.objectives]
        rows: list[list[Any]] = [
            ["trial", "state", "on_front", *names, *self.keys, "epochs", "seconds", "cause"]
        ]
        for t in self.trials:
            figures = [*map(t.values.get, names), *map(t.settings.get, self.keys)]
            rows.append([t.number, t.state, t.on_front, *figures, t.epochs, t.seconds, t.cause])
        with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([map(_inert, row) for row in rows])


def _inert(value: Any) -> Any:
    """A cell that a spreadsheet does not take for a formula."""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
