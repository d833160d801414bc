"""One interface to workers, which are local processes or the threads of a Dask cluster."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from snnkit.errors import OptionError
from snnkit.parallel.local import InProcess, Processes
from snnkit.parallel.threads import Item, Result, thread_count

if TYPE_CHECKING:
    from distributed import Client

Cluster: TypeAlias = "str | os.PathLike[str] | Client | None"
"""A Dask scheduler's address, its scheduler file, or a client of it."""

_Read = TypeVar("_Read", covariant=True)
_WORTH_WORKERS_S = 12.0
"""Less work than this ends sooner here than in workers, which must first import the libraries."""
_client: ContextVar[Client | None] = ContextVar("client", default=None)


class Items(Protocol[_Read]):
    """A list, or a data set that reads each item when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> _Read: ...


class Workers(Protocol):
    @property
    def size(self) -> int:
        """How many items run at once. On a cluster it changes as workers come and go."""

    def submit(self, item: Any) -> Future[Any]:
        """Start the work on `item`. If its worker dies, another does it."""

    def close(self) -> None:
        """End whatever is running."""


@contextmanager
def on_cluster(cluster: Cluster) -> Iterator[None]:
    """Inside, `open_workers` and `process_map` use this Dask scheduler. None changes nothing."""
    if cluster is None:
        yield
        return
    from snnkit.parallel.cluster import connected

    with connected(cluster) as client:
        token = _client.set(client)
        try:
            yield
        finally:
            _client.reset(token)


def uses_cluster() -> bool:
    """Whether workers may be on other machines, which cannot read our files."""
    return _client.get() is not None


def open_workers(work: Callable[[Any], Any], workers: int | None = None) -> closing[Workers]:
    """Hold workers ready to apply `work`, which is sent once to each, so let it carry the load.

    There are `workers` of them, by default one for each core, and a lone one is this process.
    On a cluster there is one for each of its threads, and `workers` at most.
    """
    if workers is not None and workers < 1:
        raise OptionError(f"workers must be 1 or more, got {workers!r}")
    if (client := _client.get()) is not None:
        from snnkit.parallel.cluster import DaskWorkers

        return closing(DaskWorkers(client, work, workers))
    size = workers or thread_count()
    return closing(Processes(work, size) if size > 1 else InProcess(work))


def process_map(
    work: Callable[[Item], Result], items: Items[Item], workers: int | None = None
) -> Generator[tuple[int, Result], None, None]:
    """Apply `work` to each item by `open_workers`, and give `(index, result)` as each ends.

    Items are taken a few at a time. With no cluster and no `workers`, the work starts in this
    process, and moves to a worker for each core only once enough of it is seen to be left. An
    error, or closing the generator, ends the workers.
    """
    done, spent_s = 0, 0.0
    while done < len(items):
        left = len(items) - done
        size = workers if uses_cluster() else min(workers or thread_count(), left)
        # The first item also pays for imports and compiling, so it counts for itself alone.
        ahead_s = spent_s if done < 2 else spent_s / (done - 1) * left
        if uses_cluster() or (size != 1 and (workers or ahead_s > _WORTH_WORKERS_S)):
            with open_workers(work, size) as opened:
                yield from _fed(opened, ((at, items[at]) for at in range(done, len(items))))
            return
        started = time.perf_counter()
        result = work(items[done])
        spent_s = time.perf_counter() - started + (spent_s if done > 1 else 0)
        yield done, result
        done += 1


def _fed(workers: Workers, waiting: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    running: dict[Future[Any], int] = {}
    while True:
        for index, item in islice(waiting, max(0, 2 * workers.size - len(running))):
            running[workers.submit(item)] = index
        if not running:
            return
        # The time limit lets a worker that has just joined be fed. An error comes last, so that
        # the results that ended beside it are not lost.
        ended = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
        for future in sorted(ended, key=lambda future: future.exception() is not None):
            yield running.pop(future), future.result()
