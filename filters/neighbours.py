"""Filters that keep an event if pixels near it have just fired: background activity and STCF."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import inlined, kernel
from snnkit.events import Events, Size
from snnkit.filters.base import MAX_PERIOD_US, CausalFilter, PixelMap, State
from snnkit.filters.selection import Keep, parts
from snnkit.filters.simd import OVERREAD, count_around
from snnkit.parallel import thread_map
from snnkit.specs import keyed

MAX_RADIUS = 15
_LONG_AGO = -(2**31)
_LATEST = 2**31 - 1


@dataclass(frozen=True, eq=False)
class BackgroundActivity(CausalFilter):
    """Keep an event if another pixel within `radius` fired at most `window_us` before it."""

    name = "baf"
    radius: int = keyed("s", 1)
    window_us: int = keyed("t", 5_000)

    def __post_init__(self) -> None:
        self._check(radius=(1, MAX_RADIUS), window_us=(0, MAX_PERIOD_US))

    def start(self) -> State:
        return _Neighbourhood(self.radius, self.window_us, 1)


@dataclass(frozen=True, eq=False)
class SpatioTemporalCorrelation(CausalFilter):
    """Keep an event if `neighbours` other pixels within `radius` fired in the last `window_us`."""

    name = "stcf"
    neighbours: int = keyed("k", 4)
    window_us: int = keyed("t", 20_000)
    radius: int = keyed("s", 1)

    def __post_init__(self) -> None:
        self._check(radius=(1, MAX_RADIUS), window_us=(0, MAX_PERIOD_US))
        self._check(neighbours=(1, (2 * self.radius + 1) ** 2 - 1))

    def start(self) -> State:
        return _Neighbourhood(self.radius, self.window_us, self.neighbours)


class _Neighbourhood(State):
    """A time for each pixel, in 32 bits from a moving origin, so that the map stays in cache."""

    def __init__(self, radius: int, window_us: int, needed: int) -> None:
        self._settings = radius, window_us, needed
        self._times = PixelMap(_LONG_AGO, np.int32, spare=2 * radius + OVERREAD)
        self._origin_us: int | None = None

    def _advance(self, events: Events, size: Size, keep: Keep) -> None:
        cuts = parts(len(events))
        if len(cuts) == 1:
            return self._run(events, size, keep)
        # Only the last window matters to an event, so a thread can join the stream anywhere
        # by first replaying that much.
        times, window_us = events["t"], self._settings[1]
        replays = [bisect_left(times, times[part.start] - window_us) for part in cuts]
        if replays[1] <= cuts[0].stop // 2:
            return self._run(events, size, keep)
        states = [self, *(_Neighbourhood(*self._settings) for _ in cuts[1:])]

        def run(i: int) -> None:
            replay = events[replays[i] : cuts[i].start]
            states[i]._run(replay, size, np.empty(len(replay), np.bool_))
            states[i]._run(events[cuts[i]], size, keep[cuts[i]])

        thread_map(run, range(len(cuts)))
        self._times, self._origin_us = states[-1]._times, states[-1]._origin_us
        return None

    def _run(self, events: Events, size: Size, keep: Keep) -> None:
        radius, window_us, needed = self._settings
        run = _spread_to_eight if radius == needed == 1 else _counter_for(radius)
        image = self._times.covering(size)
        times, width = image.ravel(), image.shape[1]
        while len(events):
            clock, count = events["t"], len(events)
            if self._origin_us is None:
                self._origin_us = int(clock[0])
            if clock[-1] > self._origin_us + _LATEST:
                _move_origin(times, int(clock[0]) - self._origin_us)
                self._origin_us = int(clock[0])
                count = bisect_right(clock, self._origin_us + _LATEST)
            run(events[:count], times, width, self._origin_us, window_us, needed, keep)
            events, keep = events[count:], keep[count:]


@kernel
def _spread_to_eight(
    events: Events,
    times: NDArray[np.int32],
    width: int,
    origin_us: int,
    window_us: int,
    _needed: int,
    keep: Keep,
) -> None:
    """The commonest setting. Writing to the neighbours is quicker than reading them."""
    one, two, row = np.uint64(1), np.uint64(2), np.uint64(width)
    for i in range(len(events)):
        event = events[i]
        now = np.int32(event["t"] - origin_us)
        above = np.uint64(event["y"]) * row + np.uint64(event["x"])
        level, below = above + row, above + row + row
        keep[i] = times[level + one] >= now - window_us
        times[above] = times[above + one] = times[above + two] = now
        times[level] = times[level + two] = now
        times[below] = times[below + one] = times[below + two] = now


@cache
def _counter_for(radius: int) -> Callable[..., None]:
    """A kernel for each radius, so that its square is read with no loop."""

    def correlate(
        events: Events,
        times: NDArray[np.int32],
        width: int,
        origin_us: int,
        window_us: int,
        needed: int,
        keep: Keep,
    ) -> None:
        # Working pixels out three events early lets the reads start sooner on a large sensor.
        last = len(events) - 1
        first = _pixel(events[0], width, radius)
        second = _pixel(events[min(1, last)], width, radius)
        third = _pixel(events[min(2, last)], width, radius)
        for i in range(len(events)):
            pixel, first, second = first, second, third
            third = _pixel(events[np.uint64(min(i + 3, last))], width, radius)
            now = events[i]["t"] - origin_us
            keep[i] = count_around(times, pixel, width, radius, now - window_us) >= needed
            times[pixel] = now

    correlate.__qualname__ = f"correlate_{radius}"  # which names its file in the cache
    return kernel(correlate)


@inlined
def _pixel(event: np.void, width: int, margin: int) -> np.uint64:
    return np.uint64((event["y"] + margin) * width + event["x"] + margin)


@kernel
def _move_origin(times: NDArray[np.int32], by_us: int) -> None:
    for i in range(len(times)):
        times[i] = max(times[i] - by_us, _LONG_AGO)
