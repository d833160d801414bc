"""Reading the rows of an array in a file, compressed or not, without holding a large one."""

from __future__ import annotations

import math
import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import Indices
from snnkit.errors import DataError, SnnkitError

IN_MEMORY_BYTES = 48 << 20
"""An array up to this size is read once and kept, which makes any order of access quick."""
MAX_ROW_BYTES = 1 << 28
MAX_ROWS = 1 << 27

_DAMAGE = (EOFError, ValueError, RuntimeError, SyntaxError, TokenError, BadZipFile, zlib.error)
"""What NumPy, Pillow, gzip and zipfile raise for a file that they cannot make sense of."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a missing or damaged file raises into one line that names it."""
    try:
        yield
    except SnnkitError as error:
        raise DataError(f"cannot read {path}: {error}") from error
    except (OSError, *_DAMAGE) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or of another format ({error})"
        raise DataError(f"cannot read {path}: {reason}") from error


class Opened(NamedTuple):
    """A stream at the first byte of an array, which fills the rest: at most `most_bytes`."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    most_bytes: int
    fortran_order: bool = False


class Rows:
    """The array that `opener` finds in the file at `path`. Call it with indices to read rows."""

    def __init__(self, path: Path, opener: Callable[[ExitStack], Opened]) -> None:
        self._path, self._opener, self._files = path, opener, ExitStack()
        weakref.finalize(self, self._files.close)
        with reading(path):
            _, shape, dtype, most_bytes, fortran_order = self._open()
            if dtype.kind not in "biuf":
                raise DataError(f"it holds {dtype.name}, not numbers")
            self._shape, self._dtype = shape, dtype
            self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
            if (size := math.prod(shape) * dtype.itemsize) > most_bytes:
                raise DataError(f"its header claims shape {shape}, which is more than it holds")
            if not (shape and 0 <= shape[0] <= MAX_ROWS and 0 < self._row_bytes <= MAX_ROW_BYTES):
                raise DataError(f"an array of shape {shape} is not a batch of samples")
            self._kept = None
            if size <= IN_MEMORY_BYTES or fortran_order:  # there a row is spread over the file
                whole = self._read(0, len(self))
                self._kept = whole.reshape(shape[::-1]).T if fortran_order else whole
                self._files.close()

    def __len__(self) -> int:
        return self._shape[0]

    def __call__(self, indices: Indices) -> NDArray[Any]:
        if self._kept is not None:
            return self._kept[indices]
        # A compressed stream goes back only by starting again, so read in one pass forwards.
        wanted, places = np.unique(indices, return_inverse=True)
        stretches = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        with reading(self._path):
            if self._pid != os.getpid():  # a torch loader's forked workers share file positions
                self._open()
            return np.concatenate([self._read(int(s[0]), len(s)) for s in stretches])[places]

    def whole(self) -> NDArray[Any]:
        return self(np.arange(len(self)))

    def _open(self) -> Opened:
        opened = self._opener(self._files)
        self._stream, self._start, self._pid = opened.stream, opened.stream.tell(), os.getpid()
        return opened

    def _read(self, first: int, count: int) -> NDArray[Any]:
        self._stream.seek(self._start + first * self._row_bytes)
        content = self._stream.read(count * self._row_bytes)
        if len(content) < count * self._row_bytes:
            raise DataError(f"it is cut short of the {len(self)} rows that its header claims")
        # Reaching the end also has the stream test its checksum.
        if first + count == len(self) and self._stream.read(1):
            raise DataError(f"it holds more than the {len(self)} rows that its header claims")
        return np.frombuffer(content, self._dtype).reshape(count, *self._shape[1:])
