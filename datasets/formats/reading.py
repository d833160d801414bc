"""Reading a file of events in any format, whole or in chunks, and checking what it holds."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from stat import S_ISREG
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from snnkit.datasets.formats import pipes
from snnkit.datasets.formats.columns import column_names
from snnkit.datasets.formats.contents import (
    BLOCK_EVENTS,
    Contents,
    Source,
    Span,
    check_count,
    check_span,
)
from snnkit.datasets.formats.registry import TABLE_READERS, Reader, reader_of
from snnkit.datasets.rows import reading
from snnkit.engine.jit import kernel
from snnkit.errors import DataError, OptionError
from snnkit.events import EVENT, MAX_TIME_US, TIME_UNITS_US, Events, Recording, Size, check_size
from snnkit.files import PathLike

MAX_STEP_BACK_US = 1_000_000
"""A camera's events come slightly out of order. Beyond this, its clock was reset."""
HELD_EVENTS = 1 << 17
"""Chunks stay this many events behind the file, so that late ones can be put in order."""
MAX_SIMULTANEOUS = 1 << 22
LIVE_LAG_US = 5000
"""The same for a pipe, where waiting delays a decision."""

Columns = str | Sequence[str] | None


def read_recording(
    path: PathLike,
    *,
    size: Size | None = None,
    default_size: Size | None = None,
    time_unit: str | None = None,
    columns: Columns = None,
) -> Recording:
    """Read a whole file of events.

    The sensor's size is the first there is of: `size`, what the file states, `default_size`, and
    the smallest that holds the events. `time_unit` and `columns` are for tables that lack them.
    """
    with _opened(path, time_unit, columns, whole=True) as contents:
        survey = _Survey(contents, size, default_size)
        events = survey.in_order(list(survey))
        return Recording(events, survey.size, *survey.span)


def read_events(path: PathLike, **options: Any) -> Events:
    """The events alone of `read_recording`, which has the options."""
    return read_recording(path, **options).events


def stated_size(
    path: PathLike, *, time_unit: str | None = None, columns: Columns = None
) -> Size | None:
    """The sensor's size, if the file's header states it or names the camera."""
    with _opened(path, time_unit, columns) as contents:
        return contents.size


def read_chunks(
    path: PathLike,
    *,
    size: Size | None = None,
    default_size: Size | None = None,
    time_unit: str | None = None,
    columns: Columns = None,
    chunk_events: int = BLOCK_EVENTS,
) -> Iterator[Recording]:
    """Read one or more chunks of about `chunk_events`, that join to what `read_recording` gives.

    All have one size, so a file that leaves it to its events is read twice. Each starts where
    the last stopped, and so events of one time are never parted.
    """
    if chunk_events < 1:
        raise OptionError(f"chunk_events must be 1 or more, got {chunk_events}")
    check_tables([path], time_unit, columns, path)
    with _opened(path, time_unit, columns) as contents:
        if not (size or contents.size or default_size):
            for _ in (survey := _Survey(contents)):
                pass
            size = survey.size
    with _opened(path, time_unit, columns) as contents:
        yield from _chunks(_Survey(contents, size, default_size), chunk_events)


def read_stream(
    pipe: BufferedIOBase,
    *,
    size: Size | None = None,
    default_size: Size,
    time_unit: str | None = None,
    columns: Columns = None,
) -> Iterator[Recording]:
    """Read text, DAT, EVT2 or EVT3 as it arrives, in chunks that stay `LIVE_LAG_US` behind it."""
    with reading(pipes.NAME):
        contents = pipes.read(pipe, time_unit, column_names(columns))
        survey = _Survey(contents, size, default_size)
        events, start_us = np.empty(0, EVENT), None
        for block in survey:
            events = survey.in_order([events, block])
            first_us, settled_us = int(events["t"][0]), int(events["t"][-1]) - LIVE_LAG_US
            if start_us is not None and first_us < start_us:
                raise DataError(f"its event at {first_us} us comes over {LIVE_LAG_US} us late")
            if settled_us > first_us:
                start_us = survey.span[0] if start_us is None else start_us
                cut = bisect_left(events["t"], settled_us)
                yield Recording(events[:cut], survey.size, start_us, settled_us)
                events, start_us = events[cut:], settled_us
            elif len(events) > MAX_SIMULTANEOUS:
                raise DataError(f"over {MAX_SIMULTANEOUS} of its events have nearly one time")
        start_us = survey.span[0] if start_us is None else start_us
        yield Recording(events, survey.size, start_us, survey.span[1])


def check_tables(
    files: Iterable[PathLike], time_unit: str | None, columns: Columns, name: PathLike
) -> None:
    """Refuse a unit or columns for the data called `name`, unless one of `files` can use them."""
    if not (time_unit or columns):
        return
    for path in map(Path, files):
        with _recognised(path) as (_, reader):
            if reader in TABLE_READERS:
                return
    option = "--time-unit" if time_unit else "--columns"
    raise DataError(f"{option} is for text, NumPy and HDF5 tables of events, and {name} has none")


def _chunks(survey: _Survey, chunk_events: int) -> Iterator[Recording]:
    waiting: list[Events] = []
    count, start_us = 0, None
    blocks = iter(survey)
    while True:
        if (block := next(blocks, None)) is not None:
            waiting.append(block)
            if (count := count + len(block)) < chunk_events + HELD_EVENTS:
                continue
        events = survey.in_order(waiting)
        if start_us is None:
            start_us = survey.span[0]
        elif len(events) and events["t"][0] < start_us:
            raise DataError(
                f"its event at {events['t'][0]} us is too far out of order to be read in chunks"
            )
        held = 0 if block is None else HELD_EVENTS
        while len(events) > chunk_events + held:
            times = events["t"]
            cut = bisect_left(times, times[chunk_events]) or bisect_right(times, times[0])
            if cut >= len(events) - held:
                break
            yield Recording(events[:cut], survey.size, start_us, int(times[cut]))
            events, start_us = events[cut:], int(times[cut])
        if block is None:
            yield Recording(events, survey.size, start_us, survey.span[1])
            return
        if len(events) > chunk_events + HELD_EVENTS + MAX_SIMULTANEOUS:
            raise DataError(f"over {MAX_SIMULTANEOUS} of its events have one time")
        waiting, count = [events], len(events)


@contextmanager
def _opened(
    path: PathLike, time_unit: str | None, columns: Columns, whole: bool = False
) -> Iterator[Contents]:
    """A packed format passes over the options, as a folder may mix formats."""
    if time_unit is not None and time_unit not in TIME_UNITS_US:
        raise OptionError(f"the time unit must be s, ms, us or ns, got {time_unit!r}")
    path, names = Path(path), column_names(columns)
    with _recognised(path) as (file, reader):
        yield reader(Source(path, file, os.fstat(file.fileno()).st_size, time_unit, names, whole))


@contextmanager
def _recognised(path: Path) -> Iterator[tuple[BinaryIO, Reader]]:
    """The file at its first byte, and the reader of its format."""
    with reading(path):
        if not S_ISREG(path.stat().st_mode):
            raise DataError("it is not a regular file")
        with path.open("rb") as file:
            reader = reader_of(file.read(256), path.suffix.lower())
            file.seek(0)
            yield file, reader


class _Seen(NamedTuple):
    """The extremes of some events."""

    x: int = 0
    y: int = 0
    first: int = MAX_TIME_US
    last: int = -MAX_TIME_US
    step_back: int = 0

    def then(self, later: _Seen) -> _Seen:
        return _Seen(
            max(self.x, later.x),
            max(self.y, later.y),
            min(self.first, later.first),
            max(self.last, later.last),
            max(self.step_back, later.step_back, self.last - later.first),
        )


class _Survey:
    """Passes a file's blocks on, checking them, and keeps the size and span that they show."""

    def __init__(
        self, contents: Contents, size: Size | None = None, default_size: Size | None = None
    ) -> None:
        self._assumed = not (size or contents.size)
        size = size or contents.size or default_size
        self._contents, self._size = contents, size and check_size(size)
        self._seen = _Seen()
        if contents.span:
            check_span(*contents.span)

    def __iter__(self) -> Iterator[Events]:
        count = simultaneous = 0
        for block in self._contents.blocks:
            count += len(block)
            if len(block):
                seen = _Seen(*_extremes(block))
                # The zeros that end a broken download are valid records, and may be gigabytes.
                at_once = seen.first == seen.last and seen.last <= self._seen.last
                simultaneous = simultaneous + len(block) if at_once else 0
                if simultaneous > MAX_SIMULTANEOUS:
                    raise DataError(f"over {MAX_SIMULTANEOUS} of its events have one time")
                self._seen = self._seen.then(seen)
                self._check()
                yield block
        check_count(count, self._contents.stated_events)

    @property
    def size(self) -> Size:
        return self._size or (self._seen.x + 1, self._seen.y + 1)

    @property
    def span(self) -> Span:
        first, last = self._seen.first, self._seen.last
        return self._contents.span or ((first, last + 1) if first <= last else (0, 0))

    def in_order(self, blocks: list[Events]) -> Events:
        events = _joined(blocks)
        if not self._seen.step_back:
            return events
        return events.take(np.argsort(events["t"], kind="stable"))

    def _check(self) -> None:
        x, y, first, last, step_back = self._seen
        width, height = check_size(self.size)
        if x >= width or y >= height:
            fault = f"events reach x = {x}, y = {y}, outside a sensor of {width} x {height}"
            if self._assumed:
                fault += (
                    ", the model's; to run a larger camera's recording, "
                    "give deploy that camera's --size and a --fit"
                )
            raise DataError(fault)
        if self._contents.from_camera and step_back > MAX_STEP_BACK_US:
            raise DataError(f"its times step back by {step_back} us: a clock reset, or damage")
        start_us, stop_us = self.span
        if first < start_us or last >= stop_us:
            raise DataError(f"it has events outside its stated span, {start_us} to {stop_us} us")
        check_span(start_us, stop_us)


def _joined(blocks: list[Events]) -> Events:
    """Join blocks, with no copy if they lie side by side at the start of one array."""
    if len(blocks) <= 1:
        return blocks[0] if blocks else np.empty(0, EVENT)
    if (base := blocks[0].base) is not None and all(block.base is base for block in blocks):
        length = sum(block.nbytes for block in blocks)
        if blocks[-1].ctypes.data + blocks[-1].nbytes == base.ctypes.data + length:
            return base.view(np.uint8)[:length].view(EVENT)
    return Recording.joined(Recording(block, (1, 1), 0, 0) for block in blocks).events


@kernel
def _extremes(events: Events) -> tuple[int, int, int, int, int]:
    x, y, last = events[0].x, events[0].y, events[0].t
    first, step_back = last, 0
    for index in range(len(events)):
        event = events[index]
        x, y = max(x, event.x), max(y, event.y)
        if event.t >= last:
            last = event.t
        else:
            first, step_back = min(first, event.t), max(step_back, last - event.t)
    return x, y, first, last, step_back
