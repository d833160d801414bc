"""Counting events into pixels: the one kernel, and what time bins and frames share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding.base import Stage
from snnkit.encoding.pieces import Piece, on_sensor
from snnkit.engine.jit import kernel
from snnkit.errors import DataError, OptionError
from snnkit.events import MAX_SIDE, Events, Recording, Size

MAX_WINDOW_US = 3600 * 10**6
MAX_VALUES = 1 << 31
"""The most values that one piece may become."""


def whole(field: str, value: Any, low: int, high: int) -> int:
    """Check a setting that is a whole number."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise OptionError(f"{field} must be a whole number from {low} to {high}, got {value!r}")
    return int(value)


def sides(field: str, value: Any, within: Size = (MAX_SIDE, MAX_SIDE)) -> Size:
    """Check a width and a height. One number is a square."""
    pair = (value, value) if np.ndim(value) == 0 else tuple(value)
    if len(pair) != 2:
        raise OptionError(f"{field} must be a width and a height, got {value!r}")
    return (
        whole(f"the width of {field}", pair[0], 1, within[0]),
        whole(f"the height of {field}", pair[1], 1, within[1]),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class EventGrid(Stage):
    """Takes recordings from a sensor of `size`, or a smaller one, which lies at its top left.

    `crop` is the width and height kept, from the top left; beyond the sensor it is empty.
    `resize` is what that shrinks to: column `x` goes to `x * resize[0] // crop[0]`, and rows alike.
    """

    size: Size
    crop: Size | None = None
    resize: Size | None = None

    @property
    def sensor(self) -> Size:
        return self.size

    @abstractmethod
    def _cut(self, chunks: Iterable[Recording]) -> Iterator[Piece]: ...

    def stream(self, chunks: Iterable[Any]) -> Iterator[Piece]:
        """The pieces that `windows` gives of the joined chunks, each as soon as it is whole."""
        return self._cut(on_sensor(chunk, self.size) for chunk in chunks)

    def windows(self, sample: Any) -> list[Any]:
        """Cut a recording, or bare events, into the pieces that each take one run."""
        return [sample] if isinstance(sample, Piece) else list(self.stream([sample]))

    def _check_grid(self, planes: int) -> tuple[int, int]:
        """Check the fields, and give the height and width of the output."""
        self._set(size=sides("size", self.size))
        if self.crop is not None:
            self._set(crop=sides("crop", self.crop))
        if self.resize is not None:
            self._set(resize=sides("resize", self.resize, self.view))
        width, height = self.resize or self.view
        if planes * width * height > MAX_VALUES:
            raise OptionError(f"{planes} planes of {width} x {height} are over 2**31 values")
        return height, width

    def _pieces(self, samples: Iterable[Any]) -> list[Recording]:
        """A batch as pieces. A sample that is not cut yet must make just one."""
        if isinstance(samples, Recording) or getattr(samples, "dtype", np.dtype(int)).names:
            raise DataError("an encoder takes a list of recordings, got one recording")
        pieces = []
        for sample in samples:
            if len(cut := self.windows(sample)) != 1:
                raise DataError(f"a recording makes {len(cut)} windows; cut it with `windows`")
            pieces.append(on_sensor(cut[0], self.size))
        return pieces

    @property
    def view(self) -> Size:
        """The width and height of the part of the sensor that is counted."""
        return self.crop or self.size

    @cached_property
    def _offsets(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Where each column and each row in view starts in a flat plane of the output."""
        width, height = self.resize or self.view
        columns = np.arange(self.view[0]) * width // self.view[0]
        rows = np.arange(self.view[1]) * height // self.view[1] * width
        return columns.astype(np.uint32), rows.astype(np.uint32)

    def _add(
        self, piece: Recording, out: NDArray[Any], corner: Size = (0, 0), off_counts: int = 1
    ) -> None:
        """Count a piece into `out[bin, polarity, pixel]`, whose bins share its span evenly."""
        _count(
            piece.events,
            piece.start_us,
            piece.duration_us,
            *corner,
            *self._offsets,
            off_counts,
            out,
        )


@kernel
def _count(
    events: Events,
    start_us: int,
    span_us: int,
    left: int,
    top: int,
    columns: NDArray[np.uint32],
    rows: NDArray[np.uint32],
    off_counts: int,
    out: NDArray[Any],
) -> None:
    bins, polarities = out.shape[:2]
    width, height = np.uint64(len(columns)), np.uint64(len(rows))
    index = np.uint64(0)  # unsigned, so that no index is tested for counting from the end
    for step in range(bins):
        stop_us = start_us + span_us - (bins - 1 - step) * span_us // bins
        planes = out[step]
        while index < np.uint64(len(events)) and events[index].t < stop_us:
            event = events[index]
            x, y, on = np.uint64(event.x - left), np.uint64(event.y - top), event.p & 1
            if x < width and y < height:
                plane = np.uint64(on & (polarities - 1))
                planes[plane, rows[y] + columns[x]] += off_counts + on * (1 - off_counts)
            index += np.uint64(1)


def occurrence_map(recordings: Iterable[Any], size: Size) -> NDArray[np.int64]:
    """How many events each pixel `[y, x]` of a sensor of `size` has, over all `recordings`."""
    width, height = size = sides("size", size)
    counts = np.zeros((1, 1, height * width), np.int64)
    offsets = np.arange(width, dtype=np.uint32), np.arange(height, dtype=np.uint32) * width
    for sample in recordings:
        seen = on_sensor(sample, size)
        _count(seen.events, seen.start_us, seen.duration_us, 0, 0, *offsets, 1, counts)
    return counts.reshape(height, width)
