"""`evaluate`: how well a model does on labelled data, and how much work that takes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from snnkit.datasets import Dataset
from snnkit.errors import DataError
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.model import intake
from snnkit.model.model import Model, as_model
from snnkit.model.spreading import spread_runs

Progress = Callable[[int, int], None]
"""Is told how many samples are done, and how many there are."""
_JUDGED_SAMPLES = 128
"""How many samples, drawn from all the data, show what units it is in."""


@dataclass(frozen=True)
class Evaluation:
    """`score` is the readout's `metric`, and is also an attribute of that name.

    `breakdown` holds any `rmse_by_output` or `iou_by_class`, which are attributes too.
    Only the engine counts spikes, operations and overflows. The input's spikes are not counted.
    """

    samples: int
    backend: str
    metric: str
    score: float
    spikes_per_sample: float | None = None
    synaptic_ops_per_sample: float | None = None
    overflows: int | None = None
    breakdown: dict[str, list[float | None]] = field(default_factory=dict, hash=False)

    def __getattr__(self, name: str) -> Any:
        if "metric" not in vars(self) or name not in (facts := self.to_dict()):
            raise AttributeError(name)
        return facts[name]

    def to_dict(self) -> dict[str, Any]:
        facts = asdict(self)
        metric, breakdown = facts.pop("metric"), facts.pop("breakdown")
        return {key.replace("score", metric): value for key, value in facts.items()} | dict(
            breakdown
        )


def evaluate(
    model: Model | PathLike,
    data: Any,
    *,
    backend: str = "engine",
    filters: Filters = (),
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **file_options: Any,
) -> Evaluation:
    """Score a model on labelled data, by default its test split, a batch at a time.

    `filters` and `file_options` are as in `Model.open`.
    """
    model = as_model(model)
    dataset = labelled(model, data, limit, seed, split=split, filters=filters, **file_options)
    return scored(model, dataset, backend, progress)


def labelled(
    model: Model, data: Any, limit: int | None = None, seed: int = 0, **opening: Any
) -> Dataset:
    """`Model.open` for data that is fit to score on, with its labels in the model's order."""
    dataset = model.open(data, **opening)
    holds_events = intake.is_events(dataset.sample(0))  # which also refuses the wrong kind
    if dataset.labels is None:
        raise DataError("the data has no labels to score against")
    if model.classes:
        dataset = dataset.for_classes(model.classes, model.class_names)
    if not holds_events:
        judged = intake.windows(dataset.limit(_JUDGED_SAMPLES), model.encoder, _JUDGED_SAMPLES)
        model.encoder.check_units(next(judged).pieces)
    return dataset.limit(limit, seed)


def scored(
    model: Model, dataset: Dataset, backend: str, progress: Progress | None = None
) -> Evaluation:
    """Run data that is `labelled`, reading each sample once and in order."""
    readout, done, total, counted = model.readout, 0, np.zeros(()), Counter[str]()
    assert dataset.labels is not None
    for values, run in spread_runs(model, dataset, backend):
        labels = dataset.labels[done : done + len(values)]
        total = total + readout.tally(readout.decide(values), labels).sum(axis=0)
        done += len(values)
        for kind, counts in vars(run.counts).items() if run.counts else ():
            counted[kind] += sum(
                int(count.sum()) for name, count in counts.items() if name != model.network.input
            )
        if progress:
            progress(done, len(dataset))
    result = Evaluation(done, backend, readout.metric, readout.overall(total / done))
    if readout.parts:
        parts = [None if math.isnan(v) else float(v) for v in readout.breakdown(total / done)]
        result = replace(result, breakdown={f"{readout.metric}_by_{readout.parts}": parts})
    if not counted:
        return result
    spikes, ops = counted["spikes"] / done, counted["synaptic_ops"] / done
    return replace(
        result,
        spikes_per_sample=spikes,
        synaptic_ops_per_sample=ops,
        overflows=counted["overflows"],
    )
