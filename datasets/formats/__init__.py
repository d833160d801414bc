"""Files of events: reading them, whole or in chunks, and writing them."""

from snnkit.datasets.formats.reading import (
    read_chunks,
    read_events,
    read_recording,
    read_stream,
    stated_size,
)
from snnkit.datasets.formats.registry import SUFFIXES
from snnkit.datasets.formats.writing import write_recording

__all__ = [
    "SUFFIXES",
    "read_chunks",
    "read_events",
    "read_recording",
    "read_stream",
    "stated_size",
    "write_recording",
]
