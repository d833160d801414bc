"""Spreading work over threads, for kernels that release the interpreter's lock."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from snnkit.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """`SNNKIT_THREADS` if it is set, and otherwise the cores that this process may use."""
    if asked := os.environ.get("SNNKIT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise OptionError(f"SNNKIT_THREADS must be a whole number above 0, got {asked!r}")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> list[Result]:
    """Apply `work` to each item, and give the results in order."""
    threads = min(threads or thread_count(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def split(count: int, threads: int | None = None, most: int = 256) -> list[slice]:
    """Cut `range(count)` into even parts, a few for each thread so that none is left idle.

    No part is longer than `most`, which bounds the wait after Ctrl-C.
    """
    size = min(most, max(1, count // (4 * (threads or thread_count()))))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
