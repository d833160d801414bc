"""The threads of a running Dask cluster as workers. We only connect: nothing here listens."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import platform
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker
from distributed.versions import VersionMismatchWarning

from snnkit.errors import BackendError, OptionError, SnnkitError, SnnkitWarning
from snnkit.parallel import beside
from snnkit.parallel.child import Job, packed, unpacked

_CONNECT_S = 5
_FETCH_S = 60
_LOOK_S = 0.5
"""How often to look for workers that have come or gone."""


@contextmanager
def connected(cluster: str | os.PathLike[str] | Client) -> Iterator[Client]:
    """A client that is given stays open."""
    if isinstance(cluster, Client):
        yield cluster
        return
    if not isinstance(cluster, str | os.PathLike):
        kind = type(cluster).__name__
        raise OptionError(f"cluster must be an address, a scheduler file or a Client, got {kind}")
    address = _address(os.fspath(cluster))
    with _quiet():
        try:
            with warnings.catch_warnings():  # its table of versions takes many lines
                warnings.simplefilter("ignore", VersionMismatchWarning)
                client: Any = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, asyncio.TimeoutError) as error:
            raise BackendError(f"no Dask scheduler answers at {address}") from error
        except Exception as error:
            raise BackendError(f"cannot use {address} as a scheduler: {_line(error)}") from error
        with client:
            yield client


def _address(given: str) -> str:
    if not Path(given).is_file():
        if given.rpartition(":")[2].isdecimal() and ":" in given:
            return given
        raise OptionError(
            f"{given!r} is neither a scheduler file nor an address such as tcp://127.0.0.1:8786"
        )
    try:
        return str(json.loads(Path(given).read_bytes())["address"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise OptionError(f"{given} is not a Dask scheduler file") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The client logs a traceback for each failure that we put in one line."""
    logger = logging.getLogger("distributed.client")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _line(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), type(error).__name__)


class DaskWorkers:
    """Items wait here until a worker has room, so that one that joins late gets its share.

    The job is the result of a task. The scheduler therefore copies it to whichever worker needs
    it, makes it again if those are lost, and forgets it when we leave or are killed.
    """

    def __init__(self, client: Any, work: Callable[[Any], Any], most: int | None) -> None:
        self._client, self._most = client, most
        self._threads: dict[str, int] | None = None
        self._waiting: deque[tuple[Future[Any], bytes]] = deque()
        self._running: dict[Any, tuple[Future[Any], str]] = {}
        self._changed, self._closed = threading.Event(), False
        self._failure: SnnkitError | None = None
        job = Job.of(work)
        self._look()
        while not self._threads:
            time.sleep(_LOOK_S)
            self._look()
        self._job: Any = self._send(Job, *job, key=f"snnkit_job-{job.name}")
        self._feeder: threading.Thread = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    @property
    def size(self) -> int:
        threads = max(1, sum((self._threads or {}).values()))
        return min(threads, self._most or threads)

    def submit(self, item: Any) -> Future[Any]:
        if self._failure:  # of the cluster, which must not pass for that of every item to come
            raise self._failure
        future = Future[Any]()
        self._waiting.append((future, packed(item)))
        self._changed.set()
        return future

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._feeder.join()
        self._fail(BackendError("the workers were closed"))
        with suppress(Exception):  # a scheduler that is gone has nothing to forget
            self._client.cancel([self._job])

    def _feed(self) -> None:
        looked = time.monotonic()
        while not self._closed:
            try:
                if self._failure:
                    self._fail(self._failure)
                else:
                    self._collect()
                    if time.monotonic() > looked + _LOOK_S:
                        self._look()
                        looked = time.monotonic()
                    self._hand_out()
            except SnnkitError as error:
                self._failure = error
            except Exception as error:
                self._failure = BackendError(f"the Dask cluster failed: {_line(error)}")
            self._changed.wait(_LOOK_S)
            self._changed.clear()

    def _look(self) -> None:
        try:
            threads = self._client.nthreads()
        except Exception as error:
            raise BackendError("the Dask scheduler no longer answers") from error
        if new := threads.keys() - (self._threads or {}).keys():
            for worker in new - self._checked(sorted(new)):
                del threads[worker]
        elif not threads and self._threads != {}:
            message = "the Dask scheduler has no workers; waiting for one to join"
            warnings.warn(message, SnnkitWarning, stacklevel=1)
        self._threads = threads

    def _checked(self, workers: list[str]) -> set[str]:
        """Those that answer. What they are asked needs nothing but the standard library."""
        answered = set(workers)
        asked: dict[str, tuple[Callable[..., str], tuple[str, ...], int | None]] = {
            "Python": (platform.python_version, (), 2),
            "snnkit": (version, ("snnkit",), None),
        }
        for name, (ask, arguments, parts) in asked.items():
            ours = ask(*arguments)
            found = self._client.run(ask, *arguments, workers=workers, on_error="return")
            for worker, theirs in found.items():
                if isinstance(theirs, ImportError):
                    raise BackendError(f"the Dask worker at {worker} has no {name} installed")
                if not isinstance(theirs, str):
                    answered.discard(worker)
                elif theirs.split(".")[:parts] != ours.split(".")[:parts]:
                    raise BackendError(
                        f"the Dask worker at {worker} has {name} {theirs}, but this is {ours}"
                    )
        return answered

    def _hand_out(self) -> None:
        """Each thread may have one item in reserve, which hides the time on the network."""
        threads = self._threads or {}
        load = Counter(worker for _, worker in self._running.values())
        room = 2 * sum(threads.values())
        while self._waiting and len(self._running) < min(room, self._most or room):
            future, item = self._waiting.popleft()
            if not future.set_running_or_notify_cancel():
                continue
            # Left to itself, the scheduler would crowd the items where the job already is.
            worker = min(threads, key=lambda name: load[name] / threads[name])
            load[worker] += 1
            place = {"workers": [worker], "allow_other_workers": True}
            try:
                task = self._send(beside.do, self._client.id, self._job, item, **place)
            except BaseException:
                future.set_exception(BackendError("the Dask scheduler no longer answers"))
                raise
            self._running[task] = future, worker
            task.add_done_callback(lambda _: self._changed.set())

    def _send(self, *call: Any, **options: Any) -> Any:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.submit(*call, pure=False, **options)

    def _collect(self) -> None:
        for task in [task for task in self._running if task.done()]:
            try:
                outcome = task.result(timeout=_FETCH_S)
            except asyncio.TimeoutError:  # lost with its worker, and being done again
                continue
            except KilledWorker:
                outcome = BackendError("Dask workers died again and again on the same task")
            except Exception as error:
                lost = task.cancelled()
                cause = "the scheduler is gone, or has cancelled a task" if lost else _line(error)
                outcome = BackendError(f"the Dask cluster failed: {cause}")
            future, _ = self._running.pop(task)
            task.release()
            try:
                if isinstance(outcome, BackendError):
                    raise outcome
                future.set_result(unpacked(outcome))
            except Exception as error:
                future.set_exception(error)

    def _fail(self, error: SnnkitError) -> None:
        while self._running:
            task, (future, _) = self._running.popitem()
            task.release()
            future.set_exception(error)
        while self._waiting:
            future, _ = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
