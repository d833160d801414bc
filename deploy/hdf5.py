"""Opening another tool's HDF5 file, once it is known to be safe to read all of it."""

from __future__ import annotations

import math
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py
from h5py import h5z

from snnkit.errors import ModelFileError
from snnkit.files import PathLike

DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError)
"""What h5py, and code that trusts a file's layout, raise on a malformed file."""
MAX_BYTES = 1 << 30
"""Of all arrays together, unpacked."""
_MAX_FIELDS = 1 << 16
_MAX_DEPTH = 32
_BUILT_IN_FILTERS = {
    *(h5z.FILTER_DEFLATE, h5z.FILTER_LZF, h5z.FILTER_SZIP),
    *(h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32),
}
"""For any other, HDF5 would look for a plug-in and run it."""


@contextmanager
def self_contained(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that names no other file, needs no plug-in and unpacks within limits."""
    facts = Path(path).stat()
    if not stat.S_ISREG(facts.st_mode):
        raise ModelFileError("it is not a regular file")
    if not facts.st_size:
        raise ModelFileError("it is empty")
    with Path(path).open("rb") as stream:
        with h5py.File(stream, "r") as file:
            total = 0
            for count, array in enumerate(_nodes(file)):
                if count == _MAX_FIELDS:
                    raise ModelFileError(f"it has more than {_MAX_FIELDS} fields")
                if isinstance(array, h5py.Dataset) and (total := total + _size(array)) > MAX_BYTES:
                    raise ModelFileError(f"it unpacks to more than {MAX_BYTES} bytes")
        yield stream


def _nodes(group: h5py.Group, depth: int = 0) -> Iterator[h5py.HLObject]:
    """Each node as often as a reader would meet it: a group may be linked twice, or in itself."""
    if depth > _MAX_DEPTH:
        raise ModelFileError(f"its groups are nested more than {_MAX_DEPTH} deep")
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise ModelFileError(f"its field {key!r} is a link")
        yield (node := group[key])
        if isinstance(node, h5py.Group):
            yield from _nodes(node, depth + 1)


def _size(array: h5py.Dataset) -> int:
    """The bytes that reading takes. Refuse an array that is not all in the file."""
    field = f"its field {array.name!r}"
    if array.external or array.is_virtual:
        raise ModelFileError(f"{field} is stored outside the file")
    settings = array.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if code not in _BUILT_IN_FILTERS:
            raise ModelFileError(f"{field} needs a plug-in, HDF5 filter {code}")
    if array.chunks:
        chunks = math.prod(-(-a // b) for a, b in zip(array.shape, array.chunks, strict=True))
        size = chunks * math.prod(array.chunks) * array.dtype.itemsize
        stored = array.id.get_num_chunks() >= chunks
    else:
        size = array.nbytes
        stored = array.id.get_storage_size() >= size
    if not stored:  # HDF5 would fill it in
        raise ModelFileError(f"{field} claims shape {array.shape}, more than the file holds")
    return int(size)
