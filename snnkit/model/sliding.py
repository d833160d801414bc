"""From files, folders and pipes to the windows that each get one decision."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from snnkit import filters
from snnkit.datasets.folders import files_under
from snnkit.datasets.formats import read_chunks, read_stream
from snnkit.datasets.images import is_image, read_image
from snnkit.datasets.recordings import is_recording, is_sample
from snnkit.datasets.simulator.lanes import DURATION_US, grey_frame
from snnkit.encoding import EventFrames, Framed, LaneFrames, TimeBins
from snnkit.encoding.framed import BinFrames
from snnkit.encoding.pieces import Piece, by_time
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording
from snnkit.model import fitting, intake
from snnkit.model.model import Model

Input = Path | BufferedIOBase


class Window(NamedTuple):
    """Each of `pieces` takes one run. An image has no time, so its span is 0 to 0."""

    input: str
    pieces: Sequence[Any]
    start_us: int = 0
    stop_us: int = 0
    events: int = 0
    """Those of the input that were read, before any filter, since the last window."""
    first: bool = True
    """Whether this opens its input."""


class InputAttack(Protocol):
    """Changes the input, once that is on the model's sensor and before any filter."""

    def image(self, image: Any) -> Any: ...

    def stream(
        self, chunks: Iterable[Recording], stride_us: int | None, live: bool
    ) -> Iterator[Recording]: ...


def stage_of(model: Model) -> Any:
    """The part of the model that takes raw input, and so sets its windows."""
    stage = model.encoder.framer if isinstance(model.encoder, Framed) else model.encoder
    return stage.bins if isinstance(stage, BinFrames) else stage


def window_us(stage: TimeBins | EventFrames | LaneFrames) -> int:
    """The time that one decision covers, or 0 if that goes by a number of events."""
    if isinstance(stage, TimeBins):
        return (stage.held or stage.steps) * stage.bin_us
    return DURATION_US if isinstance(stage, LaneFrames) else stage.window_us or 0


def expanded(given: Input, model: Model) -> Sequence[Input]:
    """A folder's files of the kind that the model takes, without DET's labels."""
    if not isinstance(given, Path) or given.is_file():
        return [given]
    if not given.is_dir():
        missing = os.strerror(errno.ENOENT)
        reason = "it is not a regular file; pipe it to -" if given.exists() else missing
        raise DataError(f"cannot read {given}: {reason}")
    sensor, lanes = model.encoder.sensor, isinstance(stage_of(model), LaneFrames)

    def wanted(path: Path) -> bool:
        if is_image(path):
            return not sensor and not (lanes and "labels" in path.relative_to(given).parts)
        return bool(sensor or lanes) and is_sample(path) and is_recording(path)

    if not (files := files_under(given, wanted)):
        raise DataError(f"{given} holds no {'recordings' if sensor else 'images'}")
    return files


@dataclass(frozen=True)
class Slider:
    """Cuts inputs into windows for `model`. `reading` has the options of `read_chunks`."""

    model: Model
    filters: Sequence[filters.Filter]
    stride_us: int | None
    fit: str | None
    reading: Mapping[str, Any]
    attack: InputAttack | None = None

    def __call__(self, given: Input) -> Iterator[Window]:
        if isinstance(given, Path) and (is_image(given) or given.suffix.lower() == ".npz"):
            return map(self._attacked, self._images(given))
        return self._recording(given)

    def _attacked(self, window: Window) -> Window:
        if not self.attack:
            return window
        return window._replace(pieces=[self.attack.image(image) for image in window.pieces])

    def _images(self, path: Path) -> Iterator[Window]:
        if self.filters != self.model.filters or self.stride_us:
            raise OptionError(f"--filter and --stride act on events, but {path} has none")
        stage = stage_of(self.model)
        if not is_image(path):
            for index, sample in enumerate(intake.one_by_one(self.model.open(path))):
                yield Window(f"{path}[{index}]", [sample])
        elif stage.sensor:
            raise DataError(f"the model takes recordings of events, but {path} is an image")
        elif not isinstance(stage, LaneFrames):
            yield Window(str(path), [read_image(path, self.model.encoder.shape)])
        else:
            if len(image := read_image(path)) > 1:
                image = read_image(path, (1, *image.shape[1:]))
            if image.shape != stage.shape:
                rule = fitting.rule_for(
                    (image.shape[2], image.shape[1]), stage.size, self.fit, True
                )
                image = fitting.fit_image(image[0], stage.size, rule)[None]
            yield Window(str(path), [image])

    def _recording(self, given: Input) -> Iterator[Window]:
        name, stage = str(given) if isinstance(given, Path) else "-", stage_of(self.model)
        if not isinstance(stage, TimeBins | EventFrames | LaneFrames):
            raise DataError(f"{intake.what_it_takes(stage)}, but {name} is none")
        seen = [0]

        def counted(chunks: Iterable[Recording]) -> Iterator[Recording]:
            seen[0] = 0  # a mask filter reads a file more than once
            for chunk in chunks:
                seen[0] += len(chunk)
                yield chunk

        def fed(chunks: Iterable[Recording]) -> Iterator[Recording]:
            if not self.attack:
                return counted(chunks)
            rule, chunks = self._opened(name, counted(chunks))
            fitted = (fitting.fit_events(chunk, stage.size, rule) for chunk in chunks)
            return self.attack.stream(fitted, self.stride_us, not isinstance(given, Path))

        options = {**self.reading, "default_size": stage.size}
        if isinstance(given, Path):
            read = partial(read_chunks, given, **options)
            chunks = filters.stream(self.filters, lambda: fed(read()))
        elif any(isinstance(f, filters.Mask) and not f.window_us for f in self.filters):
            raise OptionError("on a stream a mask filter needs a window, such as mask:window=1s")
        else:
            chunks = filters.stream(self.filters, fed(read_stream(given, **options)))
        rule, chunks = self._opened(name, chunks)
        told = 0
        for index, (span, pieces) in enumerate(self._cut(stage, chunks, rule)):
            yield Window(name, pieces, span.start_us, span.stop_us, seen[0] - told, not index)
            told = seen[0]

    def _opened(self, name: str, chunks: Iterator[Recording]) -> tuple[str, Iterator[Recording]]:
        """The rule that fits chunks to the model's sensor, and the chunks."""
        first, stage = next(chunks), stage_of(self.model)
        if not first.duration_us:
            raise DataError(f"{name} has no events")
        rule = fitting.rule_for(first.size, stage.size, self.fit, isinstance(stage, LaneFrames))
        return rule, chain([first], chunks)

    def _cut(
        self, stage: TimeBins | EventFrames | LaneFrames, chunks: Iterable[Recording], rule: str
    ) -> Iterator[tuple[Piece, list[Any]]]:
        if isinstance(stage, LaneFrames):
            for span in self._slid(chunks, DURATION_US):
                grey = np.divide(grey_frame(span), 255, dtype=np.float32)
                yield span, [fitting.fit_image(grey, stage.size, rule)[None]]
            return
        chunks = (fitting.fit_events(chunk, stage.size, rule) for chunk in chunks)
        if isinstance(stage, TimeBins):
            for span in self._slid(chunks, window_us(stage), stage.first_us):
                held = by_time([span], stage.bin_us, pieces=stage.held)
                yield span, list(held) if stage.held else [span]
        elif not self.stride_us:
            yield from ((span, [span]) for span in stage.stream(chunks))
        elif stage.window_us:
            yield from ((span, [span]) for span in self._slid(chunks, stage.window_us))
        else:
            raise OptionError("--stride is a time, but the model's frames go by a number of events")

    def _slid(self, chunks: Iterable[Recording], length_us: int, at_us: int = 0) -> Iterator[Piece]:
        """Windows a stride apart, in such a phase that one of them starts `at_us` in."""
        stride_us = self.stride_us or length_us
        phase_us = min(at_us, at_us % stride_us)
        return by_time(chunks, length_us, Fraction(length_us, stride_us), phase_us, slivers=False)
