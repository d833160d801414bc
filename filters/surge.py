"""The surge filter, which drops activity that comes from nowhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import inlined, kernel
from snnkit.events import EVENT, Events, Size
from snnkit.filters.base import MAX_COUNT, MAX_PERIOD_US, CausalFilter, PixelMap, State
from snnkit.filters.neighbours import MAX_RADIUS
from snnkit.filters.selection import Keep
from snnkit.specs import keyed

Counts = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Surge(CausalFilter):
    """Keep an event unless the activity around it has outgrown its own past.

    A moving edge leaves a trail, but a flash or an injected patch has none. Of the earlier events
    of its polarity within `radius`, those of the last `rise_us` are new, and the others of the last
    `window_us` are old. It stays if there are `support` old ones, and `ratio` for each new one.
    """

    name = "surge"
    radius: int = keyed("s", 2)
    rise_us: int = 10_000
    window_us: int = keyed("t", 50_000)
    support: int = keyed("k", 1)
    ratio: int = keyed("r", 1)

    def __post_init__(self) -> None:
        self._check(radius=(0, MAX_RADIUS), rise_us=(1, MAX_PERIOD_US))
        self._check(window_us=(self.rise_us, MAX_PERIOD_US))
        self._check(support=(0, MAX_COUNT), ratio=(0, MAX_COUNT))

    def start(self) -> State:
        return _Trail(self)


class _Trail(State):
    """The last window's events, and how many new and old ones each pixel and polarity has."""

    def __init__(self, surge: Surge) -> None:
        self._surge = surge
        self._counts = PixelMap(0, np.int32)
        self._held, self._old = np.empty(0, EVENT), 0

    def _advance(self, events: Events, size: Size, keep: Keep) -> None:
        surge, margin = self._surge, 2 * self._surge.radius
        counts = self._counts.covering((4 * (size[0] + margin), size[1] + margin))
        # As bytes, since NumPy copies a structured array field by field.
        parts = [np.ascontiguousarray(part).view(np.uint8) for part in (self._held, events)]
        known = np.concatenate(parts).view(EVENT)
        settings = surge.radius, surge.rise_us, surge.window_us, surge.support, surge.ratio
        first, new = _judge(known, self._old, counts, keep, *settings)
        self._held, self._old = known[first:], new - first


@kernel
def _judge(
    events: Events,
    new: int,
    counts: Counts,
    keep: Keep,
    radius: int,
    rise_us: int,
    window_us: int,
    support: int,
    ratio: int,
) -> tuple[int, int]:
    """Judge the last `len(keep)` events. Give the first that is still in the window, and new."""
    first, start = 0, len(events) - len(keep)
    for i in range(start, len(events)):
        event = events[i]
        while event["t"] - events[new]["t"] > rise_us:
            _count(counts, events[new], radius, -1, 1)
            new += 1
        while event["t"] - events[first]["t"] > window_us:
            _count(counts, events[first], radius, 0, -1)
            first += 1
        fresh = old = 0
        for y in range(event["y"], event["y"] + 2 * radius + 1):
            for x in range(event["x"], event["x"] + 2 * radius + 1):
                row, column = np.uint64(y), 4 * x + 2 * event["p"]
                fresh += counts[row, np.uint64(column)]
                old += counts[row, np.uint64(column + 1)]
        keep[i - start] = old >= support + ratio * fresh
        _count(counts, event, radius, 1, 0)
    return first, new


@inlined
def _count(counts: Counts, event: np.void, margin: int, fresh: int, old: int) -> None:
    """A pixel has four columns: new and old OFF events, then new and old ON events."""
    row, column = event["y"] + margin, 4 * (event["x"] + margin) + 2 * event["p"]
    counts[row, column] += fresh
    counts[row, column + 1] += old
