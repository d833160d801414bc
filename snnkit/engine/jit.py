"""How kernels are compiled: by numba, once, into a cache on disk."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and in return pays no atomic reference count
# for each slice that it takes.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def inlined(function: Function) -> Function:
    """Compile a part of a kernel, into each kernel that calls it."""
    options: dict[str, Any] = {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It writes into arrays that it is given."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # there is no folder to write to: compile on each run
        compiled._cache = _cache_for(function)
    return cast(Function, compiled)


def _cache_for(function: Callable[..., Any]) -> _FolderCache:
    """Numba tries NUMBA_CACHE_DIR, the package and the user's cache. A container may have none."""
    with suppress(RuntimeError):
        return _FolderCache(function)  # type: ignore[no-untyped-call]
    settings: Any = numba.config
    chosen, settings.CACHE_DIR = settings.CACHE_DIR, str(_private_folder())
    try:
        return _FolderCache(function)  # type: ignore[no-untyped-call]
    finally:
        settings.CACHE_DIR = chosen


def _private_folder() -> Path:
    """A temporary folder that no other user can write to, since the cache holds code."""
    user = os.getuid() if os.name == "posix" else None  # on Windows each has their own anyway
    folder = Path(tempfile.gettempdir(), f"snnkit-kernels-{user or 0}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if user is not None and (found.st_uid != user or found.st_mode & 0o077 or folder.is_symlink()):
        raise PermissionError(f"{folder} is not private")
    return folder


class _FolderCache(FunctionCache):
    """Numba's cache watches a kernel's own file alone, and would keep stale code for the parts
    that are inlined from others. This one also watches the kernel's folder, and the engine's."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        own = Path(sys.modules[self._py_func.__module__].__file__ or "").parent
        key = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return key, _digest(own), _digest(Path(__file__).parent)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first loads all that compiling needs, which is half of a short run.
        with suppress(OSError):  # such as another user's file
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except OSError:  # a full disk must not fail the run
            with suppress(OSError):  # the index is written first, and may now name older code
                Path(self._cache_file._index_path).unlink()


@cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()
