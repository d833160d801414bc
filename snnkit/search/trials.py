"""One trial, as a worker runs it: a short training, which is stopped halfway if it is poor."""

from __future__ import annotations

import math
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from snnkit.attacks import parts
from snnkit.datasets import Dataset
from snnkit.errors import SnnkitError, SnnkitWarning, TrainingError
from snnkit.filters import chain
from snnkit.model import Model
from snnkit.parallel import one_torch_thread
from snnkit.recipes.samples import Splits, prepare, stored
from snnkit.recipes.training import course_of, finished
from snnkit.search.objectives import Objective, is_settled, measure, settled
from snnkit.search.plan import Plan
from snnkit.search.results import Trial
from snnkit.training.loop import Epoch, fit

_LEAD = 0.03
"""How far ahead in every accuracy a rival must be, beyond what a second half has made up."""
_SENT_BYTES = 1 << 31


@dataclass(frozen=True)
class Order:
    """A trial to run. `rivals` are what `rivals_among` gives for the earlier trials."""

    number: int
    settings: dict[str, Any]
    objectives: tuple[Objective, ...]
    rivals: dict[int, dict[str, float]]


class _PrunedError(Exception):
    """Ends a training from within."""


@dataclass(frozen=True)
class Trainer:
    """All that a worker needs, and is sent once. It gives a trial, and its model file's bytes."""

    plan: Plan
    splits: Splits
    seed: int

    def __call__(self, order: Order | None) -> tuple[Trial, bytes | None] | None:
        if order is None:  # we are only asked whether we answer
            return None
        started = time.perf_counter()
        try:
            with one_torch_thread(), warnings.catch_warnings():
                warnings.simplefilter("ignore", SnnkitWarning)
                # A silent network is cheap, and would lie on the front for nothing.
                warnings.filterwarnings("error", ".* fell silent", SnnkitWarning)
                trial, model = self._train(order)
                file = file_of(model) if model else None
        except Exception as error:  # whatever one design does, the others are still to be tried
            trial, file = failed(order, error), None
        return replace(trial, seconds=round(time.perf_counter() - started, 2)), file

    def _train(self, order: Order) -> tuple[Trial, Model | None]:
        plan, seed, objectives = self.plan, self.seed, order.objectives
        recipe = plan.space.at(order.settings, plan.short)
        samples = prepare(recipe, self.splits, seed)
        course = course_of(recipe, samples, seed, "snnkit")
        middle, halfway, scores = recipe.training.epochs // 2, dict[str, float](), list[float]()

        def judge(epoch: Epoch) -> None:
            scores.append(epoch.score or 0.0)
            if not plan.prunes or epoch.number != middle or not is_settled(objectives):
                return
            model = replace(course.model(), filters=chain(recipe.filters))
            halfway.update(self._measure(objectives, model))
            if "accuracy" in halfway:  # a training keeps its best epoch, so one bad one is no fault
                halfway["accuracy"] = max(scores)
            for number, rival in order.rivals.items():
                if outclasses(rival, halfway, objectives):
                    raise _PrunedError(f"trial {number} was well ahead halfway, at no more cost")

        try:
            history, best = fit(
                course.module, course.lesson, recipe.training, seed=seed, on_epoch=judge
            )
        except _PrunedError as why:
            pruned = Trial(order.number, order.settings, "pruned", halfway, halfway)
            return replace(pruned, cause=str(why), epochs=middle), None
        name = f"{plan.name}, trial {order.number}"
        model = finished(course.model(), recipe, name, samples, history, best, seed, "snnkit")
        if count := model.provenance["overflows"]:
            raise TrainingError(f"{count:,} values overflowed the chip's fields")
        values = self._measure(settled(objectives, model, self.splits.validation, seed), model)
        trial = Trial(order.number, order.settings, "complete", values, halfway)
        return replace(trial, epochs=len(history)), model

    def _measure(self, objectives: Sequence[Objective], model: Model) -> dict[str, float]:
        values = measure(objectives, model, self.splits.validation, self.seed)
        for name, value in values.items():
            if not math.isfinite(value):
                raise TrainingError(f"its {name} is {value}")
        return {name: float(value) for name, value in values.items()}


def rivals_among(
    trials: Iterable[Trial], objectives: Sequence[Objective]
) -> dict[int, dict[str, float]]:
    """The halfway values of the complete trials, less the most that any score rose after that.

    Some recipes learn late, and in leaps. A lead that a second half has made up proves nothing.
    """
    known = [trial for trial in trials if trial.state == "complete" and trial.halfway]
    rises = {
        o.name: max([0, *(t.values[o.name] - t.halfway[o.name] for t in known if o.maximise)])
        for o in objectives
    }
    return {t.number: {name: t.halfway[name] - rise for name, rise in rises.items()} for t in known}


def outclasses(
    rival: Mapping[str, float], own: Mapping[str, float], objectives: Sequence[Objective]
) -> bool:
    """Whether `rival` is well ahead in every accuracy, and costs no more in any way."""
    return any(o.maximise for o in objectives) and all(
        rival[o.name] >= own[o.name] + _LEAD if o.maximise else rival[o.name] <= own[o.name]
        for o in objectives
    )


def failed(order: Order, error: BaseException) -> Trial:
    text = " ".join(str(error).split()).removeprefix("the recipe: ")
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        text = "out of memory"
    elif not isinstance(error, SnnkitError | SnnkitWarning):
        text = f"{type(error).__name__}: {text}"
    return Trial(order.number, order.settings, "failed", cause=text)


def in_memory(splits: Splits) -> Splits:
    """Read the samples once, so that they travel to workers. Too many stay in their files."""
    assert splits.validation
    draw = splits.train.limit(16).samples()
    count = len(splits.train) + len(splits.validation)
    if np.mean([stored(sample).nbytes for sample in draw]) * count > _SENT_BYTES:
        return splits
    return replace(splits, train=_held(splits.train), validation=_held(splits.validation))


def _held(data: Dataset) -> Dataset:
    return replace(parts.in_memory(data), labels=np.asarray(data.labels))


def file_of(model: Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.h5"))
        return path.read_bytes()
