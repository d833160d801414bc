"""Running a data set on Lava's simulator, with a runtime in each of several workers."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.deploy.backends import Backend, open_backend
from snnkit.engine import Run
from snnkit.model.intake import Windows
from snnkit.model.model import Model, WindowMeans
from snnkit.network import Network
from snnkit.parallel import open_workers, thread_count, uses_cluster


def spread_runs(
    model: Model, data: Dataset, backend: str
) -> Iterator[tuple[NDArray[np.float64], Run]]:
    """As `Model.runs`. The data is read and encoded here, so workers get spikes alone."""
    runtimes = None if uses_cluster() else _local_runtimes(model, data)
    if backend != "lava" or runtimes == 1:
        yield from model.runs(data, backend)
        return
    pool, ahead = WindowMeans(), deque[tuple[list[Future[Any]], Windows]]()

    def oldest() -> tuple[NDArray[np.float64], Run]:
        parts, batch = ahead.popleft()
        output = np.concatenate([part.result() for part in parts])
        return pool.add(model.readout.ballots(model.readout.values(output)), batch), Run(output, {})

    with open_workers(_OnLava(model.network), runtimes) as workers:
        for spikes, batch in model.encode(data, model.batch_size):
            # A batch is cut up only if there are too few to go round.
            count = min(len(spikes), -(-workers.size * len(spikes) // len(data)))
            parts = np.array_split(spikes, count)
            ahead.append(([workers.submit(part) for part in parts], batch._replace(pieces=())))
            while sum(len(sent) for sent, _ in ahead) > 2 * workers.size:
                yield oldest()
        while ahead:
            yield oldest()


def _local_runtimes(model: Model, data: Dataset) -> int:
    """A runtime is an OS process for each population and connection, and is slow to start."""
    processes = len(model.network.populations) + len(model.network.connections)
    return max(1, min(thread_count() // processes, len(data) // model.batch_size))


class _OnLava:
    """Compiles the network in the worker, and keeps it running for as long as it is held."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @cached_property
    def _backend(self) -> Backend:
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        return stack.enter_context(open_backend(self._network, "lava"))

    def __call__(self, spikes: NDArray[Any]) -> NDArray[Any]:
        return self._backend.run(spikes).output
