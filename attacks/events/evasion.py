"""What it takes to get an added event through a chain of filters."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.changes import edited
from snnkit.attacks.events.cells import Indices, in_order, ranks
from snnkit.engine.jit import inlined, kernel
from snnkit.events import EVENT, Events, Recording
from snnkit.filters import BackgroundActivity, Filter, SpatioTemporalCorrelation
from snnkit.filters.base import NEVER_US

Map = NDArray[np.int64]
_MOST_AT_A_PIXEL = 12
"""The most events that `admitted` tries at one pixel, as each takes a run of the filters."""


class Evasion:
    """The filters in front of a model, and what each of them gets of `recording`."""

    def __init__(self, filters: Sequence[Filter], recording: Recording) -> None:
        self._recording = recording
        inputs = accumulate(filters[:-1], lambda seen, step: step(seen), initial=recording)
        stages = list(zip(filters, inputs, strict=False))
        self._by_pixel = [(step, seen) for step, seen in stages if not _needs(step)]
        self._by_neighbours = [(needs, seen) for step, seen in stages if (needs := _needs(step))]

    def lacking(self, events: Events) -> Indices:
        """For each event, if it alone were added: how many neighbours would have to fire too."""
        lacking = np.zeros(len(events), np.intp)
        if self._by_neighbours:
            order = np.argsort(events["t"], kind="stable")
            for needs, seen in self._by_neighbours:
                found = np.empty(len(events), np.intp)
                _count_lacking(seen.events, events[order], *needs, self._never(), found)
                lacking[order] = np.maximum(lacking[order], found)
        return lacking

    def admitted(self, events: Events) -> NDArray[np.bool_]:
        """Which events the filters of single pixels let through, on top of those before them.

        One that gets through at the cost of another does not count. Pixels do not affect each
        other here, so one run of a filter tries an event at every pixel.
        """
        admitted = np.ones(len(events), np.bool_)
        if not self._by_pixel:
            return admitted
        pixels = self._pixels(events)
        turns = ranks(pixels)
        admitted &= turns < _MOST_AT_A_PIXEL
        for step, seen in self._by_pixel:
            passed = self._counts(step(seen))
            for turn in range(turns[admitted].max(initial=-1) + 1):
                tried = np.flatnonzero(admitted & (turns == turn))
                trial = edited(seen, in_order(events[admitted & (turns <= turn)]))
                admitted[tried] = (self._counts(step(trial)) > passed)[pixels[tried]]
                passed[pixels[tried]] += admitted[tried]
        return admitted

    def escorted(self, events: Events) -> Events:
        """`events` in time order, with the neighbours that must fire for them to get through."""
        events = in_order(events)
        # Backwards, since a filter's escorts have to pass the filters before it.
        for needs, seen in reversed(self._by_neighbours):
            escorts = np.empty(len(events) * needs[2], EVENT)
            load = self._counts(self._recording).reshape(self._recording.size[::-1])
            count = _escort(seen.events, events, *needs, self._never(), load, escorts)
            events = in_order(np.concatenate([escorts[:count], events]))
        return events

    def _never(self) -> Map:
        return np.full(self._recording.size[::-1], NEVER_US, np.int64)

    def _pixels(self, events: Events) -> Indices:
        return np.asarray(events["y"].astype(np.intp) * self._recording.size[0] + events["x"])

    def _counts(self, seen: Recording) -> Map:
        return np.bincount(self._pixels(seen.events), minlength=seen.size[0] * seen.size[1])


def _needs(step: Filter) -> tuple[int, int, int] | None:
    """The radius, the window and the number of the neighbours that a filter asks for."""
    if isinstance(step, SpatioTemporalCorrelation):
        return step.radius, step.window_us, step.neighbours
    return (step.radius, step.window_us, 1) if isinstance(step, BackgroundActivity) else None


@kernel
def _count_lacking(
    seen: Events, new: Events, radius: int, window_us: int, needed: int, last: Map, out: Indices
) -> None:
    done = 0
    for i in range(len(new)):
        done = _catch_up(seen, done, new[i]["t"], last)
        out[i] = max(needed - _fired(new[i], radius, window_us, last), 0)


@kernel
def _escort(
    seen: Events,
    new: Events,
    radius: int,
    window_us: int,
    needed: int,
    last: Map,
    load: Map,
    escorts: Events,
) -> int:
    """Escorts go to the neighbours with the least `load`, the last that a rate limit would stop."""
    done = count = 0
    for i in range(len(new)):
        x, y, now = new[i]["x"], new[i]["y"], new[i]["t"]
        done = _catch_up(seen, done, now, last)
        for _ in range(needed - _fired(new[i], radius, window_us, last)):
            best_x = best_y = -1
            for row in range(max(y - radius, 0), min(y + radius + 1, last.shape[0])):
                for column in range(max(x - radius, 0), min(x + radius + 1, last.shape[1])):
                    is_free = last[row, column] < now - window_us and (row != y or column != x)
                    if is_free and (best_x < 0 or load[row, column] < load[best_y, best_x]):
                        best_x, best_y = column, row
            if best_x >= 0:
                escorts[count] = new[i]
                escorts[count]["x"], escorts[count]["y"] = best_x, best_y
                last[best_y, best_x] = now
                load[best_y, best_x] += 1
                count += 1
        last[y, x] = now
        load[y, x] += 1
    return count


@inlined
def _catch_up(seen: Events, done: int, now: int, last: Map) -> int:
    while done < len(seen) and seen[done]["t"] <= now:
        last[seen[done]["y"], seen[done]["x"]] = seen[done]["t"]
        done += 1
    return done


@inlined
def _fired(event: np.void, radius: int, window_us: int, last: Map) -> int:
    x, y, since = event["x"], event["y"], event["t"] - window_us
    fired = -int(last[y, x] >= since)
    for row in range(max(y - radius, 0), min(y + radius + 1, last.shape[0])):
        for column in range(max(x - radius, 0), min(x + radius + 1, last.shape[1])):
            fired += last[row, column] >= since
    return fired
