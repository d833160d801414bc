"""The readout that marks pixels by their spike rate, as LaneSNN does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding import LaneFrames
from snnkit.errors import DataError
from snnkit.model.readouts.classes import Sum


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
