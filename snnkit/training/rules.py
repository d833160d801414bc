"""Learning rules: what stands in for the slope of a spike, and how gradients cross a reset."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from snnkit.errors import OptionError


class Surrogate(IntEnum):
    """A bump around the threshold, in `z`: the distance from it, in widths."""

    EXPONENTIAL = 0
    """`exp(-z)`"""
    RECTANGLE = 1
    """1 where `z < 1`"""
    TRIANGLE = 2
    """`max(0, 1 - z)`"""


class Reset(IntEnum):
    """What the backward pass makes of a spike's reset."""

    IGNORED = 0
    """Gradients pass as if there were none."""
    DETACHED = 1
    """It happens, but does not depend on the spike."""
    DIFFERENTIATED = 2


@dataclass(frozen=True)
class Rule:
    """A spike's slope is a bump of area `scale`, over `|v - threshold|` in `width` thresholds."""

    width: float = 1.0
    scale: float = 1.0

    surrogate: ClassVar[Surrogate]
    reset: ClassVar[Reset]

    def __post_init__(self) -> None:
        if not (self.width > 0 and self.scale > 0):
            raise OptionError(f"width and scale must be above 0, got {self.width}, {self.scale}")

    @property
    def height(self) -> float:
        return self.scale / self.width / (1 if self.surrogate == Surrogate.TRIANGLE else 2)


@dataclass(frozen=True)
class Slayer(Rule):
    """SLAYER (Shrestha and Orchard, 2018), as lava-dl has it."""

    surrogate, reset = Surrogate.EXPONENTIAL, Reset.IGNORED


@dataclass(frozen=True)
class STBP(Rule):
    """Spatio-temporal backpropagation (Wu et al., 2018)."""

    surrogate, reset = Surrogate.RECTANGLE, Reset.DIFFERENTIATED


@dataclass(frozen=True)
class Triangle(Rule):
    """A triangular surrogate with a detached reset, which suits short runs."""

    surrogate, reset = Surrogate.TRIANGLE, Reset.DETACHED


@dataclass(frozen=True)
class Averaging(Rule):
    """The slope `scale` at any voltage, so that a spiking pool passes gradients like a mean."""

    width: float = 1e6

    surrogate, reset = Surrogate.RECTANGLE, Reset.DETACHED

    @property
    def height(self) -> float:
        return self.scale


RULES: dict[str, type[Rule]] = {"slayer": Slayer, "stbp": STBP, "triangle": Triangle}
