"""Readouts, which turn a network's output spikes into real values and decisions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import is_one_hot, is_whole
from snnkit.encoding import LaneFrames
from snnkit.errors import DataError, OptionError
from snnkit.network.record import Record

_VOID = 255
"""Marks the pixels that have no label in Pascal VOC, Cityscapes and their like."""


@dataclass(frozen=True, eq=False)
class Readout(Record, ABC):
    """The base of all readouts. Unless one says otherwise, it picks a class."""

    metric: ClassVar[str] = "accuracy"
    """What the `overall` score is called."""
    parts: ClassVar[str | None] = None
    """What that score is also broken down by, if anything."""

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

    def tally(self, decisions: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
        """What each sample adds to the score of a data set."""
        return self.score(decisions, labels)

    def overall(self, mean: NDArray[np.float64]) -> float:
        """The score of a data set, from the `mean` of its samples' tallies."""
        return float(mean)

    def breakdown(self, mean: NDArray[np.float64]) -> NDArray[np.float64]:
        """The same for each of the `parts`, or NaN for one that has no score."""
        return np.empty(0)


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


@dataclass(frozen=True, eq=False)
class _Classless(Sum):
    """Decides on no class for the whole sample. With `last`, its values are those of `Last`.

    With a `shape`, the output neurons are read in it, in C order, before they are scaled.
    """

    last: bool = False
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(shape=tuple(map(int, self.shape)))

    def values(self, output: NDArray[Any]) -> NDArray[np.float64]:
        if self.shape:
            output = output.reshape(*output.shape[:2], *self._checked(output.shape[2:]))
        return super().values(output[:, -1:] if self.last else output)

    def _checked(self, found: tuple[int, ...]) -> tuple[int, ...]:
        if math.prod(found) != math.prod(self.shape):  # which an empty batch would not show
            raise ValueError(f"an output of shape {found} cannot be read as {self.shape}")
        return self.shape

    def classes(self, shape: tuple[int, ...]) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Values(_Classless):
    """Gives the values themselves, and scores by their root mean square error."""

    metric = "rmse"
    parts = "output"

    def decide(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return values

    def tally(self, decisions: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
        errors = decisions - self.targets(labels, decisions.shape[1:])
        return np.asarray(np.square(by_channel(errors), dtype=np.float64).mean(axis=2))

    def overall(self, mean: NDArray[np.float64]) -> float:
        return math.sqrt(mean.mean())

    def breakdown(self, mean: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.sqrt(mean)

    @staticmethod
    def targets(labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Labels as a batch of outputs of `shape`."""
        if (targets := laid_out(labels, shape)) is None:
            raise DataError(
                f"the model gives values of shape {shape}, "
                f"but the labels have shape {labels.shape[1:]}"
            )
        return targets


@dataclass(frozen=True, eq=False)
class PixelClasses(_Classless):
    """Gives each pixel the class of its largest channel. A lone channel is the logit of class 1.

    A class's IoU is over all the pixels of a data set, and the score is the mean over the classes
    that occur. A lone channel's background is no class.
    """

    metric = "iou"
    parts = "class"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.shape) < 2:
            raise OptionError(f"pixel classes need the shape of an image, got {self.shape}")

    @property
    def channels(self) -> int:
        return self.shape[0]

    def decide(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return np.asarray(values[:, 0] > 0 if self.channels == 1 else values.argmax(1), np.int64)

    def tally(self, decisions: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
        """Each class's intersection and union, as `[samples, 2, classes]`."""
        count = max(self.channels, 2)
        tallies = np.empty((len(decisions), 2, count))
        masks = self.masks(labels, decisions.shape[1:])
        for tally, found, wanted in zip(tallies, decisions, masks, strict=True):
            known = (wanted >= 0) & (wanted < count)
            found, wanted = found[known], wanted[known].astype(np.intp)
            hits = found[found == wanted]
            both, ours, theirs = (np.bincount(v, minlength=count) for v in (hits, found, wanted))
            tally[:] = both, ours + theirs - both
        return tallies[:, :, -self.channels :]

    def overall(self, mean: NDArray[np.float64]) -> float:
        return float(np.nanmean(self.breakdown(mean))) if mean.any() else 1.0

    def breakdown(self, mean: NDArray[np.float64]) -> NDArray[np.float64]:
        both, either = mean
        return np.asarray(both / np.where(either > 0, either, np.nan))

    def masks(self, labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Labels as a batch of class maps of `shape`, in which 255 or less than 0 is no label.

        For a lone channel, whatever is above 0 is class 1.
        """
        if (masks := laid_out(labels, shape)) is None:
            hot = laid_out(labels, (self.channels, *shape))
            if hot is None or not is_one_hot(hot):
                raise DataError(
                    f"the model gives masks of shape {shape}, "
                    f"but the labels have shape {labels.shape[1:]}"
                )
            return np.asarray(hot.argmax(axis=1))
        if not is_whole(masks):
            raise DataError("the model gives a class for each pixel, but the labels are fractions")
        if self.channels == 1:
            return np.asarray(np.sign(masks, dtype=np.float32), np.int8)
        if (stray := masks[(masks >= self.channels) & (masks != _VOID)]).size:
            raise DataError(
                f"the masks have label {stray.max():g}, but the model has {self.channels} classes"
            )
        return masks


def by_channel(batch: NDArray[Any]) -> NDArray[Any]:
    """Outputs as `[samples, channels, pixels]`. Each of a flat row's is a channel of one pixel."""
    return batch.reshape(*batch.shape[:2], -1)


def laid_out(labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """Labels as a batch of `shape`, if they are that but for axes of 1 or for channels last."""
    wanted = [size for size in shape if size != 1]
    for layout in (labels, np.moveaxis(labels, -1, 1)) if labels.ndim > 2 else (labels,):
        if [size for size in layout.shape[1:] if size != 1] == wanted:
            return layout.reshape(len(labels), *shape)
    return None


def _pixels(batch: NDArray[Any]) -> tuple[int, ...]:
    return tuple(range(1, batch.ndim))


READOUTS: tuple[type[Readout], ...] = (Sum, Last, Vote, PixelMask, Values, PixelClasses)
"""The readouts that a model file can hold."""
