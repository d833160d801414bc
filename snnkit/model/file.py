"""The model file: a tree of records as JSON, and their arrays, in one checksummed HDF5 file.

It is generic over dataclass fields, so a new kind of record or a new field with a default needs
no new version. docs/model-file.md describes the format.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from snnkit.deploy.hdf5 import DAMAGE
from snnkit.errors import ModelFileError, OutputError, SnnkitError
from snnkit.files import PathLike, atomic_path
from snnkit.network.record import Record

VERSION = 1
MAX_BYTES = 1 << 30
"""The largest model file. Thirty-two chips hold less."""

_MAGIC = b"snnkit model\n"
_HEADER_BYTES = 512
"""HDF5 leaves a block at the start to its user. Ours lets us check a file before HDF5 sees it."""

R = TypeVar("R", bound=Record)


def write(path: PathLike, record: Record, kinds: Iterable[type[Record]]) -> None:
    """Save `record`, which is built of `kinds`. The same record gives the same bytes."""
    arrays: dict[str, NDArray[Any]] = {}
    tree = json.dumps(_to_json(record, "model", tuple(kinds), arrays))
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_HEADER_BYTES) as file:
        for name, array in {"tree": np.frombuffer(tree.encode(), np.uint8), **arrays}.items():
            file.create_dataset(name, data=_narrowed(array), track_times=False)
    body = buffer.getbuffer()[_HEADER_BYTES:]
    if _HEADER_BYTES + len(body) > MAX_BYTES:
        raise OutputError(f"cannot write {path}: a model file holds at most {MAX_BYTES} bytes")
    with atomic_path(path) as scratch, scratch.open("wb") as out:
        out.write(_header(body))
        out.write(body)


def read(path: PathLike, kind: type[R], kinds: Iterable[type[Record]]) -> R:
    """Load a record of this `kind`. It and its parts check themselves as they are built."""
    try:
        content = _checked_bytes(Path(path))
        with h5py.File(io.BytesIO(content), "r") as file:
            reader = _Reader(file, len(content), kinds)
            record = reader.build(json.loads(reader.array("tree").tobytes()))
        if not isinstance(record, kind):
            raise ModelFileError(f"it holds no {kind.__name__}")
    except SnnkitError as error:
        raise ModelFileError(f"cannot open {path}: {error}") from error
    except DAMAGE as error:
        reason = getattr(error, "strerror", None) or f"it is malformed ({error})"
        raise ModelFileError(f"cannot open {path}: {reason}") from error
    return record


def is_model_file(path: PathLike) -> bool:
    """Whether a file starts as a model file does, even if it is cut short."""
    try:
        if not Path(path).is_file():  # a pipe would block, or lose what is read here
            return False
        with Path(path).open("rb") as file:
            return bool(start := file.read(len(_MAGIC))) and _MAGIC.startswith(start)
    except OSError:
        return False


def _header(body: bytes | memoryview) -> bytes:
    facts = {"version": VERSION, "bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    return (_MAGIC + json.dumps(facts).encode()).ljust(_HEADER_BYTES - 1) + b"\n"


def _checked_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise ModelFileError("it is not a regular file")
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise ModelFileError("it is not a snnkit model file" if header else "it is empty")
    if len(header) < _HEADER_BYTES:
        raise ModelFileError(f"it is cut short, at {size} bytes")
    facts = json.loads(header[len(_MAGIC) :])
    if facts["version"] > VERSION:
        raise ModelFileError(
            f"it has format version {facts['version']}, and this snnkit reads up to {VERSION}; "
            "upgrade snnkit"
        )
    if size < (expected := _HEADER_BYTES + facts["bytes"]):
        raise ModelFileError(f"it is cut short, at {size} of {expected} bytes")
    if size > MAX_BYTES:
        raise ModelFileError(f"it has {size} bytes, and a model file has at most {MAX_BYTES}")
    content = path.read_bytes()
    if header != _header(memoryview(content)[_HEADER_BYTES:]):
        raise ModelFileError("it is damaged: its checksum does not match")
    return content


def _to_json(
    value: Any, name: str, kinds: tuple[type[Record], ...], arrays: dict[str, NDArray[Any]]
) -> Any:
    if isinstance(value, Record):
        if type(value) not in kinds:
            raise OutputError(f"a model file cannot hold a {type(value).__name__}")
        parts = {
            f.name: _to_json(getattr(value, f.name), f"{name}/{f.name}", kinds, arrays)
            for f in fields(value)
        }
        return {"kind": type(value).__name__, "fields": parts}
    if isinstance(value, tuple | list):
        return [_to_json(item, f"{name}/{i}", kinds, arrays) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {"json": value}
    if isinstance(value, np.ndarray | np.generic):
        if not value.ndim:
            return value.item()
        arrays[name] = np.asarray(value)
        return {"array": name, "dtype": value.dtype.name}
    return value


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """Integers in the narrowest type that holds them."""
    if array.dtype.kind == "i":
        reach = max(-int(array.min(initial=0)), int(array.max(initial=0)) + 1)
        return array.astype(np.min_scalar_type(-reach))
    return array


class ArrayReader:
    """Reads an HDF5 file's arrays: nothing outside it, and no more bytes than it has."""

    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._bytes_left = file, size

    def array(self, name: str) -> NDArray[Any]:
        node = self._file
        for part in name.split("/"):
            if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                raise ModelFileError(f"its array {name!r} is missing, or is a link")
            node = node[part]
        if node.external or node.is_virtual or node.chunks:
            raise ModelFileError(f"its array {name!r} is not stored plainly in the file")
        _numeric(name, node.dtype)
        self._bytes_left -= node.nbytes
        if self._bytes_left < 0 or node.nbytes != node.id.get_storage_size():
            raise ModelFileError(f"its array {name!r} claims more data than the file holds")
        return np.asarray(node[()])


class _Reader(ArrayReader):
    """Builds records from a file."""

    def __init__(self, file: h5py.File, size: int, kinds: Iterable[type[Record]]) -> None:
        super().__init__(file, size)
        self._kinds = {kind.__name__: kind for kind in kinds}

    def build(self, node: Any) -> Any:
        match node:
            case {"kind": name, "fields": parts}:
                if name not in self._kinds:
                    raise ModelFileError(f"this snnkit has no {name!r}; upgrade snnkit")
                kind = self._kinds[name]
                if unknown := set(parts) - {field.name for field in fields(kind)}:
                    raise ModelFileError(
                        f"this snnkit's {name} has no {min(unknown)!r}; upgrade snnkit"
                    )
                return kind(**{field: self.build(part) for field, part in parts.items()})
            case {"array": name, "dtype": dtype}:
                return self.array(name).astype(_numeric(name, np.dtype(dtype)), copy=False)
            case dict():
                return node["json"]
            case list():
                return tuple(map(self.build, node))
        return node


def _numeric(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biuf":
        raise ModelFileError(f"its array {name!r} does not hold numbers")
    return dtype
