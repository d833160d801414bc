"""How kernels are compiled: by numba, once, into a cache on disk."""

from __future__ import annotations

import hashlib
import sys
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
    with suppress(RuntimeError):  # numba finds no folder to write to: compile on each run
        compiled._cache = _FolderCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, compiled)


class _FolderCache(FunctionCache):
    """Numba's cache watches a kernel's own file alone, and would keep stale code for the parts
    that are inlined from others. This one also watches the kernel's folder, and the engine's."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        own = Path(sys.modules[self._py_func.__module__].__file__ or "").parent
        key = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return key, _digest(own), _digest(Path(__file__).parent)


@cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()
