"""Random noise on the binned recording, drawn event by event."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from snnkit.attacks.base import MAX_EVENTS, EventAttack
from snnkit.attacks.changes import MAX_DURATION_US, edited
from snnkit.errors import OptionError
from snnkit.events import Recording, make_events

if TYPE_CHECKING:
    from snnkit.attacks.target import Target


@dataclass(frozen=True, eq=False, kw_only=True)
class Noise(EventAttack):
    """Zero-mean noise of `magnitude` on each pixel and polarity, in each step of `step_us`.

    Events are whole, so noise above zero is the number expected to come, and noise below zero is
    the chance that one is lost. Only the means of those two parts matter, so no tensor is drawn.
    """

    asks = False
    positive_part: ClassVar[float]
    """The mean of `max(noise, 0)` at a magnitude of 1."""

    magnitude: float = 0.004
    step_us: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(step_us=(1, MAX_DURATION_US))
        if not 0 <= self.magnitude <= 1:
            raise OptionError(
                f"attack {self.name}: magnitude must be from 0 to 1, got {self.magnitude}"
            )

    def most_added(self, sample: Recording) -> int:
        return round(self._expected(sample))

    def propose(self, target: Target) -> Recording:
        sample, rng = target.sample, target.rng
        width, height = sample.size
        self.check_length(sample)
        count = min(rng.poisson(self._expected(sample)), MAX_EVENTS)
        x, y, p, t = (rng.integers(n, size=count) for n in (width, height, 2, sample.duration_us))
        noise = make_events(x, y, sample.start_us + np.sort(t), p)
        return edited(sample, noise, rng.random(len(sample)) >= self._chance)

    @property
    def _chance(self) -> float:
        return self.magnitude * self.positive_part

    def _expected(self, sample: Recording) -> float:
        width, height = sample.size
        return self._chance * 2 * width * height * sample.duration_us / self.step_us


@dataclass(frozen=True, eq=False, kw_only=True)
class Uniform(Noise):
    """Noise that is uniform from `-magnitude` to `magnitude`."""

    name = "uniform"
    positive_part = 1 / 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Normal(Noise):
    """Normal noise whose standard deviation is `magnitude`."""

    name = "normal"
    positive_part = 1 / math.sqrt(2 * math.pi)
