"""Frames of accumulated events, which a DNN can be trained on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding.base import Framer
from snnkit.encoding.counting import MAX_WINDOW_US, EventGrid, sides, whole
from snnkit.encoding.pieces import Piece, by_count, by_time, on_sensor
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, Size

POLARITIES = ("merge", "split", "signed")
MAX_FRAMES = 1 << 20
"""The most frames that one recording is cut into at once. A stream has no limit."""
_GREY = 128


@dataclass(frozen=True, eq=False, kw_only=True)
class EventFrames(EventGrid, Framer):
    """A frame for each `window_us` of a recording, or for each run of `events` events.

    A frame's `channels` share its time, or its events, evenly. `overlap` frames start within the
    length of one. `polarity` is `merge` (count all events), `split` (OFF and ON planes for each
    channel) or `signed` (128, plus ON, less OFF). `attention` is a crop that centres on each
    frame's median event. Each plane is scaled so that its busiest pixel reaches `peak`; if that
    is 0, the frames are int32 counts. Counts hold every event. Scaling would make a sliver at the
    end as bright as a whole frame, so it leaves out a last frame that is less than half filled.
    """

    window_us: int | None = None
    events: int | None = None
    channels: int = 1
    overlap: int = 1
    polarity: str = "merge"
    attention: Size | None = None
    peak: float = 1.0

    def __post_init__(self) -> None:
        if (self.window_us is None) == (self.events is None):
            raise OptionError("frames need either a window of time or a number of events")
        if self.polarity not in POLARITIES:
            raise OptionError(f"polarity must be {', '.join(POLARITIES)}, got {self.polarity!r}")
        if not 0 <= self.peak <= 1 << 16:
            raise OptionError(f"peak must be from 0 to 65536, got {self.peak}")
        by = "window_us" if self.events is None else "events"
        length = whole(by, getattr(self, by), 1, MAX_WINDOW_US)
        self._set(
            **{by: length},
            channels=whole("channels", self.channels, 1, min(length, 1 << 16)),
            overlap=whole("overlap", self.overlap, 1, min(length, 1 << 16)),
            peak=float(self.peak),
        )
        if self.attention is not None:
            if self.crop is not None:
                raise OptionError("attention is a crop that moves, so it cannot go with crop")
            self._set(attention=sides("attention", self.attention, sides("size", self.size)))
        self._check_grid(self.channels * self._polarities)

    @property
    def shape(self) -> tuple[int, int, int]:
        width, height = self.resize or self.view
        return self.channels * self._polarities, height, width

    def windows(self, sample: Any) -> list[Any]:
        recording = on_sensor(sample, self.size)
        length = len(recording) if self.events else recording.duration_us
        frames = length * self.overlap // (self.events or self.window_us or 1)
        if frames > MAX_FRAMES:
            raise DataError(f"the recording would make {frames} frames; the most is {MAX_FRAMES}")
        return super().windows(recording)

    def __call__(self, samples: Iterable[Any]) -> NDArray[Any]:
        pieces = self._pieces(samples)
        planes, *area = self.shape
        counts = np.zeros((len(pieces), self.channels, self._polarities, math.prod(area)), np.int32)
        off_counts = -1 if self.polarity == "signed" else 1
        for piece, out in zip(pieces, counts, strict=True):
            corner = self.corner(piece)
            if self.events is None:
                self._add(piece, out, corner, off_counts)
                continue
            edges = -(-np.arange(self.channels + 1) * self.events // self.channels)
            for channel in range(self.channels):
                part = piece.with_events(piece.events[edges[channel] : edges[channel + 1]])
                self._add(part, out[channel : channel + 1], corner, off_counts)
        return self._scaled(counts.reshape(len(pieces), planes, *area))

    @property
    def _polarities(self) -> int:
        return 2 if self.polarity == "split" else 1

    @property
    def view(self) -> Size:
        return self.attention or super().view

    def _cut(self, chunks: Iterable[Recording]) -> Iterator[Piece]:
        if self.window_us is not None:
            return by_time(chunks, self.window_us, self.overlap, slivers=not self.peak)
        return by_count(chunks, self.events or 1, self.overlap, slivers=not self.peak)

    def corner(self, piece: Recording) -> Size:
        """The top left of the view. The attention window stays on the sensor."""
        if self.attention is None or not len(piece):
            return 0, 0
        left, top = (
            min(max(int(np.median(piece.events[axis])) - side // 2, 0), room - side)
            for axis, side, room in zip("xy", self.attention, self.size, strict=True)
        )
        return left, top

    def _scaled(self, counts: NDArray[np.int32]) -> NDArray[Any]:
        signed = self.polarity == "signed"
        if not self.peak:
            return counts + np.int32(_GREY) if signed else counts
        busiest = (np.abs(counts) if signed else counts).max((2, 3), keepdims=True, initial=1)
        frames: NDArray[Any] = np.divide(counts, busiest, dtype=np.float32)
        if signed:
            frames = (frames * (_GREY - 1) + _GREY) / 255
        frames *= self.peak
        return frames
