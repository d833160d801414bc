"""A one-thread child process that does one item at a time, here or beside a Dask worker.

Threads of one process would share torch's seed and thread count, the warnings filters and what the
work caches. A process for each item that runs also shows which item it was that crashed.
"""

from __future__ import annotations

import os
import pickle
import signal
import threading
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, wait
from multiprocessing import Pipe
from typing import Any, NamedTuple
from uuid import uuid4

from snnkit.errors import BackendError, SnnkitError

_TRIES = 3
_LOOK_S = 0.1
"""How often to look whether a result is still wanted."""
_ONE_THREAD = dict.fromkeys(
    (f"{pool}_THREADS" for pool in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "NUMBA_NUM", "SNNKIT")),
    "1",
)
_NO_LEAK_CHECK = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(1 << 60)}
"""loky would take the work that a child holds for a leak, and start afresh for every item."""
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
"""What glibc rises to if left alone. Dask sets far less, and each array then faults in anew."""
_held: dict[str, Callable[[Any], Any]] = {}
"""In a child, the work of the latest job, by the job's name."""


def packed(value: Any) -> bytes:
    """Whatever passes these bytes on need not import what is in them."""
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


class Job(NamedTuple):
    name: str
    work: bytes

    @classmethod
    def of(cls, work: Callable[[Any], Any]) -> Job:
        return cls(uuid4().hex, packed(work))


def unpacked(outcome: bytes) -> Any:
    """Warn, and then give or raise, as the work did in the child."""
    result, error, trace, warned = pickle.loads(outcome)
    for message, category in warned:
        warnings.warn(message, category, stacklevel=1)
    if error is None:
        return result
    raise error from None if isinstance(error, SnnkitError) else RuntimeError(trace)


class Child:
    """Starts when it is needed, and again after it has died."""

    def __init__(self) -> None:
        self._pool: Any = None

    def run(self, job: Job, item: bytes, unwanted: Callable[[], bool]) -> bytes:
        """Give what `unpacked` takes. The child is ended as soon as `unwanted()`."""
        for _ in range(_TRIES):
            try:
                outcome = self._ask(unwanted, job.name, item)
                return outcome or self._ask(unwanted, job.name, item, job.work)
            except BrokenExecutor:
                self.close()
        raise BackendError(
            f"a worker process died {_TRIES} times on the same task, perhaps for lack of memory"
        )

    def close(self, kill: bool = False) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=kill)
            self._pool = None
            for end in self._lifeline:
                end.close()

    def _ask(self, unwanted: Callable[[], bool], *request: Any) -> bytes:
        if not self._pool:
            from loky import ProcessPoolExecutor

            self._lifeline = Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(
                1,
                initializer=_start,
                initargs=self._lifeline[:1],
                env=_ONE_THREAD | _NO_LEAK_CHECK | _KEEP_HEAP,
            )
        future = self._pool.submit(_do, *request)
        while not wait([future], _LOOK_S).done:
            if unwanted():
                self.close(kill=True)
                raise CancelledError
        return bytes(future.result())


def _start(lifeline: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too, but the parent ends us

    def end_with_parent() -> None:
        """A parent that is killed cannot end its child, but its end of the pipe closes."""
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _do(name: str, item: bytes, work: bytes | None = None) -> bytes:
    """Give nothing if the job's work is neither held nor sent."""
    if name not in _held and work is None:
        return b""
    result, error, trace = None, None, ""
    with warnings.catch_warnings(record=True) as caught:
        try:
            if work is not None:
                _held.clear()
                _held[name] = pickle.loads(work)
            result = _held[name](pickle.loads(item))
        except Exception as raised:
            error, trace = raised, f"in a worker:\n{traceback.format_exc()}"
    return packed((result, error, trace, [(str(w.message), w.category) for w in caught]))
