"""Scoring a model under one attack, on any back end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from snnkit.attacks.attacker import Attacker
from snnkit.attacks.base import Attack
from snnkit.attacks.harness import Outcome
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.model import intake
from snnkit.model.evaluation import Evaluation, Progress, labelled, scored
from snnkit.model.model import Model, as_model
from snnkit.parallel import process_map


@dataclass(frozen=True, kw_only=True)
class AttackedEvaluation(Evaluation):
    """`score` is under attack. `success` is the share fooled of the samples that scored when clean.

    `added`, `removed` and `moved` events, and `queries`, are means over all samples.
    """

    attack: str
    threat_model: str
    clean_score: float
    success: float | None
    added: float
    removed: float
    moved: float
    queries: float


def evaluate_attacked(
    model: Model | PathLike,
    data: Any,
    attack: str | Attack,
    threat_model: str = "B",
    *,
    backend: str = "engine",
    filters: Filters = (),
    seed: int = 0,
    progress: Progress | None = None,
    **choice: Any,
) -> AttackedEvaluation:
    """The attack searches on the engine. Its results then pass the filters and `backend`."""
    model = as_model(model)
    attacker = Attacker.of(model, attack, filters, threat_model, seed)
    clean = labelled(replace(model, filters=()), data, seed=seed, **choice)
    rows: list[tuple[float, ...]] = []

    def noted(outcome: Outcome) -> Any:
        sample, changes, queries = outcome.attempt
        rows.append((outcome.clean_score, outcome.fooled, *changes, queries))
        if progress:
            progress(len(rows), len(clean))
        return sample

    pairs: Any = clean  # indexed, it gives a sample and its label
    with closing(process_map(partial(_run, attacker), pairs)) as outcomes:
        samples = map(noted, _in_order(outcomes))
        # Scoring reads each sample once and in order, so none has to be kept.
        attacked = replace(clean, read=lambda indices: [next(samples) for _ in indices])
        guarded = attacker.model
        result = scored(
            guarded, intake.admitted(attacked, guarded.encoder, guarded.filters), backend
        )
    table = np.array(rows)
    clean_score, _, added, removed, moved, queries = table.mean(axis=0).tolist()
    fooled = table[table[:, 0] > 0, 1]
    return AttackedEvaluation(
        **vars(result),
        attack=str(attacker.attack),
        threat_model=threat_model,
        clean_score=clean_score,
        success=float(fooled.mean()) if len(fooled) else None,
        added=added,
        removed=removed,
        moved=moved,
        queries=queries,
    )


def _run(attacker: Attacker, pair: tuple[Any, Any]) -> Outcome:
    return attacker.harness.run(attacker.attack, *pair)


def _in_order(numbered: Iterable[tuple[int, Outcome]]) -> Iterator[Outcome]:
    early: dict[int, Outcome] = {}
    due = 0
    for index, outcome in numbered:
        early[index] = outcome
        while due in early:
            yield early.pop(due)
            due += 1
