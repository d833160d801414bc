"""iniVation's AEDAT 2.0, which jAER writes, and AEDAT 3.1, which DvsGesture uses."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from snnkit.datasets.formats import binary
from snnkit.datasets.formats.binary import (
    Bytes,
    Codec,
    State,
    big32,
    little16,
    little32,
    put,
    unwrapped,
)
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.engine.jit import inlined, kernel
from snnkit.errors import DataError
from snnkit.events import Events, Recording, Size

_END = "#!END-HEADER"
_ANY_LINE = re.compile(rb"[^\x00]*\n")
# Version 2 has no last line, and its events can begin with the byte for "#".
_COMMENT = re.compile(rb"#[^\x00-\x08\x0a\x0e-\x1f]+\n")
_DVS128 = (128, 128)
_SENSORS = {
    "dvs128": _DVS128,
    "tmpdiff128": _DVS128,
    "davis128": (128, 128),
    "davis208": (208, 192),
    "davis240": (240, 180),
    "sbret10": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_PACKET = struct.Struct("<hhiiiiii")
_PACKET_BYTES = _PACKET.size
_PACKET_EVENTS = 4096
_POLARITY = 1
"""The type of the packets that hold pixel events."""


def read_2(source: Source) -> Contents:
    header = binary.read_header(source, _COMMENT, b"#End Of ASCII Header")
    if not header:
        raise DataError(f"it is cut short in its header, at byte {source.length}")
    named = re.search(r"(?m)^# ?AEChip: *(\S+)", header)
    chip = named[1].rpartition(".")[2] if named else "DVS128"  # MNIST-DVS names none
    if (size := _size_of(chip)) is None:
        raise DataError(f"its chip is {chip!r}, and only DVS128 and DAVIS addresses are known")
    if chip.lower().startswith(("dvs", "tmpdiff")):
        blocks = binary.decoded(source, _AEDAT2_DVS128)
    else:
        blocks = binary.decoded(source, _AEDAT2_DAVIS)
    if named:
        blocks = (_upright(block, size) for block in blocks)
    return Contents(blocks, size, from_camera=True)


def _upright(events: Events, size: Size) -> Events:
    """jAER's cameras count rows from the bottom. A file that names none is left as it is."""
    if (top := events["y"].max(initial=0)) >= size[1]:
        raise DataError(f"events reach y = {top}, outside a sensor of {size[0]} x {size[1]}")
    events["y"] = size[1] - 1 - events["y"]
    return events


def read_3(source: Source) -> Contents:
    header = binary.read_header(source, _ANY_LINE, _END.encode())
    if not header.endswith(_END):
        raise DataError(f"its header stops at byte {source.file.tell()}, with no {_END}")
    if (packing := re.search(r"(?m)^#Format: *(.*)", header)) and packing[1].upper() != "RAW":
        raise DataError(f"its format is {packing[1]!r}, and only RAW is read")
    size = binary.size_in(header) or _size_of(" ".join(re.findall(r"(?m)^#-?Source.*", header)))
    blocks = binary.decoded(source, _AEDAT3)
    span, count = binary.span_in(header), binary.count_in(header)
    return Contents(blocks, size, span, from_camera=True, stated_events=count)


def _size_of(camera: str) -> Size | None:
    return next((size for name, size in _SENSORS.items() if name in camera.lower()), None)


def write_3(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
    binary.write_packed(path, chunks, partial(_header, sized), _packets)


def _header(sized: bool, span: Recording, count: int) -> bytes:
    lines = (
        "#!AER-DAT3.1",
        "#Format: RAW",
        f"#Source 1: {'DVS128' if sized and span.size == _DVS128 else 'File'}",
        "#Start-Time: 1970-01-01 00:00:00 (TZ+0000)",
        *([f"#Geometry {span.size[0]}x{span.size[1]}"] if sized else []),
        f"#{binary.span_line(span)}",
        f"#{binary.count_line(count)}",
        _END,
    )
    return "".join(f"{line}\r\n" for line in lines).encode()


def _packets(events: Events) -> Iterator[Any]:
    binary.check_times(events, 1 << 62, "AEDAT 3.1")
    x, y, p = (events[name].astype(np.uint32) for name in "xyp")
    overflow, t = events["t"] >> 31, events["t"].astype(np.uint32) & 0x7FFFFFFF
    records = np.stack([x << 17 | y << 2 | p << 1 | 1, t], axis=1, dtype="<u4")
    first = 0
    while first < len(events):  # the events of a packet share one overflow count
        count = int(overflow[first : first + _PACKET_EVENTS].searchsorted(overflow[first], "right"))
        yield _PACKET.pack(_POLARITY, 1, 8, 4, overflow[first], count, count, count)
        yield records[first : first + count]
        first += count


@kernel
def _decode_dvs128(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    count, made = min(len(raw) // 8, len(out)), 0
    for index in range(count):
        address = big32(raw, 8 * index)
        if address >> 16:
            return 8 * index, made, 1
        if not address >> 15:  # else an external trigger
            t = _clock(raw, 8 * index + 4, state)
            put(out, made, address >> 1 & 0x7F, address >> 8, t, address & 1)
            made += 1
    return 8 * count, made, 0


@kernel
def _decode_davis(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    count, made = min(len(raw) // 8, len(out)), 0
    for index in range(count):
        address = big32(raw, 8 * index)
        if not address & 0x80000400:  # else a frame's pixel, the IMU or a trigger
            t = _clock(raw, 8 * index + 4, state)
            put(out, made, address >> 12 & 0x3FF, address >> 22, t, address >> 11 & 1)
            made += 1
    return 8 * count, made, 0


@inlined
def _clock(raw: Bytes, at: int, state: State) -> int:
    state[0] = t = unwrapped(big32(raw, at), state[0], 32)
    return t


@kernel
def _decode_3(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    # What remains of the current packet: events to decode, then bytes to step over.
    events, padding, base, camera, unmarked = state[0], state[1], state[2], state[3], state[4]
    at = made = 0
    while True:
        count = min(events, (len(raw) - at) // 8, len(out) - made)
        made += _polarity_events(raw[at : at + 8 * count], out[made:], base, unmarked)
        at, events = at + 8 * count, events - count
        if events:
            break
        step = min(padding, len(raw) - at)
        at, padding = at + step, padding - step
        if padding or at + _PACKET_BYTES > len(raw):
            break
        size, overflow = little32(raw, at + 4), little32(raw, at + 12)
        capacity, number = little32(raw, at + 16), little32(raw, at + 20)
        if (size | overflow | capacity) >> 31 or number > capacity or not size:
            return at, made, 1
        if size * capacity > left - at - _PACKET_BYTES:
            return at, made, 2
        kind, source = little16(raw, at), little16(raw, at + 2) + 1
        if kind >> 15:
            return at, made, 3
        if kind == _POLARITY:
            if size != 8:
                return at, made, 1
            if camera and camera != source:
                return at, made, 4
            # Some writers count every event as valid, and set the valid bit of none.
            sample = min(number, 64)
            if at + _PACKET_BYTES + 8 * sample > len(raw):
                break
            unmarked = int(little32(raw, at + 24) == number)
            for index in range(sample):
                unmarked &= ~little32(raw, at + _PACKET_BYTES + 8 * index)
            events, base, camera = number, overflow << 31, source
        at, padding = at + _PACKET_BYTES, size * capacity - 8 * events
    state[0], state[1], state[2], state[3], state[4] = events, padding, base, camera, unmarked
    return at, made, 0


@inlined
def _polarity_events(raw: Bytes, out: Events, base: int, unmarked: int) -> int:
    count, valid = len(raw) // 8, 1
    for index in range(count):
        word = little32(raw, 8 * index)
        t = base | little32(raw, 8 * index + 4) & 0x7FFFFFFF
        put(out, index, word >> 17, word >> 2 & 0x7FFF, t, word >> 1 & 1)
        valid &= word
    if valid or unmarked:
        return count
    made = 0  # invalid events are rare, so it is quicker to take them out afterwards
    for index in range(count):
        event = out[index]
        put(out, made, event.x, event.y, event.t, event.p)
        made += little32(raw, 8 * index) & 1
    return made


_AEDAT2_DVS128 = Codec(_decode_dvs128, 8, ("is not a DVS128 event",))
_AEDAT2_DAVIS = Codec(_decode_davis, 8)
_AEDAT3 = Codec(
    _decode_3,
    8,
    (
        "is not a packet's header",
        "claims more events than the file holds: the file is cut short or damaged",
        "is a compressed packet, and only RAW is read",
        "is from a second camera, and only files from one are read",
    ),
    fixed_size=False,
)
