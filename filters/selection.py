"""Checking events and keeping some of them, quickly enough not to outweigh a filter's own work."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import kernel
from snnkit.engine.simd import SCAN, lowest_bit, nonzero_bits
from snnkit.events import EVENT, MAX_SIDE, MAX_TIME_US, Events, Recording, Size, as_events
from snnkit.parallel import thread_count, thread_map

Sample = TypeVar("Sample", Recording, Events)
Keep = NDArray[np.bool_]
Judge = Callable[[Events, Size], Keep]
"""Says which events stay, given checked events and a size that holds them all."""

EVENTS_PER_THREAD = 1 << 18
"""With fewer, a thread costs more to start than it saves."""


def select(sample: Sample, judge: Judge) -> Sample:
    """A copy of `sample` with the events that `judge` keeps, in time order and their own dtype."""
    if isinstance(sample, Recording):
        return sample.with_events(select(sample.events, judge))
    events, size, order = checked(sample)
    keep = judge(events, size)
    if order is None:
        return _compacted(events, keep)
    kept: Events = sample.reshape(-1)[order[keep]]
    return kept


def checked(given: Any) -> tuple[Events, Size, NDArray[np.intp] | None]:
    """Events fit for a kernel, their extent, and their places in `given` if they are a copy."""
    if isinstance(given, np.ndarray) and given.dtype == EVENT and given.ndim == 1:
        events = np.ascontiguousarray(given)
        width, height, sound = _surveyed(events)
        if sound:
            return events, (width, height), None
    events = as_events(given)  # which names any fault
    return events, _survey(events)[:2], np.argsort(given["t"].reshape(-1), kind="stable")


def parts(count: int) -> list[slice]:
    """Cut `range(count)` into one part for each thread that it can keep busy."""
    if count < 2 * EVENTS_PER_THREAD:
        return [slice(0, count)]
    threads = min(thread_count(), count // EVENTS_PER_THREAD)
    return [slice(*cut) for cut in pairwise(count * i // threads for i in range(threads + 1))]


def _surveyed(events: Events) -> tuple[int, int, bool]:
    if len(cuts := parts(len(events))) == 1:  # sharing out would take longer than a short sample
        return _survey(events)
    # Each part starts one event early, to check the order across the cut.
    found = thread_map(lambda part: _survey(events[max(part.start - 1, 0) : part.stop]), cuts)
    widths, heights, sound = zip(*found, strict=True)
    return max(widths), max(heights), all(sound)


def _compacted(events: Events, keep: Keep) -> Events:
    if len(cuts := parts(len(events))) == 1:
        kept = np.empty(np.count_nonzero(keep), EVENT)
        _compact(events, keep.view(np.uint8), kept)
        return kept
    starts = [0, *accumulate(int(np.count_nonzero(keep[part])) for part in cuts)]
    kept, flags = np.empty(starts[-1], EVENT), keep.view(np.uint8)
    thread_map(
        lambda i: _compact(events[cuts[i]], flags[cuts[i]], kept[starts[i] : starts[i + 1]]),
        range(len(cuts)),
    )
    return kept


@kernel
def _survey(events: Events) -> tuple[int, int, bool]:
    """The events' width and height, and whether they are in order and within bounds."""
    right = bottom = signs = np.uint16(0)
    before, backwards = -MAX_TIME_US, False
    for event in events:
        right = max(right, np.uint16(event["x"]))
        bottom = max(bottom, np.uint16(event["y"]))
        signs |= np.uint16(event["p"])
        backwards |= event["t"] < before
        before = event["t"]
    sound = max(right, bottom) < MAX_SIDE and signs <= 1 and before <= MAX_TIME_US
    return int(right) + 1, int(bottom) + 1, bool(sound and not backwards)


@kernel
def _compact(events: Events, keep: NDArray[np.uint8], kept: Events) -> None:
    # By runs of bits: a branch on each event would often be mispredicted.
    done, tail = 0, len(keep) - len(keep) % SCAN
    for first in range(0, tail, SCAN):
        bits = nonzero_bits(keep, first)
        while bits:
            kept[np.uint64(done)] = events[np.uint64(first + lowest_bit(bits))]
            done += 1
            bits &= bits - 1
    for i in range(tail, len(keep)):
        if keep[i]:
            kept[done] = events[i]
            done += 1
