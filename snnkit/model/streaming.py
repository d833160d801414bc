"""Running a model over inputs of any length, and giving each decision as it is made."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.images import is_image
from snnkit.deploy.backends import Backend, open_backend
from snnkit.encoding import EventFrames, LaneFrames
from snnkit.errors import OptionError, SnnkitError
from snnkit.events import parse_time_us
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.filters.chains import merged
from snnkit.model import fitting
from snnkit.model.doubts import Overflows, doubting
from snnkit.model.frames import runs_along
from snnkit.model.model import Model, as_model
from snnkit.model.sliding import Input, InputAttack, Slider, Window, expanded, stage_of

_BATCH_RUNS = 64
"""Enough to spread the cost of a call, and few enough that lines keep coming."""
_BATCH_SLOW_RUNS = 8
"""The same for lane images, and for windows that are attacked."""


class Decision(NamedTuple):
    """A class's index or a mask, for the time from `start_us` up to `t_us` on the input's clock.

    `whole` marks one that pools all the frames of its input. `seen` is what the encoder was given.
    """

    input: str
    start_us: int
    t_us: int
    value: Any
    whole: bool = False
    seen: Any = None


@dataclass
class Throughput:
    """What a run has got through so far. `seconds` counts reading, and compiling too."""

    windows: int = 0
    events: int = 0
    input_us: int = 0
    seconds: float = 0.0

    @property
    def real_time_factor(self) -> float:
        return self.input_us / 1e6 / self.seconds if self.seconds else 0.0


def decisions(
    model: Model | PathLike,
    inputs: Iterable[PathLike | BufferedIOBase],
    *,
    backend: str = "engine",
    filters: Filters = (),
    stride: str | None = None,
    fit: str | None = None,
    attack: InputAttack | None = None,
    throughput: Throughput | None = None,
    **reading: Any,
) -> Generator[Decision, None, None]:
    """Decide on recordings, images, folders and pipes in turn; `-` is stdin.

    The back end is held until the generator ends or is closed. `throughput` is kept up to date.
    `attack`, such as a `snnkit.attacks.streams.StreamAttack`, sits in front of the filters.
    A model that sends changes keeps its state along each recording, pipe, file of frames, folder
    of images or run of image files, and starts the next from rest.
    """
    model, tally, began = as_model(model), throughput or Throughput(), time.perf_counter()
    if (stride_us := None if stride is None else parse_time_us(stride)) == 0:
        raise OptionError("the stride must be 1us or more")
    if fit is not None and fit not in fitting.RULES:
        raise OptionError(f"fit must be one of {', '.join(fitting.RULES)}, got {fit!r}")
    slider = Slider(model, merged(filters, model.filters), stride_us, fit, reading, attack)
    streams = _streams([_as_input(given) for given in inputs], model)
    windows = ((window for source in sources for window in slider(source)) for sources in streams)
    size = _BATCH_SLOW_RUNS if attack or isinstance(stage_of(model), LaneFrames) else _BATCH_RUNS
    pooled = isinstance(stage_of(model), EventFrames)
    whole: Decision | None = None
    total: Any = 0.0
    count = reached_us = 0

    def pool() -> Iterator[Decision]:
        if pooled and whole and count > 1:
            yield whole._replace(value=model.readout.decide(total[None] / count)[0])

    with open_backend(model.network, backend) as runner:
        batches = (_batched(stream, size, model.batch_size) for stream in windows)
        for window, ballot in _ballots(model, runner, batches):
            name, pieces, start_us, stop_us, events, first = window
            if first or not whole:
                yield from pool()
                whole = Decision(name, start_us, 0, 0, whole=True)
                total, count, reached_us = 0.0, 0, start_us
            whole, total, count = whole._replace(t_us=stop_us), total + ballot, count + 1
            tally.windows += 1
            tally.events += events
            tally.input_us += stop_us - reached_us
            tally.seconds, reached_us = time.perf_counter() - began, stop_us
            value = model.readout.decide(ballot[None])[0]
            yield Decision(name, start_us, stop_us, value, seen=pieces[-1])
        yield from pool()


def _as_input(given: PathLike | BufferedIOBase) -> Input:
    if isinstance(given, BufferedIOBase):
        return given
    return cast(BufferedIOBase, sys.stdin.buffer) if str(given) == "-" else Path(given)


def _streams(inputs: list[Input], model: Model) -> list[list[Input]]:
    """The files and pipes, in groups along which the model's state is kept."""

    def is_frame(source: Input) -> bool:
        return isinstance(source, Path) and is_image(source) and source.is_file()

    streams: list[list[Input]] = []
    for are_frames, given in groupby(inputs, is_frame):
        for sources in [list(given)] if are_frames else [expanded(one, model) for one in given]:
            streams += [list(sources)] if is_frame(sources[0]) else [[one] for one in sources]
    return streams if model.sends_changes else [[one for stream in streams for one in stream]]


def _batched(windows: Iterator[Window], *limits: int) -> Iterator[list[Window]]:
    """A pipe's window never waits for the next. Bad input spares the windows before it."""
    batch: list[Window] = []
    try:
        for window in windows:
            batch.append(window)
            if window.input == "-" or (len(batch) + 1) * len(window.pieces) > min(limits):
                yield batch
                batch = []
    except SnnkitError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _ballots(
    model: Model, runner: Backend, streams: Iterable[Iterable[list[Window]]]
) -> Iterator[tuple[Window, NDArray[np.float64]]]:
    """Each window with the mean of its runs' ballots, as `Model.outputs` has it."""
    waiting: deque[list[Window]] = deque()
    encode, overflows = doubting(model.encoder), Overflows()

    def encoded(batch: list[Window]) -> NDArray[Any]:
        waiting.append(batch)
        return encode([piece for window in batch for piece in window.pieces])

    for batches in streams:
        for run in runs_along(runner, map(encoded, batches), model.sends_changes):
            batch = waiting.popleft()
            overflows.add(run)
            overflows.warn(f"on {batch[0].input}")
            ballots = model.readout.ballots(model.readout.values(run.output))
            means = ballots.reshape(len(batch), -1, *ballots.shape[1:]).mean(axis=1)
            yield from zip(batch, means, strict=True)
