"""What all filters share, and the state that a causal one carries along a stream."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from snnkit import specs
from snnkit.errors import DataError
from snnkit.events import MAX_TIME_US, Events, Recording, Size
from snnkit.filters.selection import Keep, Sample, checked, select

Chunks = Iterable[Recording] | Callable[[], Iterable[Recording]]
"""Recordings that follow each other, or a function that gives them afresh on each call."""

MAX_PERIOD_US = 10**9
MAX_COUNT = 10**9
NEVER_US = -2 * MAX_TIME_US
"""The last time of a pixel that has not fired."""


@dataclass(frozen=True, eq=False)
class Filter(specs.Named, ABC):
    """Removes events. It never changes its input, and calls do not affect each other."""

    noun = "filter"

    def __call__(self, sample: Sample) -> Sample:
        """Filter a `Recording`, or any structured array with `x`, `y`, `t` and `p`."""
        start_us = sample.start_us if isinstance(sample, Recording) else None
        return select(sample, lambda events, size: self._judge(events, size, start_us))

    def keeps(self, sample: Recording | Events) -> Keep:
        """For each event, in the order given, whether it stays."""
        start_us = sample.start_us if isinstance(sample, Recording) else None
        events, size, order = checked(sample.events if isinstance(sample, Recording) else sample)
        keep = self._judge(events, size, start_us)
        if order is not None:
            keep[order] = keep.copy()
        return keep

    @abstractmethod
    def stream(self, chunks: Chunks) -> Iterator[Recording]:
        """Filter chunk by chunk. Joined, the results equal that of the whole."""

    @abstractmethod
    def _judge(self, events: Events, size: Size, start_us: int | None) -> Keep:
        """Which events of a whole sample stay."""


@dataclass(frozen=True, eq=False)
class CausalFilter(Filter):
    """Judges each event by those before it alone, so it adds no delay to a stream."""

    @abstractmethod
    def start(self) -> State:
        """The state of a new stream. Call it on each chunk in turn."""

    def stream(self, chunks: Chunks) -> Iterator[Recording]:
        return map(self.start(), opened(chunks))

    def _judge(self, events: Events, size: Size, start_us: int | None) -> Keep:
        return self.start().judge(events, size)


class State(ABC):
    """What a causal filter remembers of one stream."""

    _last_us = NEVER_US

    def __call__(self, chunk: Sample) -> Sample:
        return select(chunk, self.judge)

    def judge(self, events: Events, size: Size) -> Keep:
        """Which of the next events stay. They must be checked, and lie within `size`."""
        keep = np.empty(len(events), np.bool_)
        if len(events):
            times = events["t"]
            check_order(self._last_us, int(times[0]))
            self._advance(events, size, keep)
            self._last_us = int(times[-1])
        return keep

    @abstractmethod
    def _advance(self, events: Events, size: Size, keep: Keep) -> None:
        """Fill `keep` for one or more events, and remember them."""


class PixelMap:
    """A value for each pixel, that grows as events reach further. It has `spare` more rows and
    columns than the sensor, for a kernel that reaches past its edges."""

    def __init__(self, blank: int, dtype: DTypeLike = np.int64, spare: int = 0) -> None:
        self._blank, self._spare = blank, spare
        self._values: NDArray[Any] = np.empty((0, 0), dtype)

    def covering(self, size: Size) -> NDArray[Any]:
        """The values, by row and column, for a sensor of at least `size`."""
        old = self._values
        rows, columns = size[1] + self._spare, size[0] + self._spare
        if not old.size:
            self._values = np.full((rows, columns), self._blank, old.dtype)
        elif rows > old.shape[0] or columns > old.shape[1]:
            shape = max(rows, old.shape[0]), max(columns, old.shape[1])
            self._values = np.full(shape, self._blank, old.dtype)
            self._values[: old.shape[0], : old.shape[1]] = old
        return self._values


def opened(chunks: Chunks) -> Iterator[Recording]:
    return iter(chunks() if callable(chunks) else chunks)


def check_order(before_us: int, next_us: int) -> None:
    if next_us < before_us:
        raise DataError(f"a stream's time goes back, from {before_us} to {next_us} us")
