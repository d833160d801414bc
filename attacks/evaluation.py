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
from snnkit.attacks.batches import BATCH, Batches
from snnkit.attacks.changes import Changes
from snnkit.attacks.harness import Outcome
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.images.pixels import Distance
from snnkit.attacks.victim import pixels_of
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.model import intake
from snnkit.model.evaluation import Evaluation, Progress, labelled, scored
from snnkit.model.model import Model, as_model
from snnkit.parallel import process_map


@dataclass(frozen=True, kw_only=True)
class _UnderAttack(Evaluation):
    """`score` is under attack. `success` is the share fooled of those that scored when clean."""

    attack: str
    threat_model: str
    clean_score: float
    success: float | None


@dataclass(frozen=True, kw_only=True)
class AttackedImages(_UnderAttack):
    """The `Distance` of the changes, and `queries`, are means over all samples."""

    l0: float
    l2: float
    linf: float
    queries: float


@dataclass(frozen=True, kw_only=True)
class AttackedEvaluation(_UnderAttack):
    """`added`, `removed` and `moved` events, and `queries`, are means over all samples."""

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
) -> AttackedEvaluation | AttackedImages:
    """The attack searches on the engine. Its results then pass the filters and `backend`."""
    model = as_model(model)
    attacker = Attacker.of(model, attack, filters, threat_model, seed)
    clean = labelled(replace(model, filters=()), data, seed=seed, **choice)
    of_images = takes_images(model)
    if of_images:
        attacker = Attacker.of(model, attack, filters, threat_model, seed, pixels_of(model, clean))
    rows: list[tuple[float, ...]] = []

    def noted(outcome: Outcome) -> Any:
        sample, changes, queries = outcome.attempt
        rows.append((outcome.clean_score, outcome.fooled, *changes, queries))
        if progress:
            progress(len(rows), len(clean))
        return sample

    batches = Batches(clean, BATCH if of_images else 1)
    with closing(process_map(partial(_run, attacker), batches)) as outcomes:
        samples = map(noted, _in_order(outcomes))
        # Scoring reads each sample once and in order, so none has to be kept.
        attacked = replace(clean, read=lambda indices: [next(samples) for _ in indices])
        guarded = attacker.model
        result = scored(
            guarded, intake.admitted(attacked, guarded.encoder, guarded.filters), backend
        )
    table = np.array(rows)
    clean_score, _, *sizes, queries = table.mean(axis=0).tolist()
    fooled = table[table[:, 0] > 0, 1]
    kind, measure = (AttackedImages, Distance) if of_images else (AttackedEvaluation, Changes)
    return kind(
        **vars(result),
        attack=str(attacker.attack),
        threat_model=threat_model,
        clean_score=clean_score,
        success=float(fooled.mean()) if len(fooled) else None,
        **dict(zip(measure._fields, sizes, strict=True)),
        queries=queries,
    )


def _run(attacker: Attacker, pairs: list[tuple[Any, Any]]) -> list[Outcome]:
    harness, (samples, labels) = attacker.harness, zip(*pairs, strict=True)
    attempts = harness.attempts(attacker.attack, samples, labels)
    return list(map(harness.judge, attempts, samples, labels))


def _in_order(numbered: Iterable[tuple[int, list[Outcome]]]) -> Iterator[Outcome]:
    early: dict[int, list[Outcome]] = {}
    due = 0
    for index, outcomes in numbered:
        early[index] = outcomes
        while due in early:
            yield from early.pop(due)
            due += 1
