"""Prophesee's formats: DAT, which N-CARS uses, and the raw streams EVT2 and EVT3."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.formats import binary
from snnkit.datasets.formats.binary import Bytes, Codec, State, little16, little32, put, unwrapped
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.engine.jit import kernel
from snnkit.errors import DataError
from snnkit.events import Events, Recording

# Events can begin with the byte for "%" too, so a header's line must also be text.
HEADER_LINE = re.compile(rb"% [^\x00-\x08\x0a-\x0c\x0e-\x1f]{2,}\n")
_EVENT_TYPES = (b"\x00\x08", b"\x0c\x08")
"""A DAT file's event type, 2D or change detection, and the bytes in each event."""
_SENSORS = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}


def read(source: Source) -> Contents:
    """Read whichever of the three formats the header names."""
    header = binary.read_header(source, HEADER_LINE, b"% end")
    size = binary.size_in(header)
    # A DAT file that was made from a raw one keeps the line that names the raw format.
    raw = re.search(r"(?im)^% (?:evt |format evt)([\d.]+)", header)
    if raw and "Data file containing" not in header:
        codecs = {"2": _EVT2, "3": _EVT3}
        if (codec := codecs.get(raw[1].removesuffix(".0"))) is None:
            raise DataError(f"it is EVT {raw[1]}, and only EVT 2.0 and 3.0 are read")
        if plugin := re.search(rf"(?m)^% plugin_name .*?({'|'.join(_SENSORS)})", header):
            size = size or _SENSORS[plugin[1]]
    elif source.path.suffix.lower() == ".raw":
        raise DataError("its header does not say whether it is EVT 2.0 or 3.0")
    else:
        codec = _DAT
        _pass_event_type(source, header)
    span, count = binary.span_in(header), binary.count_in(header)
    blocks = binary.decoded(source, codec)
    return Contents(blocks, size, span, from_camera=True, stated_events=count)


def _pass_event_type(source: Source, header: str) -> None:
    if (version := re.search(r"(?m)^% Version (\d+)", header)) and version[1] != "2":
        raise DataError(f"it is DAT version {version[1]}, and only version 2 is read")
    start, kind = source.file.tell(), source.file.read(2)
    if not header:
        source.file.seek(2 if kind in _EVENT_TYPES and source.length % 8 == 2 else 0)
    elif len(kind) < 2:
        raise DataError(f"it is cut short in its header, at byte {source.length}")
    elif kind not in _EVENT_TYPES:
        raise DataError(
            f"byte {start} announces events of type {kind[0]} and {kind[1]} bytes, "
            "which are not a camera's pixel events"
        )


def write_dat(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
    binary.write_packed(path, chunks, partial(_dat_header, sized), _pack_dat)


def _dat_header(sized: bool, span: Recording, count: int) -> bytes:
    lines = (
        "Data file containing Event2d events.",
        "Version 2",
        binary.span_line(span),
        binary.count_line(count),
        *([f"Height {span.size[1]}", f"Width {span.size[0]}"] if sized else []),
    )
    return "".join(f"% {line}\n" for line in lines).encode() + _EVENT_TYPES[0]


def _pack_dat(events: Events) -> Iterator[Any]:
    binary.check_times(events, 1 << 32, "DAT")
    words = np.empty((len(events), 2), np.uint32)
    _encode_dat(events, words)
    yield words.astype("<u4", copy=False)


@kernel
def _encode_dat(events: Events, words: NDArray[np.uint32]) -> None:
    for index in range(len(events)):
        event = events[index]
        words[index, 0], words[index, 1] = event.t, event.x | event.y << 14 | event.p << 28


@kernel
def _decode_dat(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    count, t = min(len(raw) // 8, len(out)), state[0]
    for index in range(count):
        t, word = unwrapped(little32(raw, 8 * index), t, 32), little32(raw, 8 * index + 4)
        if word >> 29:
            return 8 * index, index, 1
        put(out, index, word & 0x3FFF, word >> 14 & 0x3FFF, t, word >> 28)
    state[0] = t
    return 8 * count, count, 0


@kernel
def _decode_evt2(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    high, timed = state[0], state[1]
    count, made = min(len(raw) // 4, len(out)), 0
    for index in range(count):
        word = little32(raw, 4 * index)
        kind = word >> 28
        if kind <= 1 and timed:  # the time of events before the first time word is unknown
            put(out, made, word >> 11 & 0x7FF, word & 0x7FF, high << 6 | word >> 22 & 0x3F, kind)
            made += 1
        elif kind == 8:
            high, timed = unwrapped(word & 0xFFFFFFF, high, 28), 1
    state[0], state[1] = high, timed
    return 4 * count, made, 0


@kernel
def _decode_evt3(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    high, low, timed, y, x, p = state[0], state[1], state[2], state[3], state[4], state[5]
    at = made = 0
    while at + 2 <= len(raw) and made + binary.MIN_ROOM <= len(out):
        word = little16(raw, at)
        kind, value = word >> 12, word & 0xFFF
        if kind == 0:  # a row
            y = value & 0x7FF
        elif kind == 2:  # one event in that row
            put(out, made, value & 0x7FF, y, high << 12 | low, value >> 11)
            made += timed
        elif kind == 3:  # where vectors start
            x, p = value & 0x7FF, value >> 11
        elif kind == 4 or kind == 5:  # a vector: one bit for each of the next pixels
            if x > 0x7FF:
                return at, made, 1
            width = 12 if kind == 4 else 8
            for bit in range(width):
                put(out, made, x + bit, y, high << 12 | low, p)
                made += value >> bit & timed
            x += width
        elif kind == 6:  # this can step back a little, which is no overflow
            low = value
        elif kind == 8:
            now = unwrapped(value, high, 12)
            high, low, timed = now, low if now == high else 0, 1
        at += 2
    state[0], state[1], state[2], state[3], state[4], state[5] = high, low, timed, y, x, p
    return at, made, 0


_DAT = Codec(_decode_dat, 8, ("is not a DAT event: its polarity is neither 0 nor 1",))
_EVT2 = Codec(_decode_evt2, 4)
_EVT3 = Codec(_decode_evt3, 2, ("runs past the end of its row",))
