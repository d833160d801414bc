"""Spreading work that releases the interpreter's lock over threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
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
    waiting, results = deque(enumerate(items)), dict[int, Result]()

    def drain() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = work(item)
        finally:
            waiting.clear()  # an error or Ctrl-C ends the others too

    helpers = [_threads(os.getpid(), threads - 1).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        # One that has not started may be queued behind this very call, so is not waited for.
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


@cache
def _threads(_process: int, count: int) -> ThreadPoolExecutor:
    """Kept, as starting a thread takes longer than a small job. A fork has none of its parent's."""
    return ThreadPoolExecutor(count)


def split(count: int, threads: int | None = None, most: int = 256) -> list[slice]:
    """Cut `range(count)` into even parts, a few for each thread so that none is left idle.

    No part is longer than `most`, which bounds the wait after Ctrl-C.
    """
    size = min(most, max(1, count // (4 * (threads or thread_count()))))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A gradient's last bits follow the thread count, and must be the same here as in a worker."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
