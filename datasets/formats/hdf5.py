"""HDF5: a data set for each column, one of compound rows, or one of plain rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snnkit.datasets.formats import columns
from snnkit.datasets.formats.contents import BLOCK_EVENTS, Contents, Source
from snnkit.datasets.formats.npy import MAX_COLUMNS
from snnkit.errors import DataError
from snnkit.events import EVENT, MAX_TIME_US, Recording, Size, check_size

_MAX_CHUNK_BYTES = 1 << 28
_MAX_CHUNK_ROWS = 1 << 16


def read(source: Source) -> Contents:
    with _damage_as_errors():
        file = h5py.File(source.file, "r")  # it lasts as long as the stream under it
        arrays = _arrays(file)
        found = _tables(arrays)
        if len(found) != 1:
            listed = f": {', '.join(map(repr, found))}" if found else ""
            raise DataError(f"it must hold one table of events, and holds {len(found)}{listed}")
        ((name, table),) = found.items()
        parts = list(table.values()) if isinstance(table, dict) else [table]
        for part in parts:
            _check_stored(part)
        if len({len(part) for part in parts}) > 1:
            raise DataError(f"the columns in {name!r} differ in length")
        attributes = {**file.attrs, **parts[0].parent.attrs, **file[name].attrs}
        if isinstance(table, dict):
            names, dtypes = list(table), [part.dtype for part in parts]
            attributes |= next(p.attrs for n, p in table.items() if columns.role_of(n) == "t")
            source = source._replace(columns=None)  # these have names, and no order
        elif names := table.dtype.names:
            dtypes = [table.dtype[field] for field in names]
        else:
            names, dtypes = [""] * table.shape[1], [table.dtype] * table.shape[1]
        stated = _text(attributes.get("time_unit", attributes.get("units", "")))
        places, unit = columns.layout_of(
            source, names, columns.unit_in(stated), columns.usual_unit(names, dtypes)
        )
        size, span = _size(attributes), None
        if "start_us" in attributes and "stop_us" in attributes:
            span = int(attributes["start_us"]), int(attributes["stop_us"])
        offset = _time_offset(arrays.get("t_offset"))

    def blocks() -> Iterator[columns.Block]:
        with file, _damage_as_errors():
            for first in range(0, len(parts[0]), BLOCK_EVENTS):
                rows = [part[first : first + BLOCK_EVENTS] for part in parts]
                if not isinstance(table, dict):
                    rows = [rows[0][field] for field in names] if any(names) else rows[0].T
                yield {role: rows[place] for role, place in places.items()}

    return Contents(columns.events_of(blocks(), unit, offset), size, span)


def _arrays(file: Any) -> dict[str, Any]:
    """The file's own data sets. Visiting follows no soft or external link."""
    arrays: dict[str, Any] = {}
    file.visititems(
        lambda name, node: arrays.update({name: node} if isinstance(node, h5py.Dataset) else {})
    )
    return arrays


def _tables(arrays: dict[str, Any]) -> dict[str, Any]:
    groups: dict[str, dict[str, Any]] = {}
    tables = {}
    for path, array in arrays.items():
        group, _, name = path.rpartition("/")
        if array.ndim == 1 and columns.role_of(name):
            groups.setdefault(group or "/", {})[name] = array
        plain = name == "events" and array.ndim == 2 and 3 <= array.shape[1] <= MAX_COLUMNS
        if plain or (array.ndim == 1 and columns.names_events(array.dtype.names or ())):
            tables[path] = array
    return tables | {name: group for name, group in groups.items() if columns.names_events(group)}


def _check_stored(array: Any) -> None:
    """HDF5 fills in what was never written, so a tiny file can claim any number of events."""
    if array.external or array.is_virtual:
        raise DataError(f"{array.name!r} is kept in another file")
    if array.chunks:
        needed = np.prod(np.ceil(np.divide(array.shape, array.chunks)))
        stored = array.id.get_num_chunks() >= needed
        if np.prod(array.chunks, dtype=float) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
            raise DataError(f"{array.name!r} has chunks of more than {_MAX_CHUNK_BYTES} bytes")
    else:
        stored = array.id.get_storage_size() >= array.nbytes
    if not stored:
        raise DataError(f"{array.name!r} claims shape {array.shape}, more than the file holds")
    settings = array.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(code):
            raise DataError(
                f"it is compressed with HDF5 filter {code}, which is not installed; "
                "the package hdf5plugin has the common ones"
            )


def _time_offset(array: Any) -> int:
    """DSEC keeps 32-bit times, and the rest of them here."""
    if array is None:
        return 0
    _check_stored(array)
    if array.size != 1 or not abs(offset := int(np.ravel(array)[0])) <= MAX_TIME_US >> 10:
        raise DataError("its t_offset is not a time")
    return offset


def _size(attributes: dict[str, Any]) -> Size | None:
    if "width" in attributes and "height" in attributes:
        return check_size((attributes["width"], attributes["height"]))
    if "geometry" in attributes:
        return check_size(map(int, _text(attributes["geometry"]).split("x")))
    return None


def _text(attribute: Any) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute)


@contextmanager
def _damage_as_errors() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, OverflowError) as error:
        raise DataError(f"it is damaged ({error})") from error


def write(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
    count = 0
    _reserve(path, count)
    with h5py.File(path, "w") as file:
        group = file.create_group("events")
        for chunk in chunks:
            _reserve(path, count := count + len(chunk))
            if not group.attrs:
                group.attrs.update(time_unit="us", start_us=chunk.start_us)
                if sized:
                    group.attrs.update(width=chunk.size[0], height=chunk.size[1])
                rows = min(max(len(chunk), 1 << 12), _MAX_CHUNK_ROWS)
                for name in "xytp":
                    group.create_dataset(name, (0,), EVENT[name], maxshape=(None,), chunks=(rows,))
            for name, column in group.items():
                first = len(column)
                column.resize((first + len(chunk),))
                column[first:] = chunk.events[name]
            group.attrs.modify("stop_us", chunk.stop_us)
        file.flush()
        length = file.id.get_filesize()
    os.truncate(path, length)


def _reserve(path: Path, events: int) -> None:
    """Meet a full disk here, as the HDF5 library crashes the process after a write that fails."""
    if hasattr(os, "posix_fallocate"):
        length = (events + _MAX_CHUNK_ROWS) * (EVENT.itemsize + 1)  # a byte each for the index
        with path.open("ab") as file:
            start = min(file.tell(), length - 1)
            os.posix_fallocate(file.fileno(), start, length - start)
