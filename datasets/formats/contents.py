"""What every format's reader is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from snnkit.errors import DataError
from snnkit.events import MAX_TIME_US, Events, Size

BLOCK_EVENTS = 1 << 19
"""How many events a reader decodes at a time."""
MAX_DAYS = 30
"""A longer recording has a damaged time in it, or the wrong unit."""

Span = tuple[int, int]


class Source(NamedTuple):
    """An open file at its first byte, and what the user has said about it."""

    path: Path
    file: BinaryIO
    length: int
    time_unit: str | None
    columns: tuple[str, ...] | None
    whole: bool
    """All events will be kept, so blocks that are slices of one array save a copy."""
    rest: Iterator[bytes] | None = None
    """For a pipe, of which `file` is the beginning: the bytes that follow, as they arrive."""


class Contents(NamedTuple):
    """A file's events in the order that it has them, and what it states about them."""

    blocks: Iterator[Events]
    size: Size | None = None
    span: Span | None = None
    from_camera: bool = False
    """The format is written as events arrive, so its times cannot go far backwards."""
    stated_events: int | None = None


def check_count(found: int, stated: int | None) -> None:
    """A file that is cut between two records shows it in no other way."""
    if stated is not None and found < stated:
        raise DataError(f"it is cut short: it holds {found} of the {stated} events in its header")


def check_span(start_us: int, stop_us: int) -> None:
    if not -MAX_TIME_US <= start_us <= stop_us <= MAX_TIME_US:
        raise DataError(f"{start_us} to {stop_us} us is not a span of time")
    if (days := (stop_us - start_us) / 86_400e6) > MAX_DAYS:
        raise DataError(
            f"it lasts {days:.0f} days, and the limit is {MAX_DAYS}: "
            "a time is damaged, or the unit is wrong"
        )
