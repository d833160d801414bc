"""What every encoder provides, and every framer, which makes the images that a DNN takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.events import Size
from snnkit.network import limits
from snnkit.network.record import Record

STEPS = limits.Bounds(1, 1 << 16)


@dataclass(frozen=True, eq=False)
class Stage(Record, ABC):
    """What encoders and framers share: the kind of sample that they take, and how they cut it."""

    @property
    def sensor(self) -> Size | None:
        """The sensor whose recordings this takes, or None if it takes images."""
        return None

    def windows(self, sample: Any) -> Iterable[Any]:
        """Cut a sample into the pieces that each take one run of the network, lazily if many."""
        return (sample,)


@dataclass(frozen=True, eq=False)
class Encoder(Stage):
    """Turns a batch of samples, or of their `windows`, into spikes `[batch, steps, *shape]`."""

    shape: tuple[int, ...]
    steps: int

    sends_graded: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set(
            shape=tuple(limits.COUNT.array("encoder shape", self.shape).ravel().tolist()),
            steps=STEPS.scalar("encoder steps", self.steps),
        )

    @abstractmethod
    def __call__(self, samples: Any) -> NDArray[Any]:
        """Encode a batch."""

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Input like this encoder's, for checks that have no data."""
        return rng.random((count, self.steps, *self.shape), np.float32) < 0.1

    def doubt(self, samples: Any) -> str | None:
        """Say why a batch, though it can be encoded, looks meant for another model."""
        return None

    def check_units(self, samples: Any) -> None:
        """Refuse a fair draw from a data set if the network cannot follow data of its size."""


@dataclass(frozen=True, eq=False)
class Framer(Stage):
    """Turns a batch of `windows` of recordings, or of raw images, into frames for a DNN.

    One that takes recordings overrides `sensor`. `Framed` puts it in front of an image encoder.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of one frame."""

    @abstractmethod
    def __call__(self, pieces: Any) -> NDArray[Any]:
        """Give `[len(pieces), *shape]`."""
