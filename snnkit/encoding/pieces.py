"""Cutting a recording, whole or as it streams in, into the pieces that each take one run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import Any

from snnkit.errors import DataError
from snnkit.events import Recording, Size, as_recording


@dataclass(frozen=True, eq=False)
class Piece(Recording):
    """A recording that an encoder has cut to one window, and will not cut again."""


def on_sensor(sample: Any, size: Size) -> Recording:
    """A recording or bare events, which must fit a sensor of `size`."""
    recording = as_recording(sample, size)
    if recording.size[0] > size[0] or recording.size[1] > size[1]:
        raise DataError(
            f"the recording is from a sensor of {recording.size[0]} x {recording.size[1]}, "
            f"but the encoder takes at most {size[0]} x {size[1]}"
        )
    return recording


def by_time(
    chunks: Iterable[Recording],
    window_us: int,
    overlap: int | Fraction = 1,
    offset_us: int = 0,
    pieces: int | None = None,
    slivers: bool = True,
) -> Iterator[Piece]:
    """Give each window as soon as it is whole. `overlap` of them start in each `window_us`.

    There are `pieces` of them or, by default, as many as cover the recording. Without
    `slivers`, a last window that the recording covers less than half of is left out, unless it
    has as many events as all the others.
    """
    source = iter(chunks)
    if (first := next(source, None)) is None:
        return
    held, origin, given = [first], first.start_us + offset_us, 0
    for index in count() if pieces is None else range(pieces):
        start = origin + index * window_us // overlap
        stop = start + window_us
        while _settled_us(held[-1]) < stop and (chunk := next(source, None)) is not None:
            if held[-1].stop_us <= start:
                held.clear()
            held.append(chunk)
        whole = Recording.joined(held)
        piece = Piece(whole.between(start, stop).events, whole.size, start, stop)
        is_sliver = index and 2 * (whole.stop_us - start) < window_us and len(piece) < max(given, 1)
        if is_sliver and not slivers:
            return
        yield piece
        given += len(piece)
        held = [whole.between(min(start, whole.stop_us - 1), whole.stop_us)]
        while pieces is None and held[-1].stop_us <= stop:
            if (chunk := next(source, None)) is None:
                return
            held.append(chunk)


def by_count(
    chunks: Iterable[Recording], events: int, overlap: int = 1, slivers: bool = True
) -> Iterator[Piece]:
    """Give each run of `events` events, then one short run if any events are in none.

    Without `slivers`, that must be the only run, or at least half as long as the others.
    """
    held: list[Recording] = []
    seen = covered = index = 0
    for chunk in chunks:
        held.append(chunk)
        seen += len(chunk)
        while (first := index * events // overlap) + events <= seen:
            whole = Recording.joined(held)
            yield _spanning(whole.with_events(whole.events[:events]))
            index, covered = index + 1, first + events
            held = [whole.with_events(whole.events[index * events // overlap - first :])]
    is_sliver = 2 * sum(map(len, held)) < events
    if held and (not index or (seen > covered and (slivers or not is_sliver))):
        yield _spanning(Recording.joined(held))


def _settled_us(chunk: Recording) -> int:
    """The time before which no more events can come: a chunk may end amid equal times."""
    tied = len(chunk) and chunk.events["t"][-1] == chunk.stop_us - 1
    return chunk.stop_us - bool(tied)


def _spanning(part: Recording) -> Piece:
    times = part.events["t"]
    span = (int(times[0]), int(times[-1]) + 1) if len(times) else (part.start_us, part.stop_us)
    return Piece(part.events, part.size, *span)
