"""Writing a recording, whole or from chunks, in the format that the file's suffix names."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from snnkit.datasets.formats.contents import Span, check_span
from snnkit.datasets.formats.registry import BARE_WRITERS, WRITERS, Writer
from snnkit.errors import DataError, OutputError, SnnkitWarning
from snnkit.events import Events, Recording, extent
from snnkit.files import PathLike, atomic_path
from snnkit.filters.selection import checked


def write_recording(
    path: PathLike, recording: Recording | Events | Iterable[Recording], *, state_size: bool = True
) -> None:
    """Write a recording, bare events, or chunks that follow each other.

    Turn `state_size` off for a size that is only a guess, as it always is for bare events.
    If anything fails, such as a time that the format cannot hold, `path` stays as it was.
    """
    writer = writer_of(path)
    if isinstance(recording, np.ndarray):
        recording, state_size = Recording.of(recording), False
    chunks = _checked([recording] if isinstance(recording, Recording) else recording)
    losses: list[str] = []
    if writer in BARE_WRITERS:
        chunks = _noting_losses(chunks, state_size, losses)
    with atomic_path(path) as scratch:
        try:
            writer(scratch, chunks, state_size)
        except OutputError as error:
            raise OutputError(f"cannot write {path}: {error}") from error
    if losses:
        message = f"{path} holds only events, so it reads back with {' and '.join(losses)}"
        warnings.warn(
            f"{message}; .h5 and .npy keep both size and span", SnnkitWarning, stacklevel=2
        )


def writer_of(path: PathLike) -> Writer:
    """What writes the format that the suffix of `path` names."""
    if (suffix := Path(path).suffix.lower()) not in WRITERS:
        raise OutputError(f"cannot write {path}: it must end in one of {' '.join(WRITERS)}")
    return WRITERS[suffix]


def _noting_losses(
    chunks: Iterable[Recording], sized: bool, losses: list[str]
) -> Iterator[Recording]:
    """Pass chunks on, then add to `losses` what their events alone do not tell."""
    width = height = 1
    span: Span | None = None
    shown: Span | None = None
    for chunk in chunks:
        yield chunk
        start_us = chunk.start_us if span is None else span[0]
        size, span = chunk.size, (start_us, chunk.stop_us)
        if len(chunk):
            width, height = map(max, (width, height), extent(chunk.events))
            first, last = chunk.events["t"][[0, -1]].tolist()
            shown = (shown[0] if shown else first, last + 1)
    if sized and size != (width, height):
        losses.append(f"a sensor of {width} x {height} (not {size[0]} x {size[1]})")
    shown = shown or (0, 0)
    if span and span != shown:
        losses.append(f"a span of {shown[0]} to {shown[1]} us (not {span[0]} to {span[1]})")


def _checked(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """Let through only what will read back."""
    last, start_us = None, 0
    for chunk in chunks:
        if last is None:
            start_us = chunk.start_us
        elif chunk.size != last.size or chunk.start_us < last.stop_us:
            raise DataError("chunks must have one sensor size, and follow each other in time")
        events, (width, height), _ = checked(chunk.events)
        # Sorted events that fit the sensor need only their ends checked against the span.
        fits = len(events) and width <= chunk.size[0] and height <= chunk.size[1]
        ends = events[[0, -1]] if fits else events
        last = Recording.of(ends, chunk.size, chunk.start_us, chunk.stop_us).with_events(events)
        check_span(start_us, last.stop_us)
        yield last
    if last is None:
        raise DataError("there are no chunks to write")
