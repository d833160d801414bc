"""What every readout does, and those that pick one class for a sample."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.errors import OptionError
from snnkit.network.record import Record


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
