"""How two recordings differ, and how to add events to one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import kernel
from snnkit.errors import DataError
from snnkit.events import EVENT, MAX_SIDE, Events, Recording

_TIME_BITS = 36
MAX_DURATION_US = 1 << _TIME_BITS
_RECORD = np.dtype((np.void, EVENT.itemsize))
"""An event as plain bytes, since NumPy copies a structured array field by field."""


class Changes(NamedTuple):
    """An event that left a pixel, and one of its polarity that came to it, are one `moved`."""

    added: int = 0
    removed: int = 0
    moved: int = 0

    @property
    def total(self) -> int:
        return self.added + self.removed + self.moved


def edited(recording: Recording, add: Events | None = None, keep: object = None) -> Recording:
    """A copy with only the events that `keep` indexes, and with `add`, which is in time order.

    An added event comes after those of the same time that were there.
    """
    old = recording.events if keep is None else _taken(recording.events, np.asarray(keep))
    new = old[:0] if add is None else add
    events = np.empty(len(old) + len(new), EVENT)
    _merge(np.ascontiguousarray(old), np.ascontiguousarray(new), events)
    return recording.with_events(events)


def changes_between(clean: Recording, attacked: Recording) -> Changes:
    gone, new = _rough_differences(clean, attacked)
    if not len(gone) or not len(new):
        return Changes(len(new), len(gone))
    gone, new, moves = differences(clean, attacked)
    return Changes(len(new) - moves, len(gone) - moves, moves)


def trimmed(clean: Recording, attacked: Recording, budget: int) -> Recording:
    """`clean` with `budget` of the changes that lead to `attacked`, taken evenly from them all."""
    gone, new, moves = differences(clean, attacked)
    total = len(gone) + len(new) - moves
    chosen = evenly(budget, total)
    # The changes are numbered: moves, removals, additions.
    keep = np.ones(len(clean), np.bool_)
    keep[gone[chosen[chosen < len(gone)]]] = False
    brought = np.r_[chosen[chosen < moves], chosen[chosen >= len(gone)] - len(gone) + moves]
    return edited(clean, attacked.events[np.sort(new[brought])], keep)


def evenly(count: int, total: int) -> NDArray[np.intp]:
    """`count` indices that are spread over `range(total)`."""
    return np.arange(count) * total // max(count, 1)


def _taken(events: Events, index: NDArray[Any]) -> Events:
    return np.asarray(np.ascontiguousarray(events).view(_RECORD)[index].view(EVENT))


def differences(
    clean: Recording, attacked: Recording
) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """The indices of the events that only one of the two has, and how many lead both as pairs."""
    ours, theirs = _rough_differences(clean, attacked)
    before, after = _keys(clean, ours), _keys(attacked, theirs)
    gone, new = _unmatched(before, after)
    left, came = _unmatched(before[gone] >> _TIME_BITS, after[new] >> _TIME_BITS)
    gone = np.r_[np.delete(gone, left), gone[left]]
    return ours[gone], theirs[np.r_[np.delete(new, came), new[came]]], len(gone) - len(left)


def _rough_differences(clean: Recording, attacked: Recording) -> tuple[NDArray[np.intp], ...]:
    """The indices that one pass leaves unpaired. Most events pair so, and need not be sorted."""
    lone_a, lone_b = np.ones(len(clean), np.bool_), np.ones(len(attacked), np.bool_)
    _pair(np.ascontiguousarray(clean.events), np.ascontiguousarray(attacked.events), lone_a, lone_b)
    return np.flatnonzero(lone_a), np.flatnonzero(lone_b)


def _keys(recording: Recording, indices: NDArray[np.intp]) -> NDArray[np.int64]:
    """One number for each of these events, in the order of pixel, polarity and time."""
    if recording.duration_us > MAX_DURATION_US:
        raise DataError("a recording to attack may last at most 19 hours")
    events = _taken(recording.events, indices)
    source = (events["y"].astype(np.int64) * MAX_SIDE + events["x"]) * 2 + events["p"]
    return np.asarray(source << _TIME_BITS | events["t"] - recording.start_us)


def _unmatched(a: NDArray[np.int64], b: NDArray[np.int64]) -> tuple[NDArray[np.intp], ...]:
    """The indices that are left of each when equal values cancel one for one, by value."""
    order_a, order_b = np.argsort(a), np.argsort(b)
    lone_a, lone_b = np.ones(len(a), np.bool_), np.ones(len(b), np.bool_)
    _cancel(a[order_a], b[order_b], lone_a, lone_b)
    return order_a[lone_a], order_b[lone_b]


@kernel
def _cancel(
    a: NDArray[np.int64], b: NDArray[np.int64], lone_a: NDArray[np.bool_], lone_b: NDArray[np.bool_]
) -> None:
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            lone_a[i] = lone_b[j] = False
        i, j = i + (a[i] <= b[j]), j + (b[j] <= a[i])


@kernel
def _pair(a: Events, b: Events, lone_a: NDArray[np.bool_], lone_b: NDArray[np.bool_]) -> None:
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i].t == b[j].t and a[i].x == b[j].x and a[i].y == b[j].y and a[i].p == b[j].p:
            lone_a[i] = lone_b[j] = False
            i, j = i + 1, j + 1
        elif a[i].t < b[j].t:
            i += 1
        else:
            j += 1


@kernel
def _merge(first: Events, second: Events, out: Events) -> None:
    i = j = 0
    for k in range(len(out)):
        if j == len(second) or (i < len(first) and first[i].t <= second[j].t):
            out[k] = first[i]
            i += 1
        else:
            out[k] = second[j]
            j += 1
