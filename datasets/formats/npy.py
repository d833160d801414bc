"""NumPy's `.npy`: a structured array, or one row of numbers for each event."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from snnkit.datasets.formats import binary, columns
from snnkit.datasets.formats.contents import BLOCK_EVENTS, Contents, Source, Span
from snnkit.datasets.rows import Opened
from snnkit.errors import DataError
from snnkit.events import EVENT, Recording, Size, check_size

MAX_COLUMNS = 16
_HEADER_BYTES = 192
_SENSOR = np.dtype([(name, "<i8") for name in ("width", "height", "start_us", "stop_us")])
"""A second array after the events, which `numpy.load` passes over. A size of 0 is unknown."""


def past_header(stream: IO[bytes], length: int) -> Opened:
    """Read the header of an `.npy` of `length` bytes."""
    old = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    try:
        shape, fortran_order, dtype = read_header(stream)
    except TypeError as error:  # NumPy lets this through from a damaged header
        raise DataError(f"its header is damaged ({error})") from None
    return Opened(stream, shape, dtype, length, fortran_order)


def read(source: Source) -> Contents:
    _, shape, dtype, _, by_column = past_header(source.file, source.length)
    start = source.file.tell()
    if dtype.hasobject or not dtype.itemsize:
        raise DataError(f"it holds {dtype.name}, not numbers")
    end = start + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or end > source.length:
        raise DataError(
            f"it is cut short at byte {source.length}: its header claims shape {shape} of "
            f"{dtype.itemsize} bytes each"
        )
    if dtype.names and len(shape) == 1:
        names = dtype.names
        unit = columns.usual_unit(names, (dtype[name] for name in names))
    elif not dtype.names and len(shape) == 2 and 3 <= shape[1] <= MAX_COLUMNS:
        names, unit = ("",) * shape[1], None
    else:
        raise DataError(f"an array of shape {shape} is not one row for each event")
    places, unit = columns.layout_of(source, names, usual_unit=unit)

    def items(first: int, count: int) -> NDArray[Any]:
        source.file.seek(start + first * dtype.itemsize)
        return np.frombuffer(source.file.read(count * dtype.itemsize), dtype, count)

    def blocks() -> Iterator[columns.Block]:
        for first in range(0, shape[0], BLOCK_EVENTS):
            count = min(BLOCK_EVENTS, shape[0] - first)
            if dtype.names:
                rows = items(first, count)
                yield {role: rows[names[place]] for role, place in places.items()}
            elif by_column:
                yield {role: items(at * shape[0] + first, count) for role, at in places.items()}
            else:
                rows = items(first * len(names), count * len(names)).reshape(count, -1)
                yield {role: rows[:, place] for role, place in places.items()}

    return Contents(columns.events_of(blocks(), unit), *_size_and_span(source, end))


def _size_and_span(source: Source, offset: int) -> tuple[Size | None, Span | None]:
    source.file.seek(offset)
    found = source.file.read(_HEADER_BYTES)
    if not (found and _header(_SENSOR, 1).startswith(found)):
        return None, None
    if source.length < offset + _HEADER_BYTES + _SENSOR.itemsize:
        raise DataError(f"it is cut short at byte {source.length}, in its size and span")
    sensor = np.frombuffer(source.file.read(_SENSOR.itemsize), _SENSOR)
    width, height, start_us, stop_us = sensor.item()
    return check_size((width, height)) if width else None, (start_us, stop_us)


def write(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
    def sensor(span: Recording) -> bytes:
        values = (*(span.size if sized else (0, 0)), span.start_us, span.stop_us)
        return _header(_SENSOR, 1) + np.array(values, _SENSOR).tobytes()

    def header(span: Recording, count: int) -> bytes:
        return _header(EVENT, count)

    binary.write_packed(path, chunks, header, lambda events: [events.view(np.uint8)], sensor)


def _header(dtype: np.dtype[Any], count: int) -> bytes:
    fields = {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
    text = f"{fields!r:<{_HEADER_BYTES - npy.MAGIC_LEN - 3}}\n"
    return npy.magic(1, 0) + struct.pack("<H", len(text)) + text.encode()
