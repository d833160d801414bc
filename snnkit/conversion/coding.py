"""`Coding`: how activations become spikes, and which codings a user's options allow."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from snnkit.errors import OptionError

MAX_STEPS = 1024
MAX_DTHIR = 64
_DURATIONS = tuple(1 << power for power in range(9))
"""The steps that are tried. The chip resets at powers of two, so others would save it nothing."""


@dataclass(frozen=True)
class Coding:
    """`kind` is "graded" or "rate". The other fields concern rate coding alone.

    `dthir` is the desired threshold to input ratio: the steps between the spikes of a strongly
    driven neuron. With None it is fitted to each channel.
    """

    kind: str
    steps: int = 1
    reset: str = "soft"
    dthir: float | None = None

    def __str__(self) -> str:
        steps = f"{self.steps} step{'s' * (self.steps > 1)}"
        return "graded coding" if self.kind == "graded" else f"rate coding in {steps}"


def candidates(coding: str, steps: int | None, reset: str, dthir: float | None) -> list[Coding]:
    """Check the options, and list the codings that they leave open, in order of steps."""
    if coding not in ("auto", "rate", "graded"):
        raise OptionError(f"coding must be auto, rate or graded, got {coding!r}")
    if reset not in ("soft", "hard"):
        raise OptionError(f"reset must be soft or hard, got {reset!r}")
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
        raise OptionError(f"steps must be a whole number from 1 to {MAX_STEPS}, got {steps!r}")
    if dthir is not None and not 1 / MAX_DTHIR <= dthir <= MAX_DTHIR:
        raise OptionError(f"dthir must be from 1/{MAX_DTHIR} to {MAX_DTHIR}, got {dthir}")
    needs_rate = steps not in (None, 1) or reset != "soft" or dthir is not None
    if coding == "graded":
        if needs_rate:
            raise OptionError("graded coding takes one step, and has no reset or dthir")
        return [Coding("graded")]
    ratio = None if dthir is None else float(dthir)
    rates = [Coding("rate", int(n), reset, ratio) for n in ([steps] if steps else _DURATIONS)]
    return rates if coding == "rate" or needs_rate else [Coding("graded"), *rates]
