"""How two recordings differ, and how to add events to one."""

from __future__ import annotations

from typing import NamedTuple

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
    events = np.ascontiguousarray(recording.events).view(_RECORD)
    events = (events.copy() if keep is None else events[np.asarray(keep)]).view(EVENT)
    if add is not None and len(add):
        old, events = events, np.empty(len(events) + len(add), EVENT)
        _merge(old, np.ascontiguousarray(add), events)
    return recording.with_events(events)


def changes_between(clean: Recording, attacked: Recording) -> Changes:
    gone, new, moves = _differences(clean, attacked)
    return Changes(len(new) - moves, len(gone) - moves, moves)


def trimmed(clean: Recording, attacked: Recording, budget: int) -> Recording:
    """`clean` with `budget` of the changes that lead to `attacked`, taken evenly from them all."""
    gone, new, moves = _differences(clean, attacked)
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


def _differences(
    clean: Recording, attacked: Recording
) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """The indices of the events that only one of the two has, and how many lead both as pairs."""
    before, after = _keys(clean), _keys(attacked)
    gone, new = _unmatched(before, after)
    left, came = _unmatched(before[gone] >> _TIME_BITS, after[new] >> _TIME_BITS)
    gone = np.r_[np.delete(gone, left), gone[left]]
    return gone, np.r_[np.delete(new, came), new[came]], len(gone) - len(left)


def _keys(recording: Recording) -> NDArray[np.int64]:
    """One number for each event, in the order of pixel, polarity and time."""
    if recording.duration_us > MAX_DURATION_US:
        raise DataError("a recording to attack may last at most 19 hours")
    events = recording.events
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
def _merge(first: Events, second: Events, out: Events) -> None:
    i = j = 0
    for k in range(len(out)):
        if j == len(second) or (i < len(first) and first[i].t <= second[j].t):
            out[k] = first[i]
            i += 1
        else:
            out[k] = second[j]
            j += 1
