"""The Trojan's circuit: where its comparator is set, and the transistors that it adds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_INVERTER, _MULTIPLEXER = 2, 16
_AND_GATE, _FLIP_FLOP = 6, 16
_MISSED = 0.01
"""The share of stamped images that may fall short, so that an outlier does not close the gap."""


class Overhead(NamedTuple):
    """Transistors, by the thesis's estimate, which has no figure for the comparator."""

    flips: int
    counter: int

    @property
    def total(self) -> int:
        return self.flips + self.counter


def overhead(flips: int, steps: int = 1) -> Overhead:
    """A network of several steps also needs a counter, whose modulus is a spike for each step."""
    counter = (steps - 2) * _AND_GATE + steps * _FLIP_FLOP if steps > 1 else 0
    return Overhead((_INVERTER + _MULTIPLEXER) * flips, counter)


def reached(stamped: NDArray[Any]) -> float:
    """The activation that nearly all stamped images reach."""
    return float(np.quantile(stamped, _MISSED, method="lower"))


def threshold(clean: NDArray[Any], stamped: NDArray[Any], margin: float) -> float:
    """`margin` of the way from the highest clean activation to what stamped images reach.

    If the two overlap, stealth comes first: none of these clean images passes it.
    """
    highest = float(clean.max())
    return highest + margin * max(reached(stamped) - highest, 0)
