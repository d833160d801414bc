"""Reading stretches of a long AEDAT 3.1 file in any order, decoding only their own packets."""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.formats import aedat, read_recording
from snnkit.datasets.formats.binary import Bytes, little16, little32
from snnkit.datasets.formats.contents import Source, Span, check_count
from snnkit.datasets.rows import reading
from snnkit.engine.jit import kernel
from snnkit.errors import DataError
from snnkit.events import EVENT, MAX_TIME_US, Recording, Size

_PACKET_BYTES = 28
_MAX_SILENCE_US = 1_000_000
"""A camera's noise alone gives events more often, so a label that runs on longer has lost some."""


class Trial:
    """The file at `path`, of which `spans` are wanted. It is indexed when one is first read."""

    def __init__(self, path: Path, size: Size, spans: Sequence[Span]) -> None:
        self._path, self._size, self._spans = path, size, list(spans)

    def read(self, span: Span) -> Recording:
        """Read one of the spans, on a clock that starts with it."""
        header, places = self._index
        (first, stop), (start_us, stop_us) = places[span], span
        with reading(self._path), self._path.open("rb") as file:
            file.seek(first)
            content = header + file.read(stop - first)
            source = Source(self._path, io.BytesIO(content), len(content), None, None, True)
            blocks = list(aedat.read_3(source).blocks) or [np.empty(0, EVENT)]
            events = Recording.joined(Recording(block, self._size, 0, 0) for block in blocks).events
            events = Recording.of(events, self._size).between(start_us, stop_us).events
        events["t"] -= start_us
        return Recording(events, self._size, 0, stop_us - start_us)

    @cached_property
    def _index(self) -> tuple[bytes, dict[Span, tuple[int, int]]]:
        """The header, and for each span the bytes that hold it."""
        with reading(self._path), self._path.open("rb") as file:
            if not (length := self._path.stat().st_size):
                raise DataError("it is empty")
            stated = aedat.read_3(Source(self._path, file, length, None, None, True))
            start = file.tell()
            raw = np.asarray(np.memmap(file, np.uint8, "r"))
        places = np.tile([length, 0], (len(self._spans), 1))
        end, last_us, count = _locate(raw, start, np.array(self._spans), places)
        if end != length:
            read_recording(self._path)  # which says what is wrong there
            raise DataError(f"cannot read {self._path}: it is damaged at byte {end}")
        with reading(self._path):
            check_count(count, stated.stated_events)
            # Only a file that is known to be whole can be trusted to end in silence.
            end_us = stated.span[1] if stated.span and stated.stated_events is not None else last_us
            for start_us, stop_us in self._spans:
                if end_us < max(start_us, stop_us - _MAX_SILENCE_US):
                    raise DataError(
                        f"it ends before its label at {start_us} to {stop_us} us does, "
                        "so it is cut short or the labels are another file's"
                    )
        bounds = [(min(first, stop), stop) for first, stop in places.tolist()]
        return raw[:start].tobytes(), dict(zip(self._spans, bounds, strict=True))


@kernel
def _locate(
    raw: Bytes, at: int, spans: NDArray[np.int64], places: NDArray[np.int64]
) -> tuple[int, int, int]:
    """Widen `places` to the packets that meet each span. Gives the last byte, time and count."""
    last_us, count = -1, 0
    while at + _PACKET_BYTES <= len(raw):
        size, capacity, number = (
            little32(raw, at + 4),
            little32(raw, at + 16),
            little32(raw, at + 20),
        )
        kind, end = little16(raw, at), at + _PACKET_BYTES + size * capacity
        if (size | capacity) >> 31 or kind >> 15 or not size or number > capacity or end > len(raw):
            break
        if kind == 1:
            if size != 8:
                break
            base, low, high = little32(raw, at + 12) << 31, MAX_TIME_US, -1
            for index in range(number):
                t = base | little32(raw, at + _PACKET_BYTES + 8 * index + 4) & 0x7FFFFFFF
                low, high = min(low, t), max(high, t)
            for span in range(len(spans)):
                if low < spans[span, 1] and high >= spans[span, 0]:
                    places[span, 0], places[span, 1] = min(places[span, 0], at), end
            last_us, count = max(last_us, high), count + number
        at = end
    return at, last_us, count
