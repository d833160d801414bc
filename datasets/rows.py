"""Reading the rows of an array in a file, compressed or not, without holding a large one."""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import Indices
from snnkit.errors import DataError, SnnkitError

IN_MEMORY_BYTES = 48 << 20
"""An array up to this size is read once and kept, which makes any order of access quick."""
MAX_ROW_BYTES = 1 << 28
MAX_ROWS = 1 << 27


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a missing or damaged file raises into one line that names it."""
    try:
        yield
    except SnnkitError as error:
        raise DataError(f"cannot read {path}: {error}") from error
    except (OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or of another format ({error})"
        raise DataError(f"cannot read {path}: {reason}") from error


class Rows:
    """The array of this `shape` that fills the rest of `stream`, which it takes over."""

    def __init__(
        self, path: Path, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._close = weakref.finalize(self, stream.close)
        if dtype.kind not in "biuf":
            raise DataError(f"it holds {dtype.name}, not numbers")
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if not shape or not 0 <= shape[0] <= MAX_ROWS or not 0 < self._row_bytes <= MAX_ROW_BYTES:
            raise DataError(f"an array of shape {shape} is not a batch of samples")
        self.shape, self.dtype = shape, dtype
        self._path, self._stream, self._start = path, stream, stream.tell()
        self._kept = None
        if len(self) * self._row_bytes <= IN_MEMORY_BYTES:
            self._kept = self._read(0, len(self))
            self._close()

    def __len__(self) -> int:
        return self.shape[0]

    def __call__(self, indices: Indices) -> NDArray[Any]:
        if self._kept is not None:
            return self._kept[indices]
        # A compressed stream goes back only by starting again, so read in one pass forwards.
        wanted, places = np.unique(indices, return_inverse=True)
        stretches = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        with reading(self._path):
            return np.concatenate([self._read(int(s[0]), len(s)) for s in stretches])[places]

    def _read(self, first: int, count: int) -> NDArray[Any]:
        self._stream.seek(self._start + first * self._row_bytes)
        content = self._stream.read(count * self._row_bytes)
        if len(content) < count * self._row_bytes:
            raise DataError(f"it is cut short of the {len(self)} rows that its header claims")
        # Reaching the end also has the stream test its checksum.
        if first + count == len(self) and self._stream.read(1):
            raise DataError(f"it holds more than the {len(self)} rows that its header claims")
        return np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])
