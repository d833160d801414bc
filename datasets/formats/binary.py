"""What the packed formats share: text headers, and feeding a decoding kernel from a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.formats.contents import BLOCK_EVENTS, Source, Span
from snnkit.engine.jit import inlined
from snnkit.errors import DataError, OutputError
from snnkit.events import EVENT, Events, Recording, Size, check_size

Bytes = NDArray[np.uint8]
State = NDArray[np.int64]

READ_BYTES = 1 << 20
"""Small enough that what was read is still in the cache when it is decoded."""
WRITE_BYTES = 1 << 22
MAX_HEADER_BYTES = 1 << 22
MIN_ROOM = 12
"""The most events that one record holds, which is in EVT3."""


class Codec(NamedTuple):
    """A kernel `decode(raw, out, state, left) -> used, made, fault`, and what to know of it.

    It decodes the whole records in `raw` that `out` has room for, and gives the counts of bytes
    and events. `left` bytes of the file remain from the start of `raw`. `state` starts as zeros.
    A `fault` above 0 counts into `faults`, and is about the record that it stopped at.
    """

    decode: Callable[[Bytes, Events, State, int], tuple[int, int, int]]
    event_bytes: int
    faults: tuple[str, ...] = ()
    fixed_size: bool = True


def decoded(source: Source, codec: Codec) -> Iterator[Events]:
    """The events from the file's position to its end. A cut last record is refused at once."""
    if source.rest is not None:
        return _arriving(source, codec, source.rest)
    start = source.file.tell()
    if codec.fixed_size and (spare := (source.length - start) % codec.event_bytes):
        raise _cut(source, source.length - spare)
    return _blocks(source, codec, start)


def _blocks(source: Source, codec: Codec, offset: int) -> Iterator[Events]:
    raw = np.empty(min(READ_BYTES, source.length - offset), np.uint8)
    state = np.zeros(8, np.int64)
    while offset < source.length:
        room = (source.length - offset) // codec.event_bytes
        out = np.empty((room if source.whole else min(room, BLOCK_EVENTS)) + MIN_ROOM, EVENT)
        count = 0
        while offset < source.length and len(out) - count >= MIN_ROOM:
            source.file.seek(offset)
            left = source.length - offset
            length = source.file.readinto(raw[:left])  # type: ignore[attr-defined]
            used, made, fault = codec.decode(raw[:length], out[count:], state, left)
            offset += used
            if fault:
                raise DataError(f"the record at byte {offset} {codec.faults[fault - 1]}")
            if not used:
                raise _cut(source, offset)
            yield out[count : count + made]  # now, to be checked while it is in the cache
            count += made


def _arriving(source: Source, codec: Codec, rest: Iterator[bytes]) -> Iterator[Events]:
    offset, raw, state = source.file.tell(), bytearray(), np.zeros(8, np.int64)
    for data in chain([source.file.read()], rest):
        raw = raw + data
        while True:
            out = np.empty(len(raw) + MIN_ROOM, EVENT)
            used, made, fault = codec.decode(np.frombuffer(raw, np.uint8), out, state, len(raw))
            offset, raw = offset + used, raw[used:]
            if fault:
                raise DataError(f"the record at byte {offset} {codec.faults[fault - 1]}")
            if not used:
                break
            yield out[:made]
    if raw:
        raise _cut(source._replace(length=offset + len(raw)), offset)


def _cut(source: Source, offset: int) -> DataError:
    return DataError(
        f"it is cut short: the record at byte {offset} runs past its end at byte {source.length}"
    )


def read_header(source: Source, line: re.Pattern[bytes], last: bytes) -> str:
    """Read the lines that match `line`, up to and with `last` if the header has it."""
    lines, length = [], 0
    while line.fullmatch(text := source.file.readline(MAX_HEADER_BYTES)):
        lines.append(text.rstrip())
        if (length := length + len(text)) > MAX_HEADER_BYTES:
            raise DataError(f"its header is longer than {MAX_HEADER_BYTES} bytes")
        if lines[-1] == last:
            break
    source.file.seek(length)
    return b"\n".join(lines).decode("latin-1")


def size_in(header: str) -> Size | None:
    """The size in `Width 640`, `width=640` or `geometry 640x480`."""
    if both := re.search(r"(?im)^[%#] ?geometry:? (-?\d+)x(-?\d+)", header):
        return check_size(map(int, both.groups()))
    sides = [re.search(rf"(?im)(?:^% |;){s}[ =:]+(-?\d+)", header) for s in ("width", "height")]
    return check_size(int(side[1]) for side in sides if side) if all(sides) else None


def span_in(header: str) -> Span | None:
    """The span that `span_line` wrote."""
    found = re.search(r"(?m)^[%#] ?Span-us:? +(\d+) +(\d+)", header)
    return (int(found[1]), int(found[2])) if found else None


def span_line(span: Recording) -> str:
    """Of one length for any span, so that it can be written again once the end is known."""
    return f"Span-us {max(span.start_us, 0):<19} {max(span.stop_us, 0):<19}"


def count_in(header: str) -> int | None:
    """The number of events that `count_line` wrote."""
    found = re.search(r"(?m)^[%#] ?Event-count +(\d+)", header)
    return int(found[1]) if found else None


def count_line(count: int) -> str:
    return f"Event-count {count:<19}"


def write_packed(
    path: Path,
    chunks: Iterable[Recording],
    header: Callable[[Recording, int], bytes],
    pack: Callable[[Events], Iterable[Any]],
    footer: Callable[[Recording], bytes] = lambda span: b"",
) -> None:
    """Write `header(span, count)`, which has one length, then the buffers that `pack` gives."""
    span, count = None, 0
    with path.open("wb", buffering=WRITE_BYTES) as file:
        for chunk in chunks:
            start_us = chunk.start_us if span is None else span.start_us
            span = Recording(chunk.events[:0].copy(), chunk.size, start_us, chunk.stop_us)
            if not file.tell():
                file.write(header(span, 0))
            for first in range(0, len(chunk), BLOCK_EVENTS):
                file.writelines(pack(chunk.events[first : first + BLOCK_EVENTS]))
            count += len(chunk)
        if span is not None:
            file.write(footer(span))
            file.seek(0)
            file.write(header(span, count))


def check_times(events: Events, stop_us: int, name: str) -> None:
    """Refuse sorted events that a format's clock cannot hold."""
    for time_us in events["t"][[0, -1]]:
        if not 0 <= time_us < stop_us:
            raise OutputError(
                f"{name} holds times from 0 to {stop_us - 1} us, not {time_us}; use .h5 or .npy"
            )


@inlined
def put(out: Events, index: int, x: int, y: int, t: int, p: int) -> None:
    event = out[np.uint64(index)]  # unsigned, which spares the test for a negative index
    event.x, event.y, event.t, event.p = x, y, t, p


@inlined
def byte(raw: Bytes, at: int) -> Any:
    return np.int64(raw[np.uint64(at)])


@inlined
def little16(raw: Bytes, at: int) -> Any:
    return byte(raw, at) | byte(raw, at + 1) << 8


@inlined
def little32(raw: Bytes, at: int) -> Any:
    return little16(raw, at) | little16(raw, at + 2) << 16


@inlined
def big32(raw: Bytes, at: int) -> Any:
    return (
        byte(raw, at) << 24 | byte(raw, at + 1) << 16 | byte(raw, at + 2) << 8 | byte(raw, at + 3)
    )


@inlined
def unwrapped(ticks: int, last: int, bits: int) -> int:
    """A counter of `bits` bits, carried on from `last`. A fall by half its range is a wrap."""
    period = 1 << bits
    value = last & -period | ticks
    if not (value - last) >> (bits - 1):  # nearly always, and a branch here halves the time
        return value
    if last - value > period >> 1:
        return value + period
    if value - last > period >> 1 and value >= period:  # a straggler from before the wrap
        return value - period
    return value
