"""Readouts, which turn a network's output spikes into real values and decisions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding import LaneFrames
from snnkit.errors import DataError, OptionError
from snnkit.network.record import Record


@dataclass(frozen=True, eq=False)
class Readout(Record, ABC):
    """The base of all readouts. Unless one says otherwise, it picks a class."""

    metric: ClassVar[str] = "accuracy"
    """What the mean of `score` is called."""

    @abstractmethod
    def values(self, output: NDArray[Any]) -> NDArray[np.float64]:
        """Turn output spikes `[batch, steps, ...]` into real values `[batch, ...]`."""

    def ballots(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """What each window adds to the mean that stands for its sample.

        For a majority vote, give each window's decision as a one-hot row.
        """
        return values

    def classes(self, shape: tuple[int, ...]) -> int | None:
        """Count the classes that an output of this shape tells apart, if decisions are classes."""
        return max(2, math.prod(shape))

    def decide(self, values: NDArray[np.float64]) -> NDArray[Any]:
        """Pick the largest value, the first if tied. A lone output is the logit of class 1."""
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        return np.asarray(flat[:, 0] > 0 if flat.shape[1] == 1 else flat.argmax(axis=1), np.int64)

    def score(self, decisions: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
        """Mark each decision, from 0 to 1."""
        return np.asarray(decisions == labels, np.float64)


@dataclass(frozen=True, eq=False)
class Sum(Readout):
    """Gives `scale * (each output's spikes, summed over the steps) + offset`.

    `scale` and `offset` broadcast to the output's shape, and restore the source DNN's units.
    """

    scale: Any = 1.0
    offset: Any = 0.0

    def __post_init__(self) -> None:
        for field in ("scale", "offset"):
            values = np.array(getattr(self, field), np.float64)
            if not np.isfinite(values).all():
                raise OptionError(f"a readout's {field} must be finite")
            values.flags.writeable = False
            self._set(**{field: values})

    def values(self, output: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(output.sum(axis=1, dtype=np.int64) * self.scale + self.offset)


@dataclass(frozen=True, eq=False)
class Last(Sum):
    """Like `Sum`, but of the last step alone."""

    def values(self, output: NDArray[Any]) -> NDArray[np.float64]:
        return super().values(output[:, -1:])


@dataclass(frozen=True, eq=False)
class Vote(Sum):
    """Each window votes for its largest sum, and values are shares of the vote.

    A tied vote goes to the later class, as CarSNN's goes to "car".
    """

    def ballots(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.eye(self.classes(values.shape[1:]) or 0).take(super().decide(values), axis=0)

    def decide(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return np.asarray(values.shape[1] - 1 - values[:, ::-1].argmax(axis=1), np.int64)


@dataclass(frozen=True, eq=False)
class PixelMask(Sum):
    """Marks the outputs whose value is above `threshold`, and scores by intersection over union.

    `labels` shrinks full-size masks to the output's shape.
    """

    threshold: float = 0.5
    labels: LaneFrames | None = None

    metric = "iou"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(threshold=float(self.threshold))

    def classes(self, shape: tuple[int, ...]) -> None:
        return None

    def decide(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return values > self.threshold

    def score(self, decisions: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
        """An empty mask scores 1 where the label is empty too."""
        masks, axes = self.masks(labels, decisions.shape), _pixels(decisions)
        both, either = (decisions & masks).sum(axes), (decisions | masks).sum(axes)
        return np.where(either > 0, both / np.maximum(either, 1), 1.0)

    def fitted(self, values: NDArray[np.float64], labels: NDArray[Any]) -> PixelMask:
        """With LaneSNN's threshold: the mean, over images, of the one with the best F-measure."""
        masks, axes = self.masks(labels, values.shape), _pixels(values)
        if (shown := masks.any(axes)).any():  # every threshold ties on an image with no lane
            masks, values = masks[shown], values[shown]
        levels = np.linspace(values.min(), values.max(), 100, endpoint=False)
        marked = (values > level for level in levels)
        scores = np.array(
            [(m & masks).sum(axes) / (m.sum(axes) + masks.sum(axes) + 1e-9) for m in marked]
        )
        best = scores == scores.max(axis=0)  # spike counts tie over a range, whose middle is taken
        return replace(self, threshold=np.mean(levels @ best / best.sum(axis=0)))

    def masks(self, labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Labels as masks of `shape`, that of a batch of decisions."""
        if labels.ndim > 2 and labels.shape != shape and self.labels:
            labels = self.labels.masks(labels)
        if labels.shape != shape:
            raise DataError(
                f"the model gives masks of shape {shape[1:]}, "
                f"but the labels have shape {labels.shape[1:]}"
            )
        return labels > 0


def _pixels(batch: NDArray[Any]) -> tuple[int, ...]:
    return tuple(range(1, batch.ndim))


READOUTS: tuple[type[Readout], ...] = (Sum, Last, Vote, PixelMask)
"""The readouts that a model file can hold."""
