"""The two reasons to doubt a run: input that is unlike the encoder's, and overflow."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from snnkit.encoding import Encoder
from snnkit.engine import Run
from snnkit.errors import SnnkitWarning


def doubting(encoder: Encoder) -> Callable[[Any], NDArray[Any]]:
    """`encoder` for one job, which warns if it has a doubt about the first batch."""
    first = True

    def encode(pieces: Any) -> NDArray[Any]:
        nonlocal first
        spikes = encoder(pieces)
        if first and (doubt := encoder.doubt(pieces)):
            warnings.warn(doubt, SnnkitWarning, stacklevel=3)
        first = False
        return spikes

    return encode


class Overflows:
    """Counts the overflows of one job, and warns of them once."""

    def __init__(self) -> None:
        self._counts, self._warned = Counter[str](), False

    def add(self, run: Run) -> None:
        if run.counts and not self._warned:
            self._counts += Counter({p: int(n.sum()) for p, n in run.counts.overflows.items()})

    def warn(self, when: str = "") -> None:
        """A stream may never end, so it calls this after each run and says `when`."""
        if self._counts and not self._warned:
            self._warned, where = True, ", ".join(map(repr, self._counts))
            message = f"{self._counts.total()} values overflowed the chip's fields, in {where}"
            warnings.warn(f"{message}, {when}" if when else message, SnnkitWarning, stacklevel=3)
