"""Workers on this machine, which need no set-up and open no socket."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Any

from snnkit.parallel.child import Child, Job, packed, unpacked


class InProcess:
    """Does each item as it is submitted."""

    size = 1

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def submit(self, item: Any) -> Future[Any]:
        future = Future[Any]()
        try:
            future.set_result(self._work(item))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        pass


class Processes:
    """A thread waits on each child, so the death of one costs the others nothing."""

    def __init__(self, work: Callable[[Any], Any], size: int) -> None:
        self.size, self._job, self._closed = size, Job.of(work), threading.Event()
        self._threads, self._idle = ThreadPoolExecutor(size), LifoQueue[Child]()
        for _ in range(size):
            self._idle.put(Child())

    def submit(self, item: Any) -> Future[Any]:
        return self._threads.submit(self._run, packed(item))

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()

    def _run(self, item: bytes) -> Any:
        child = self._idle.get()
        try:
            return unpacked(child.run(self._job, item, self._closed.is_set))
        finally:
            self._idle.put(child)
