"""From a data set to batches of windows: samples are checked, filtered and cut as they are read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.datasets.npz import texts
from snnkit.encoding import Encoder, Framed, Framer, RawSpikes, fit_images, parse
from snnkit.encoding.framed import as_framer
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, as_recording
from snnkit.filters import Filter, apply

_READ_AT_ONCE = 32
_HELD_BYTES = 1 << 27
"""A batch ends early at this much raw input, as its windows keep their recordings in memory."""


class Windows(NamedTuple):
    """`pieces[i]` is of sample `owners[i]`. With them, the first `done` samples are complete."""

    pieces: Any
    owners: NDArray[np.intp]
    done: int


def is_events(sample: Any) -> bool:
    """Whether this is one recording, or its bare events."""
    return isinstance(sample, Recording) or (
        isinstance(sample, np.ndarray) and sample.dtype.names is not None
    )


def recorded(data: Any, key: str) -> tuple[str, ...]:
    """The SPECs of the `encoder` or `filters` that made `data`, if `data frames` wrote it."""
    is_path = isinstance(data, str | os.PathLike)
    if is_path and (path := Path(data)).suffix.lower() == ".npz" and is_zipfile(path):
        return texts(path, key)
    return ()


def check_made_by(data: Any, framer: Framer) -> None:
    """Refuse a file of frames that records another encoder than `framer`."""
    for spec in recorded(data, "encoder"):
        if spec and as_framer(parse(spec)) != framer:
            raise OptionError(f"the frames in {data} were made by another encoder, {spec}")


def what_it_takes(stage: Encoder | Framer) -> str:
    """For a model that has no sensor."""
    if isinstance(stage, RawSpikes):
        return "the model takes ready spikes (`snnkit export --encoder` gives it an encoder)"
    return "the model takes images"


def admitted(data: Dataset, stage: Encoder | Framer, filters: Sequence[Filter]) -> Dataset:
    """`data`, whose samples are checked against `stage` and filtered when they are read."""

    def admit(samples: Any) -> Any:
        sensor, framed = stage.sensor, isinstance(stage, Framed | Framer)
        if not is_events(samples[0]):
            if sensor and not framed:
                raise DataError("the model takes recordings of events, but these are images")
            unshaped = (framed and not sensor) or isinstance(stage, RawSpikes)
            return samples if unshaped else _fitted(samples, stage)
        if not sensor:
            raise DataError(f"{what_it_takes(stage)}, but these are recordings of events")
        return [apply(filters, as_recording(sample, sensor)) for sample in samples]

    return data.mapped(admit)


def windows(data: Dataset, stage: Encoder | Framer, size: int) -> Iterator[Windows]:
    """Cut samples that are `admitted` into batches of at most `size` windows."""
    if not stage.sensor and not isinstance(stage, Framed | Framer):
        for start, (samples, _) in zip(range(0, len(data), size), data.batches(size), strict=True):
            done = start + len(samples)
            yield Windows(samples, np.arange(start, done), done)
        return
    pieces: list[Any] = []
    owners: list[int] = []
    held = 0
    for owner, sample in enumerate(one_by_one(data)):
        for piece in cut(data, owner, sample, stage):
            if len(pieces) == size or (held > _HELD_BYTES and owner != owners[-1]):
                yield Windows(pieces, np.array(owners), owner)
                pieces, owners, held = [], [], 0
            if owners[-1:] != [owner]:
                held += getattr(sample, "events", sample).nbytes
            pieces.append(piece)
            owners.append(owner)
    yield Windows(pieces, np.array(owners), len(data))


def one_by_one(data: Dataset) -> Iterator[Any]:
    """The samples, read a few at a time and without their labels."""
    for start in range(0, len(data), _READ_AT_ONCE):
        yield from data.read(np.arange(start, min(start + _READ_AT_ONCE, len(data))))


def cut(data: Dataset, index: int, sample: Any, stage: Encoder | Framer) -> Iterator[Any]:
    """The windows of `sample`, at least one. An error names it by its `index` in `data`."""
    try:
        pieces = iter(stage.windows(sample) if is_events(sample) else (sample,))
        if (first := next(pieces, None)) is None:
            raise DataError("it is too short for one window")
        yield first
        yield from pieces
    except DataError as error:
        raise DataError(f"cannot use sample {index} of {data.name}: {error}") from error


def _fitted(samples: Any, stage: Encoder | Framer) -> NDArray[np.float32]:
    try:
        return fit_images(samples, stage.shape)
    except DataError as error:
        if stage.sensor:
            raise DataError(f"they are neither recordings nor ready frames: {error}") from error
        raise
