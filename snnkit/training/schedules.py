"""Schedules: the learning rate, as a pure function of how far training is."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, fields

import numpy as np

from snnkit.errors import OptionError


@dataclass(frozen=True)
class Constant:
    """The base of all schedules. It changes nothing."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, most = getattr(self, field.name), field.metadata.get("most", 1)
            if field.type == "int" and value < 1:
                raise OptionError(f"{field.name} must be at least 1, got {value}")
            if field.type == "float" and not 0 <= value <= most:
                raise OptionError(f"{field.name} must be from 0 to {most}, got {value}")

    def factor(self, epoch: float, epochs: int) -> float:
        """What the learning rate is multiplied by, once `epoch` of `epochs` have passed."""
        return 1.0


@dataclass(frozen=True)
class Step(Constant):
    """Multiply by `by` once in `every` epochs."""

    every: int = 20
    by: float = 0.5

    def factor(self, epoch: float, epochs: int) -> float:
        return float(self.by ** (epoch // self.every))


@dataclass(frozen=True)
class OneCycle(Constant):
    """Rise from `low` to 1 for a share `rise` of training, and fall back until 90% of it.

    The last tenth anneals to a tenth of `low`.
    """

    low: float = 0.1
    rise: float = dataclasses.field(default=0.45, metadata={"most": 0.9})

    def factor(self, epoch: float, epochs: int) -> float:
        corners = (0, self.rise, 0.9, 1), (self.low, 1, self.low, self.low / 10)
        return float(np.interp(epoch / epochs, *corners))


@dataclass(frozen=True)
class WarmRestarts(Constant):
    """Fall from 1 to `low` along half a cosine, and start again after `every` epochs.

    Each cycle is `grow` times as long as the one before.
    """

    low: float = 0.1
    every: int = 1
    grow: int = 1

    def factor(self, epoch: float, epochs: int) -> float:
        length = self.every
        while epoch >= length:
            epoch, length = epoch - length, length * self.grow
        return self.low + (1 - self.low) * (1 + math.cos(math.pi * epoch / length)) / 2


SCHEDULES: dict[str, type[Constant]] = {
    "constant": Constant,
    "step": Step,
    "one-cycle": OneCycle,
    "warm-restarts": WarmRestarts,
}
