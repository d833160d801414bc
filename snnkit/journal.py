"""Long jobs that resume: each finished item is kept in the user's cache until all are done."""

from __future__ import annotations

import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from snnkit.errors import SnnkitWarning
from snnkit.parallel import Items, process_map

_KEPT_S = 30 * 24 * 3600
"""A journal that nobody has resumed for this long is removed."""


def resumable_map(
    work: Callable[[Any], Any],
    items: Items[Any],
    progress: Callable[[int, int], None] | None = None,
) -> list[Any]:
    """Apply `work` to each item by `process_map`, but skip what an interrupted call finished.

    The journal is named by the content of `work` and of the items, and by snnkit's own code, so
    `work` is a dataclass that holds all else that decides a result. Results are plain JSON.
    """
    journal = _Journal(fingerprint([_code(), work, _Chosen(items, range(len(items)))]))
    results = journal.read(len(items))
    left = [index for index in range(len(items)) if index not in results]
    if progress:
        progress(len(results), len(items))
    with closing(process_map(work, _Chosen(items, left))) as finished:
        for place, result in finished:
            results[left[place]] = journal.add(left[place], result)
            if progress:
                progress(len(results), len(items))
    journal.remove()
    return [results[index] for index in range(len(items))]


def fingerprint(value: Any) -> str:
    """A digest of the content of nested dataclasses, sequences, mappings and arrays."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype} {value.shape}".encode(), value.tobytes())
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif is_dataclass(value):
        named = {field.name: getattr(value, field.name) for field in fields(value)}
        yield from _parts([type(value).__qualname__, named])
    elif isinstance(value, bytes):
        yield value
    elif isinstance(value, Sequence) and not isinstance(value, str):
        yield b"%d items" % len(value)
        for item in value:
            yield from _parts(item)
    else:
        yield ascii(value).encode()


@cache
def _code() -> str:
    """Stands for the version, whose number stays the same while a checkout changes."""
    walk = os.walk(Path(__file__).parent, followlinks=True)
    sources = (Path(folder, name) for folder, _, names in walk for name in names)
    return fingerprint([path.read_bytes() for path in sorted(sources) if path.suffix == ".py"])


class _Chosen(Sequence[Any]):
    """Some of `items`, which stay unread until they are asked for."""

    def __init__(self, items: Items[Any], indices: Sequence[int]) -> None:
        self._items, self._indices = items, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: Any) -> Any:
        return self._items[self._indices[place]]


class _Journal:
    """A file with a line of JSON for each result. A job goes on without it if it must."""

    def __init__(self, name: str) -> None:
        cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self._path = Path(cache_home, "snnkit", "journals", f"{name}.jsonl")
        self._writable = True

    def read(self, count: int) -> dict[int, Any]:
        results = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # torn by a crash
                    match json.loads(line):
                        case [int(index), result] if 0 <= index < count:
                            results[index] = result
        return results

    def add(self, index: int, result: Any) -> Any:
        """Keep a result, and give it back as `read` would."""
        line = json.dumps([index, result])
        if self._writable:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab", buffering=0) as file:
                    file.write(f"\n{line}".encode())  # the break comes first, to end a torn line
            except OSError as error:
                self._writable = False
                message = f"cannot write in {self._path.parent} ({error.strerror})"
                warnings.warn(f"{message}, so this run cannot resume", SnnkitWarning, stacklevel=2)
        return json.loads(line)[1]

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink(missing_ok=True)
            for other in self._path.parent.glob("*.jsonl"):
                if other.stat().st_mtime < time.time() - _KEPT_S:
                    other.unlink()
