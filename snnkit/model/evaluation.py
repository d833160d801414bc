"""`evaluate`: how well a model does on labelled data, and how much work that takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from snnkit.datasets import load_data
from snnkit.encoding import GradedImage, fit_images
from snnkit.errors import DataError
from snnkit.files import PathLike
from snnkit.model.model import Model, as_model

Progress = Callable[[int, int], None]
"""Is told how many samples are done, and how many there are."""
_JUDGED_SAMPLES = 128
"""How many samples, drawn from all the data, show what units it is in."""


@dataclass(frozen=True)
class Evaluation:
    """`score` is the mean of the readout's `metric`, and is also an attribute of that name.

    Only the engine counts spikes, operations and overflows. The input's spikes are not counted.
    """

    samples: int
    backend: str
    metric: str
    score: float
    spikes_per_sample: float | None = None
    synaptic_ops_per_sample: float | None = None
    overflows: int | None = None

    def __getattr__(self, name: str) -> float:
        if name != vars(self).get("metric"):
            raise AttributeError(name)
        return self.score

    def to_dict(self) -> dict[str, Any]:
        facts = asdict(self)
        metric = facts.pop("metric")
        return {metric if key == "score" else key: value for key, value in facts.items()}


def evaluate(
    model: Model | PathLike,
    data: Any,
    *,
    backend: str = "engine",
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a model on labelled data, by default its test split, a batch at a time."""
    model = as_model(model)
    dataset = load_data(data, split=split, shape=model.encoder.shape)
    if dataset.labels is None:
        raise DataError("the data has no labels to score against")
    if model.classes:
        dataset = dataset.for_classes(model.classes, model.class_names)
    if isinstance(encoder := model.encoder, GradedImage):
        dataset = dataset.mapped(lambda samples: fit_images(samples, encoder.shape))
        encoder.check_units(dataset.limit(_JUDGED_SAMPLES).samples())
    dataset = dataset.limit(limit, seed)

    readout, done, score, counted = model.readout, 0, 0.0, Counter[str]()
    for run, labels in model.runs(dataset, backend):
        assert labels is not None
        score += float(readout.score(readout.decide(readout.values(run.output)), labels).sum())
        done += len(labels)
        for kind, counts in vars(run.counts).items() if run.counts else ():
            counted[kind] += sum(
                int(count.sum()) for name, count in counts.items() if name != model.network.input
            )
        if progress:
            progress(done, len(dataset))
    if not counted:
        return Evaluation(done, backend, readout.metric, score / done)
    spikes, ops = counted["spikes"] / done, counted["synaptic_ops"] / done
    return Evaluation(
        done, backend, readout.metric, score / done, spikes, ops, counted["overflows"]
    )
