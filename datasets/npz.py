"""NumPy's `.npz` with `x` and, if labelled, `y`. Nothing in it is unpickled."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from snnkit.datasets.arrays import as_labels
from snnkit.datasets.dataset import Dataset, Indices
from snnkit.datasets.layout import Request, split_named
from snnkit.datasets.rows import Rows, reading
from snnkit.errors import DataError


def read_npz(path: Path, request: Request) -> Dataset | None:
    """Read `x` and `y`, or a split of them, named as Keras does: `x_train`, `y_test`."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    with reading(path):
        archive = ZipFile(path)
    with archive:  # its members stay readable until they are closed
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        found = [match for key in members if (match := re.fullmatch(r"x(?:_(\w+))?", key))]
        if not found:
            raise DataError(f"{path} has no array named x; it has {', '.join(members) or 'none'}")
        x = request.pick(path, {m[1] and (split_named(m[1]) or m[1]): m[0] for m in found})
        with reading(path):
            size, read = _member(path, archive, members[x])
            if (y := "y" + x[1:]) in members:
                count, read_labels = _member(path, archive, members[y])
                return Dataset(size, read, as_labels(read_labels(np.arange(count))))
    # Labels under another name would else be dropped without a word.
    if others := [key for key in members if key in ("label", "labels", "target", "targets")]:
        raise DataError(f"{path} must have its labels under the name y, not {others[0]}")
    return Dataset(size, read)


def _member(
    path: Path, archive: ZipFile, name: str
) -> tuple[int, Callable[[Indices], NDArray[Any]]]:
    stream = archive.open(name)
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
        stream
    )
    held = archive.getinfo(name).file_size - stream.tell()
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize != held:
        raise DataError(f"{name} claims shape {shape}, but holds {held} bytes")
    rows = Rows(path, stream, shape[::-1] if fortran else shape, dtype)
    if fortran:  # a sample is spread over the whole file
        return shape[0], rows(np.arange(len(rows))).T.__getitem__
    return len(rows), rows
