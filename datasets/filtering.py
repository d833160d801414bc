"""Putting a file of events through filters, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from snnkit.datasets.formats import read_chunks, stated_size, write_recording
from snnkit.events import Recording
from snnkit.files import PathLike, check_writable
from snnkit.filters import Filters, chain, stream


@dataclass(frozen=True)
class Filtered:
    """The filters that ran, as SPECs, and the events that were read, kept and removed."""

    filters: tuple[str, ...]
    events: int
    kept: int
    removed: int


def filter_file(source: PathLike, output: PathLike, filters: Filters, **reading: Any) -> Filtered:
    """Write the events of `source` that pass `filters`. `reading` goes to `read_chunks`.

    `output` cannot be `source`, which may hold more than events.
    """
    steps = chain(filters)
    check_writable(output, source)
    table = {name: reading.get(name) for name in ("time_unit", "columns")}
    size = reading.get("size") or reading.get("default_size") or stated_size(source, **table)
    events = kept = 0

    def read() -> Iterator[Recording]:
        nonlocal events
        count = 0  # a mask filter reads the file more than once
        for chunk in read_chunks(source, **reading):
            count += len(chunk)
            events = max(events, count)
            yield chunk

    def filtered() -> Iterator[Recording]:
        nonlocal kept
        for chunk in stream(steps, read):
            kept += len(chunk)
            yield chunk

    write_recording(output, filtered(), state_size=bool(size))
    return Filtered(tuple(map(str, steps)), events, kept, events - kept)
