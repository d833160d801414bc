"""One stream of frames: cutting it into batches, running along it, and reading each frame out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.deploy.backends import Backend
from snnkit.engine import Run
from snnkit.errors import DataError, SnnkitError
from snnkit.model import intake
from snnkit.model.doubts import Overflows
from snnkit.model.readouts import Readout


class Frame(NamedTuple):
    """What `outputs` and `predict` give for a sample. Only the engine counts `operations`."""

    values: NDArray[np.float64]
    decision: Any
    operations: int | None


def batches(items: Iterable[Any], shape: tuple[int, ...], size: int) -> Iterator[NDArray[Any]]:
    """Frames of `shape`, or chunks of them, in batches of at most `size`. None waits for more."""
    for item in items:
        if intake.is_events(item):
            raise DataError("a stream's items must be frames; give a recording by itself")
        chunk = np.atleast_1d(np.asarray(item))
        if chunk.size == math.prod(shape) and len(chunk) != 1:
            chunk = chunk[None]
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]


def runs_along(runner: Backend, chunks: Iterable[NDArray[Any]], keep_state: bool) -> Iterator[Run]:
    """Give a run for each chunk of one stream's spikes. Both are `[frames, steps, ...]`."""
    if not keep_state:
        yield from map(runner.run, chunks)
        return
    errors = []

    def as_steps() -> Iterator[NDArray[Any]]:
        try:
            yield from (spikes.swapaxes(0, 1) for spikes in chunks)
        except SnnkitError as error:  # Lava reads ahead, and still owes the frames before it
            errors.append(error)

    for run in runner.stream(as_steps()):
        yield replace(run, output=run.output.swapaxes(0, 1))
    if errors:
        raise errors[0]


def read_out(readout: Readout, runs: Iterable[Run]) -> Iterator[Frame]:
    """Each frame of one stream's runs."""
    overflows, done = Overflows(), 0
    for run in runs:
        overflows.add(run)
        overflows.warn(f"from frame {done}")
        values = readout.ballots(readout.values(run.output))
        counts = [None] * len(values)
        if run.counts:
            counts = np.sum(list(run.counts.synaptic_ops.values()), axis=0).tolist()
        yield from map(Frame, values, readout.decide(values), counts)
        done += len(values)
