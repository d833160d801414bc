"""The readouts of a DNN that is no classifier: real values, and a class for each pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import is_one_hot, is_whole
from snnkit.errors import DataError, OptionError
from snnkit.model.readouts.classes import Sum

_VOID = 255
"""Marks the pixels that have no label in Pascal VOC, Cityscapes and their like."""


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
