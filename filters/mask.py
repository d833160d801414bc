"""The mask filter, which erases every event of a pixel that fires too often in a window."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import kernel
from snnkit.events import MAX_TIME_US, Events, Recording, Size
from snnkit.filters.base import (
    MAX_COUNT,
    NEVER_US,
    Chunks,
    Filter,
    PixelMap,
    check_order,
    opened,
)
from snnkit.filters.selection import Keep, checked, select
from snnkit.specs import keyed

Map = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Mask(Filter):
    """Erase a pixel from each window in which it has more than `threshold` events.

    With no `window_us` the whole sample is one window. With `bin_us`, a pixel's events of one
    polarity in one bin count once. Windows and bins start where the recording does, and for bare
    events at the first.
    """

    name = "mask"
    threshold: int = keyed("t", 50)
    window_us: int | None = None
    bin_us: int | None = None

    def __post_init__(self) -> None:
        self._check(threshold=(1, MAX_COUNT), window_us=(1, MAX_TIME_US), bin_us=(1, MAX_TIME_US))

    def stream(self, chunks: Chunks) -> Iterator[Recording]:
        """Give each window once it has ended.

        Chunks that come from a function are read twice, once to count and once to erase, and
        none is held. Others are held until their window ends.
        """
        ahead, behind = map(self._pieces, _twice(chunks))
        tally, waiting = None, 0
        for piece, origin_us, ends_window in ahead:
            if ends_window and tally is None:
                next(behind)
                yield select(piece, _Tally(self, origin_us).by_window)
                continue
            tally = tally or _Tally(self, origin_us)
            tally.add(*checked(piece.events)[:2])
            waiting += 1
            if ends_window:
                yield from (select(held, tally.judge) for held, *_ in islice(behind, waiting))
                tally, waiting = None, 0
        if tally:
            yield from (select(held, tally.judge) for held, *_ in islice(behind, waiting))

    def _judge(self, events: Events, size: Size, start_us: int | None) -> Keep:
        if start_us is None:
            start_us = int(events["t"][0]) if len(events) else 0
        return _Tally(self, start_us).by_window(events, size)

    def _pieces(self, chunks: Iterator[Recording]) -> Iterator[tuple[Recording, int, bool]]:
        """Cut chunks so that each piece is part of one window, or whole windows. With each come
        the stream's start, and whether the piece ends a window."""
        origin_us, open_us, last_us = None, 0, NEVER_US
        for chunk in chunks:
            if origin_us is None:
                origin_us = open_us = chunk.start_us
            if len(chunk):
                check_order(max(last_us, open_us), int(chunk.events["t"][0]))
                last_us = int(chunk.events["t"][-1])
            start_us = chunk.start_us
            # The last microsecond's window stays open, as the next chunk may hold more of it.
            if self.window_us and (ended := (chunk.stop_us - 1 - open_us) // self.window_us) > 0:
                for windows in sorted({1, ended}):
                    cut_us = max(start_us, open_us + windows * self.window_us)
                    yield chunk.between(start_us, cut_us), origin_us, True
                    start_us = cut_us
                open_us += ended * self.window_us
            yield chunk.between(start_us, chunk.stop_us), origin_us, False


def _twice(chunks: Chunks) -> tuple[Iterator[Recording], Iterator[Recording]]:
    """Two passes over `chunks`, of which the second must not overtake the first."""
    if callable(chunks):
        return opened(chunks), opened(chunks)
    held: deque[Recording] = deque()  # not itertools.tee, which frees its items 57 at a time

    def ahead() -> Iterator[Recording]:
        for chunk in chunks:
            held.append(chunk)
            yield chunk

    return ahead(), iter(held.popleft, None)


class _Tally:
    """Each pixel's count in one window, and the last bin that it counted for OFF and for ON."""

    def __init__(self, mask: Mask, origin_us: int) -> None:
        self._mask, self._origin_us = mask, origin_us
        self._counts, self._bins = PixelMap(0), PixelMap(-1)

    def add(self, events: Events, size: Size) -> None:
        _count(events, *self._state(size))

    def judge(self, events: Events, size: Size) -> Keep:
        keep = np.empty(len(events), np.bool_)
        _compare(events, self._counts.covering(size), self._mask.threshold, keep)
        return keep

    def by_window(self, events: Events, size: Size) -> Keep:
        """Count and judge events that make up whole windows."""
        mask = self._mask
        if mask.window_us is None:
            self.add(events, size)
            return self.judge(events, size)
        keep = np.empty(len(events), np.bool_)
        _by_window(events, *self._state(size), mask.window_us, mask.threshold, keep)
        return keep

    def _state(self, size: Size) -> tuple[Map, Map, int, int]:
        bin_us = self._mask.bin_us or 0
        bins = self._bins.covering((2 * size[0], size[1]) if bin_us else (1, 1))
        return self._counts.covering(size), bins, self._origin_us, bin_us


@kernel
def _count(events: Events, counts: Map, bins: Map, origin_us: int, bin_us: int) -> None:
    for event in events:
        y, x, new = event["y"], event["x"], True
        if bin_us:
            current = (event["t"] - origin_us) // bin_us
            new = bins[y, 2 * x + event["p"]] != current
            bins[y, 2 * x + event["p"]] = current
        counts[y, x] += new


@kernel
def _compare(events: Events, counts: Map, threshold: int, keep: Keep) -> None:
    for i in range(len(events)):
        keep[i] = counts[events[i]["y"], events[i]["x"]] <= threshold


@kernel
def _by_window(
    events: Events,
    counts: Map,
    bins: Map,
    origin_us: int,
    bin_us: int,
    window_us: int,
    threshold: int,
    keep: Keep,
) -> None:
    first = 0
    while first < len(events):
        first_us, stop = events[first]["t"], first + 1
        end_us = first_us - (first_us - origin_us) % window_us + window_us
        while stop < len(events) and events[stop]["t"] < end_us:
            stop += 1
        window = events[first:stop]
        _count(window, counts, bins, origin_us, bin_us)
        _compare(window, counts, threshold, keep[first:stop])
        for event in window:  # and not the whole sensor, which short windows could not afford
            counts[event["y"], event["x"]] = 0
            if bin_us:
                bins[event["y"], 2 * event["x"] + event["p"]] = -1
        first = stop
