"""Running a model along a stream of frames, with its state kept if it sends only changes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.deploy.backends import Backend, open_backend
from snnkit.engine import Run
from snnkit.errors import DataError, SnnkitError, SnnkitWarning
from snnkit.model import intake

if TYPE_CHECKING:
    from snnkit.model.model import Model


class Frame(NamedTuple):
    """What `outputs` and `predict` give for a sample. Only the engine counts `operations`."""

    values: NDArray[np.float64]
    decision: Any
    operations: int | None


def runs_along(model: Model, runner: Backend, chunks: Iterable[NDArray[Any]]) -> Iterator[Run]:
    """Give a run for each chunk of one stream's spikes. Both are `[frames, steps, ...]`."""
    if not model.sends_changes:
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


def overflowed(run: Run) -> bool:
    return bool(run.counts and any(n.any() for n in run.counts.overflows.values()))


def stream(model: Model, frames: Any, backend: str) -> Generator[Frame, None, None]:
    """`Model.stream`."""
    chunks = _spikes(model, frames)
    if backend == "engine" and model.sends_changes:  # it counts a run's steps together
        chunks = (frame[None] for chunk in chunks for frame in chunk)
    warned, done = False, 0
    with open_backend(model.network, backend) as runner:
        for run in runs_along(model, runner, chunks):
            if not warned and overflowed(run):
                warned, message = True, f"values overflowed the chip's fields, from frame {done}"
                warnings.warn(message, SnnkitWarning, stacklevel=2)
            values = model.readout.ballots(model.readout.values(run.output))
            counts = [None] * len(values)
            if run.counts:
                counts = np.sum(list(run.counts.synaptic_ops.values()), axis=0).tolist()
            yield from map(Frame, values, model.readout.decide(values), counts)
            done += len(values)


def _spikes(model: Model, frames: Any) -> Iterator[NDArray[Any]]:
    if not isinstance(frames, Iterator | list | tuple):
        yield from (spikes for spikes, _ in model.encode(model.open(frames), model.batch_size))
        return
    size, first = model.batch_size, True
    for item in frames:
        if intake.is_events(item):
            raise DataError("a stream's items must be frames; give a recording by itself")
        chunk = np.atleast_1d(np.asarray(item))
        if chunk.size == math.prod(model.encoder.shape) and len(chunk) != 1:
            chunk = chunk[None]
        for start in range(0, len(chunk), size):
            spikes = model.encoder(part := chunk[start : start + size])
            if first and (doubt := model.encoder.doubt(part)):
                warnings.warn(doubt, SnnkitWarning, stacklevel=2)
            first = False
            yield spikes
