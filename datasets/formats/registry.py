"""The formats: how each is recognised, and what reads and writes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from snnkit.datasets.formats import aedat, aedat4, hdf5, nmnist, npy, prophesee, text
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.errors import DataError
from snnkit.events import Recording

Reader = Callable[[Source], Contents]
Writer = Callable[[Path, Iterable[Recording], bool], None]
"""Takes the path, the chunks, and whether to state their size."""

_BY_MAGIC: dict[bytes, Reader] = {
    b"#!AER-DAT2.0": aedat.read_2,
    b"#!AER-DAT3.1": aedat.read_3,
    b"#!AER-DAT4.0": aedat4.read,
    b"\x93NUMPY": npy.read,
    b"\x89HDF\r\n\x1a\n": hdf5.read,
}
# A format with no reader here is known by its first bytes alone.
_BY_SUFFIX: dict[str, tuple[Reader | None, Writer | None]] = {
    ".aedat": (None, aedat.write_3),
    ".aedat2": (None, None),
    ".aedat3": (None, aedat.write_3),
    ".aedat4": (None, None),
    ".dat": (prophesee.read, prophesee.write_dat),
    ".raw": (prophesee.read, None),
    ".bin": (nmnist.read, nmnist.write),
    ".bs2": (nmnist.read, nmnist.write),
    ".npy": (None, npy.write),
    ".h5": (hdf5.read, hdf5.write),
    ".hdf5": (hdf5.read, hdf5.write),
    ".csv": (text.read, text.write),
    ".tsv": (text.read, text.write),
    ".txt": (text.read, text.write),
}
WRITERS = {suffix: writer for suffix, (_, writer) in _BY_SUFFIX.items() if writer}
SUFFIXES = tuple(_BY_SUFFIX)
TABLE_READERS = (text.read, npy.read, hdf5.read)
BARE_WRITERS = (text.write, nmnist.write)
"""These have no place for the size and span that other programs would pass over."""

_TEXT = re.compile(rb"(?!%)[\t\r -~]*\n[\t\r\n -~]*")


def reader_of(head: bytes, suffix: str) -> Reader:
    """The reader for a file that begins with `head`."""
    if not head:
        raise DataError("it is empty")
    for magic, known in _BY_MAGIC.items():
        if head.startswith(magic):
            return known
    if head.startswith(b"#!AER-DAT"):
        version = head[9:12].decode("latin-1")
        raise DataError(f"it is AEDAT {version!r}, and only 2.0, 3.1 and 4.0 are read")
    if suffix == ".dat" and _TEXT.fullmatch(head):
        return text.read
    if suffix not in _BY_SUFFIX:
        if prophesee.HEADER_LINE.match(head):
            return prophesee.read
        raise DataError(f"it is not a file of events, which ends in one of {' '.join(SUFFIXES)}")
    if (reader := _BY_SUFFIX[suffix][0]) is None:
        raise DataError(f"it does not begin as a {suffix} file does")
    return reader
