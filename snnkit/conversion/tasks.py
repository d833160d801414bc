"""`Task`: what a DNN's outputs mean, and so how a conversion is judged and read out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.comparison import (
    Comparison,
    Scores,
    compare,
    compare_pixels,
    compare_values,
    overall_error_bound,
    own_variances,
    pixel_flips,
)
from snnkit.conversion.dnn import Affine, Dnn, Node
from snnkit.conversion.dnn.operators import Gather, Reshape, Shape, numbered
from snnkit.conversion.lowering import lower
from snnkit.datasets import Dataset, load_data
from snnkit.datasets.dataset import Masks, is_one_hot, is_whole
from snnkit.errors import ConversionError, DataError, OptionError
from snnkit.model import Last, Model, PixelClasses, Sum, Values
from snnkit.model.readouts import by_channel, laid_out

TASKS = ("auto", "classification", "regression", "segmentation")
_RESCALED = "output range"
_UNLIKE = 30
"""Outputs whose spreads are this many times apart, or that lie as many apart, are no logits."""
_MOST_QUANTITIES = 100
"""Among more outputs than this, a few samples leave some logits all but still."""


@dataclass(frozen=True, eq=False)
class Task:
    """`shape` is that of one sample's output.

    `guessed` is for a task that neither the user nor labels vouch for. With `exact`, the outputs
    must hold as a whole where there are no labels, even if all decisions do.

    `scale` and `offset` lead from the outputs of a `standardised` DNN back to the user's.
    """

    shape: Shape
    name: str = "classification"
    guessed: bool = False
    exact: bool = False
    scale: Any = 1.0
    offset: Any = 0.0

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
            PixelClasses(shape=self.shape).masks(labels, self.shape[1:])
        return replace(dataset, class_names=())

    def standardised(self, dnn: Dnn, data: Calibration) -> tuple[Task, Dnn]:
        """The DNN with outputs of like spread and no bias, and the task that undoes this.

        The output neurons share one unit, in which a faint quantity would be lost beside a large
        one. Logits stay as they are, so that the largest integer on the chip is the decision.
        """
        if self.name == "regression" and dnn.head:
            raise ConversionError(f"the DNN ends in a {dnn.head}, so it gives classes, not values")
        if self.name == "classification" and dnn.head:  # which vouches for logits
            return replace(self, guessed=False), dnn
        if self.name != "regression" and not self.guessed:
            return self, dnn
        outputs = data.answers(dnn, load_data(data.fitted))
        if self.name != "regression" and (dnn.head or not _are_unlike(outputs)):
            return self, dnn
        # Less its mean, an output could need a larger bias than the chip holds.
        bias = lower(dnn)[-1].bias.numpy().reshape(self.shape[0], -1).mean(axis=1)
        spreads, means = _moments(outputs)
        scale, offset = (
            v.astype(np.float32).reshape(-1, *(1,) * (len(self.shape) - 1))
            for v in (np.maximum(spreads, np.abs(means - bias) / _UNLIKE), bias)
        )
        forth = Affine(*np.array([1 / scale, -offset / scale], np.float32))
        last = Node(_RESCALED, forth, (dnn.output.name,), self.shape)
        return replace(self, scale=scale, offset=offset), replace(dnn, nodes=(*dnn.nodes, last))

    def holds_values(self, dnn: Scores) -> bool:
        """Whether each of these outputs must hold against its own spread."""
        if self.name == "classification" and self.guessed:
            # Nothing tells a lone logit from a quantity.
            return dnn[0].size == 1 or np.ndim(self.scale) > 0 or _are_unlike(dnn)
        return self.name == "regression" or self.guessed

    def compare(self, dnn: Scores, snn: Scores, labels: NDArray[Any] | None) -> Comparison:
        dnn, snn = self._restored(dnn), self._restored(snn)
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

    def bound_as_logits(self, dnn: Scores, snn: Scores) -> float:
        """The loss bound if the decisions must hold, and the values only as a whole."""
        dnn, snn = self._restored(dnn), self._restored(snn)
        if self.name == "segmentation":
            decisions = pixel_flips(dnn, snn)[1]
        else:
            decisions = compare(dnn, snn, None).loss_bound
        return max(decisions, overall_error_bound(dnn, snn) / 2)

    def _restored(self, outputs: Scores) -> Scores:
        outputs = outputs.reshape(len(outputs), *self.shape)
        if np.ndim(self.scale):
            outputs = outputs.astype(np.float64) * self.scale + self.offset
        return outputs

    def read_out(self, model: Model) -> Model:
        """The model, with the readout that makes this task's decisions."""
        old = model.readout
        assert isinstance(old, Sum)
        # A last reshape moves no neuron, so the population's shape may not be the DNN's.
        neurons = model.network.output_shape
        shape = neurons if self.name == "classification" else self.shape
        unit, zero = (_reshaped(v, neurons, shape) for v in (old.scale, old.offset))
        scale, offset = (_reshaped(v, self.shape, shape) for v in (self.scale, self.offset))
        scale, offset = unit * scale, zero * scale + offset
        if self.name == "classification":
            return replace(model, readout=replace(old, scale=scale, offset=offset))
        kind = Values if self.name == "regression" else PixelClasses
        return replace(model, readout=kind(scale, offset, isinstance(old, Last), shape))


def task_of(asked: str, shape: Shape, dataset: Dataset, exact: bool = False) -> Task:
    """The task that is `asked` for, or for "auto" the one that the output and labels suggest."""
    if asked not in TASKS:
        raise OptionError(f"task must be one of {', '.join(TASKS)}, got {asked!r}")
    if asked == "segmentation" and not _is_image(shape):
        raise OptionError(f"segmentation needs an image as output, but the DNN gives shape {shape}")
    name = _suggested(shape, dataset) if asked == "auto" else asked
    return Task(shape, name, asked == "auto" and dataset.labels is None, exact)


def with_classes_first(asked: str, dnn: Dnn, dataset: Dataset) -> Dnn:
    """Undo a last move of a segmenter's classes to the end, since pixels are decided on axis 0."""
    last = dnn.output
    if dnn.head or not isinstance(last.op, Gather | Reshape) or len(last.shape) < 2:
        return dnn
    source, shape = dnn.shapes[last.inputs[0]], (last.shape[-1], *last.shape[:-1])
    order = last.op.order if isinstance(last.op, Gather) else numbered(last.shape)
    moved = np.array_equal(order.ravel(), np.moveaxis(numbered(source), 0, -1).ravel())
    if not (moved and _is_image(source) and source[0] == shape[0]):
        return dnn
    if task_of(asked, shape, dataset).name != "segmentation":
        return dnn
    return replace(dnn, nodes=(*dnn.nodes[:-1], replace(last, op=Reshape(shape), shape=shape)))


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


def _reshaped(values: Any, old: Shape, new: Shape) -> Any:
    """Values that broadcast to the `old` shape, as such for the `new`."""
    return np.broadcast_to(values, old).reshape(new) if np.ndim(values) and old != new else values


def _is_image(shape: Shape) -> bool:
    return math.prod(shape[1:]) > 1


def _may_be_targets(dataset: Dataset, shape: Shape) -> bool:
    return not dataset.class_names and laid_out(np.asarray(dataset.labels), shape) is not None


def _moments(outputs: Scores) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's spread over the samples, and its mean."""
    means = by_channel(outputs).mean(axis=(0, 2), dtype=np.float64)
    return np.sqrt(own_variances(outputs).mean(axis=0)), means


def _are_unlike(outputs: Scores) -> bool:
    """Whether outputs are plainly quantities of their own, and not one classifier's logits."""
    spreads, means = _moments(outputs)
    apart = np.ptp(means) if len(means) > 1 else abs(means[0])  # a lone logit is set against 0
    widest = max(spreads.max(), apart)
    return len(means) <= _MOST_QUANTITIES and bool(widest > _UNLIKE * spreads.min())
