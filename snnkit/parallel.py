"""Spreading work: over threads if it releases the interpreter's lock, and else over processes."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ThreadPoolExecutor, wait
from functools import cache
from itertools import islice
from multiprocessing import Pipe
from typing import Any, TypeVar

from snnkit.errors import BackendError, OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_WORKERS_S = 12.0
"""Less work than this ends sooner here than in workers, which must first import the libraries."""
_ONE_THREAD = dict.fromkeys(
    (f"{pool}_THREADS" for pool in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "NUMBA_NUM", "SNNKIT")),
    "1",
)
_work: Callable[[Any], Any]
"""In a worker, what it was started to do."""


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


def process_map(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None
) -> Generator[tuple[int, Result], None, None]:
    """Apply `work` to each item in worker processes, and give `(index, result)` as each ends.

    `work` is sent once to each worker, so let it carry what is heavy, such as the model. Items are
    taken a few at a time. Unless `workers` is given, the work starts in this process, and moves to
    a worker for each core only once enough of it is seen to be left. An error, or closing the
    generator, ends the workers.
    """
    done, cores, spent_s = 0, workers or thread_count(), 0.0
    while done < len(items):
        left = len(items) - done
        # The first item also pays for imports and compiling, so it counts for itself alone.
        ahead_s = spent_s if done < 2 else spent_s / (done - 1) * left
        if min(cores, left) > 1 and (workers or ahead_s > _WORTH_WORKERS_S):
            waiting = ((index, items[index]) for index in range(done, len(items)))
            yield from _in_workers(work, waiting, min(cores, left))
            return
        started = time.perf_counter()
        result = work(items[done])
        spent_s = time.perf_counter() - started + (spent_s if done > 1 else 0)
        yield done, result
        done += 1


def _in_workers(
    work: Callable[[Item], Result], waiting: Iterator[tuple[int, Item]], workers: int
) -> Iterator[tuple[int, Result]]:
    from loky import ProcessPoolExecutor

    lifeline, held = Pipe(duplex=False)
    pool = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(work, lifeline), env=_ONE_THREAD
    )
    running: dict[Any, int] = {}
    try:
        while True:
            for index, item in islice(waiting, 2 * workers - len(running)):
                running[pool.submit(_do, item)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    except BrokenExecutor as error:
        raise BackendError(
            "a worker process died, perhaps for lack of memory; SNNKIT_THREADS=1 starts none"
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(running))
        held.close()
        lifeline.close()


def _start_worker(work: Callable[[Any], Any], lifeline: Any) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too, but the parent ends us

    def end_with_parent() -> None:
        """A parent that is killed cannot end its workers, but its end of the pipe closes."""
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _do(item: Any) -> Any:
    return _work(item)
