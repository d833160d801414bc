"""`Task`: what a DNN's outputs mean, and so how a conversion is judged and read out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.comparison import (
    Comparison,
    Scores,
    compare,
    compare_pixels,
    compare_values,
    overall_error_bound,
)
from snnkit.conversion.dnn.operators import Shape
from snnkit.datasets import Dataset
from snnkit.datasets.dataset import Masks, is_one_hot, is_whole
from snnkit.errors import DataError, OptionError
from snnkit.model import Last, Model, PixelClasses, Sum, Values
from snnkit.model.readouts import laid_out

TASKS = ("auto", "classification", "regression", "segmentation")
_UNLIKE = 30
"""Outputs whose spreads are this many times apart, or that lie as many apart, are no logits."""
_MOST_QUANTITIES = 100
"""Among more outputs than this, a few samples leave some logits all but still."""


@dataclass(frozen=True)
class Task:
    """`shape` is that of one sample's output.

    `guessed` is for a task that neither the user nor labels vouch for. With `exact`, the outputs
    must hold as a whole where there are no labels, even if all decisions do.
    """

    shape: Shape
    name: str = "classification"
    guessed: bool = False
    exact: bool = False

    def labelled(self, dataset: Dataset) -> Dataset:
        """The data, with its labels checked and numbered or laid out as the outputs are."""
        if self.name == "classification":
            try:
                return dataset.for_classes(Sum().classes(self.shape) or 0)
            except DataError as error:
                if dataset.label_kind == "masks" or not _may_be_targets(dataset, self.shape):
                    raise
                raise DataError(f"{error}; if they are targets, give --task regression") from None
        if dataset.labels is None:
            return dataset
        # Masks in files are all of one kind, and are not read only to be checked.
        labels = dataset.labels[:1] if isinstance(dataset.labels, Masks) else dataset.labels
        if self.name == "regression":
            Values.targets(labels, self.shape)
        else:
            PixelClasses(channels=self.shape[0]).masks(labels, self.shape[1:])
        return replace(dataset, class_names=())

    def holds_values(self, dnn: Scores) -> bool:
        """Whether each of these outputs must hold against its own spread."""
        if self.name == "classification":
            return self.guessed and _are_unlike(dnn.reshape(len(dnn), -1))
        return self.name == "regression" or self.guessed

    def compare(self, dnn: Scores, snn: Scores, labels: NDArray[Any] | None) -> Comparison:
        dnn, snn = (v.reshape(len(v), *self.shape) for v in (dnn, snn))
        if self.name == "regression":
            return compare_values(dnn, snn, labels)
        if self.name == "segmentation":
            return compare_pixels(dnn, snn, labels)
        result = compare(dnn, snn, labels)
        bound = result.loss_bound
        if self.exact and labels is None:
            bound = max(bound, overall_error_bound(dnn, snn) / 2)
        if self.holds_values(dnn):
            bound = max(bound, compare_values(dnn, snn, None).loss_bound)
        return replace(result, loss_bound=bound)

    def read_out(self, model: Model) -> Model:
        """The model, with the readout that makes this task's decisions."""
        if self.name == "classification":
            return model
        old = model.readout
        assert isinstance(old, Sum)
        units = old.scale, old.offset, isinstance(old, Last)
        if self.name == "regression":
            return replace(model, readout=Values(*units))
        return replace(model, readout=PixelClasses(*units, channels=self.shape[0]))


def task_of(asked: str, shape: Shape, dataset: Dataset, exact: bool = False) -> Task:
    """The task that is `asked` for, or for "auto" the one that the output and labels suggest."""
    if asked not in TASKS:
        raise OptionError(f"task must be one of {', '.join(TASKS)}, got {asked!r}")
    if asked == "segmentation" and not _is_image(shape):
        raise OptionError(f"segmentation needs an image as output, but the DNN gives shape {shape}")
    name = _suggested(shape, dataset) if asked == "auto" else asked
    return Task(shape, name, asked == "auto" and dataset.labels is None, exact)


def _suggested(shape: Shape, dataset: Dataset) -> str:
    labels = dataset.labels
    if labels is None or isinstance(labels, Masks):
        return "segmentation" if _is_image(shape) else "classification"
    if not is_whole(labels):
        return "regression"
    if labels.ndim == 1 or not _is_image(shape):
        return "classification"
    # Whole numbers in the output's own shape are an image, unless they only mark pixels.
    if (image := laid_out(labels, shape)) is None:
        return "segmentation"
    marks = np.isin(image, (0, image.max())).all() if shape[0] == 1 else is_one_hot(image)
    return "segmentation" if marks else "regression"


def _is_image(shape: Shape) -> bool:
    return math.prod(shape[1:]) > 1


def _may_be_targets(dataset: Dataset, shape: Shape) -> bool:
    return not dataset.class_names and laid_out(np.asarray(dataset.labels), shape) is not None


def _are_unlike(outputs: Scores) -> bool:
    """Whether outputs are plainly quantities of their own, and not one classifier's logits."""
    if outputs.shape[1] == 1:  # nothing tells a lone logit from a quantity
        return True
    if outputs.shape[1] > _MOST_QUANTITIES:
        return False
    spreads = outputs.std(axis=0)
    widest = max(spreads.max(), np.ptp(outputs.mean(axis=0)))
    return bool(widest > _UNLIKE * min(spreads[spreads > 0], default=np.inf))
