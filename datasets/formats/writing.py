"""Writing a recording, whole or from chunks, in the format that the file's suffix names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from snnkit.datasets.formats.contents import check_span
from snnkit.datasets.formats.registry import WRITERS
from snnkit.errors import DataError, OutputError
from snnkit.events import Events, Recording
from snnkit.files import PathLike, atomic_path


def write_recording(path: PathLike, recording: Recording | Events | Iterable[Recording]) -> None:
    """Write a recording, bare events, or chunks that follow each other.

    If anything fails, such as a time that the format cannot hold, `path` stays as it was.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in WRITERS:
        raise OutputError(f"cannot write {path}: it must end in one of {' '.join(WRITERS)}")
    if isinstance(recording, np.ndarray):
        recording = Recording.of(recording)
    chunks = [recording] if isinstance(recording, Recording) else recording
    with atomic_path(path) as scratch:
        try:
            WRITERS[suffix](scratch, _checked(chunks))
        except OutputError as error:
            raise OutputError(f"cannot write {path}: {error}") from error


def _checked(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """Let through only what will read back."""
    last, start_us = None, 0
    for chunk in chunks:
        if last is None:
            start_us = chunk.start_us
        elif chunk.size != last.size or chunk.start_us < last.stop_us:
            raise DataError("chunks must have one sensor size, and follow each other in time")
        last = Recording.of(chunk.events, chunk.size, chunk.start_us, chunk.stop_us)
        check_span(start_us, last.stop_us)
        yield last
    if last is None:
        raise DataError("there are no chunks to write")
