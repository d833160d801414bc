"""`Coding`: how activations become spikes, and which codings a user's options allow."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from snnkit.encoding import (
    SPIKE_CODES,
    Encoder,
    GradedImage,
)
from snnkit.errors import OptionError

INPUTS: dict[str, type[Encoder]] = {
    "graded": GradedImage,
    **SPIKE_CODES,
}
"""The ways to send the input."""
SIGMA_DELTA = "sigma-delta"
MAX_STEPS = 1024
MAX_DTHIR = 64
_DURATIONS = tuple(1 << power for power in range(9))
"""The steps that are tried. The chip resets at powers of two, so others would save it nothing."""


@dataclass(frozen=True)
class Coding:
    """`kind` is "graded", "rate" or "sigma-delta". `input` is one of `INPUTS`.

    Graded coding takes several steps only to count binary input, and has no `reset` or `dthir`.

    `dthir` is the desired threshold to input ratio: the steps between the spikes of a strongly
    driven neuron. With None it is fitted to each channel.
    """

    kind: str
    steps: int = 1
    reset: str = "soft"
    dthir: float | None = None
    input: str = "graded"

    def __str__(self) -> str:
        steps = f"{self.steps} step{'s' * (self.steps > 1)}"
        if self.input != "graded":
            return f"{self.kind} coding of {self.input} input in {steps}"
        return f"rate coding in {steps}" if self.kind == "rate" else f"{self.kind} coding"


def candidates(
    coding: str, steps: int | None, reset: str, dthir: float | None, input: str = "graded"
) -> list[Coding]:
    """Check the options, and list the codings that they leave open, each kind by its steps.

    Sigma-delta coding is made from graded coding, so that is its one candidate.
    """
    if (input := "poisson" if input == "rate" else input) not in INPUTS:
        raise OptionError(f"input must be one of {', '.join(INPUTS)}, got {input!r}")
    if coding not in ("auto", "rate", "graded", SIGMA_DELTA):
        raise OptionError(f"coding must be auto, rate, graded or sigma-delta, got {coding!r}")
    if reset not in ("soft", "hard"):
        raise OptionError(f"reset must be soft or hard, got {reset!r}")
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
        raise OptionError(f"steps must be a whole number from 1 to {MAX_STEPS}, got {steps!r}")
    if dthir is not None and not 1 / MAX_DTHIR <= dthir <= MAX_DTHIR:
        raise OptionError(f"dthir must be from 1/{MAX_DTHIR} to {MAX_DTHIR}, got {dthir}")
    durations = [int(steps)] if steps else _DURATIONS
    counts = input != "graded"
    needs_rate = (steps not in (None, 1) and not counts) or reset != "soft" or dthir is not None
    graded = [Coding("graded", n, input=input) for n in (durations if counts else [1])]
    if coding == SIGMA_DELTA and counts:
        raise OptionError(f"sigma-delta coding takes graded input, not {input} spikes")
    if coding in ("graded", SIGMA_DELTA):
        if needs_rate:
            one_step = "" if counts else "takes one step, and "
            raise OptionError(f"{coding} coding {one_step}has no reset or dthir")
        return graded
    ratio = None if dthir is None else float(dthir)
    rates = [Coding("rate", n, reset, ratio, input) for n in durations]
    return rates if coding == "rate" or needs_rate else [*graded, *rates]


def check_tolerance(points: float) -> None:
    if not 0 <= points <= 100:
        raise OptionError(f"tolerance must be from 0 to 100 points, got {points}")
