"""What every encoder provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.network import limits
from snnkit.network.record import Record

STEPS = limits.Bounds(1, 1 << 16)


@dataclass(frozen=True, eq=False)
class Encoder(Record, ABC):
    """Turns a batch of samples into input spikes `[batch, steps, *shape]`."""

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
