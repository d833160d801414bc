"""What runs in a Dask worker: each of its threads hands its item to a `Child`."""

from __future__ import annotations

import multiprocessing.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import get_worker

from snnkit.parallel.child import Child, Job

_IDLE_S = 30
"""A child is kept this long for its client's next item or job, which then imports nothing."""
_idle: dict[Child, tuple[str, threading.Timer]] = {}
_lock = threading.Lock()


def do(client: str, job: Job, item: bytes) -> bytes:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    # A daemon may start no children lest they outlive it, and ours cannot.
    multiprocessing.current_process().daemon = False
    with _child_of(client) as child:
        return child.run(job, item, lambda: task.state == "cancelled")


@contextmanager
def _child_of(client: str) -> Iterator[Child]:
    """Clients share none, as a child holds the work of one job at a time."""
    with _lock:
        child = next((c for c in reversed(_idle) if _idle[c][0] == client), None)
        if child:
            _idle.pop(child)[1].cancel()
    child = child or Child()
    try:
        yield child
    finally:
        timer = threading.Timer(_IDLE_S, _retire, [child])
        timer.daemon = True
        with _lock:
            _idle[child] = client, timer
        timer.start()


def _retire(child: Child) -> None:
    with _lock:
        unused = _idle.pop(child, None)
    if unused:
        child.close()


def _retire_all() -> None:
    for child in list(_idle):
        _retire(child)


# A worker that is leaving waits for its children, and runs no `atexit` handler before that.
multiprocessing.util.Finalize(None, _retire_all, exitpriority=100)
