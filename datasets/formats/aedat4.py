"""AEDAT 4, through the `aedat` library."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from snnkit.datasets.formats.binary import MAX_HEADER_BYTES
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.errors import DataError
from snnkit.events import Events, check_size, make_events

_MAGIC_BYTES = len(b"#!AER-DAT4.0\r\n")


def read(source: Source) -> Contents:
    import aedat

    _check_structure(source)
    with _panics_as_errors():
        decoder = aedat.Decoder(source.path)
        cameras = [s for s in decoder.id_to_stream().values() if s["type"] == "events"]
    if len(cameras) != 1:
        raise DataError(f"it has {len(cameras)} streams of events, and must have one")

    def blocks() -> Iterator[Events]:
        with _panics_as_errors():
            for packet in decoder:
                if (events := packet.get("events")) is not None:
                    yield make_events(events["x"], events["y"], events["t"], events["on"])

    size = check_size((cameras[0]["width"], cameras[0]["height"]))
    return Contents(blocks(), size, from_camera=True)


def _check_structure(source: Source) -> None:
    """Walk the packets: the library allocates what each claims, and ends quietly at a cut."""

    def number(code: str, offset: int) -> int:
        source.file.seek(max(offset, 0))
        try:
            return int(struct.unpack(code, source.file.read(struct.calcsize(code)))[0])
        except struct.error:
            raise DataError(f"it is cut short at byte {source.length}, or damaged") from None

    # The header is a flatbuffer. Its second field says where the packets end.
    header = _MAGIC_BYTES + 4
    table = header + number("<I", header)
    fields = table - number("<i", table)
    end = number("<q", table + field) if (field := number("<H", fields + 6)) else -1
    record, offset = _MAGIC_BYTES, header + number("<I", _MAGIC_BYTES)
    # Its third is XML, and the library aborts the process if that is not UTF-8.
    pointer = table + number("<H", fields + 8)
    length = number("<I", pointer + number("<I", pointer))
    if not source.file.tell() + length <= offset <= min(source.length, MAX_HEADER_BYTES):
        raise DataError(f"it is cut short or damaged in its header, before byte {offset}")
    source.file.read(length).decode()
    while offset < (end if end >= 0 else source.length) and offset + 8 <= source.length:
        record, offset = offset, offset + 8 + number("<I", offset + 4)
    if offset > source.length or offset != (end if end >= 0 else source.length):
        raise DataError(f"it is cut short or damaged after the record at byte {record}")


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a Rust panic is no Exception, and its class has no import
        if type(error).__name__ not in ("PanicException", "Exception"):
            raise
        raise DataError(f"it is damaged ({error})") from None
