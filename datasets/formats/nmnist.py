"""N-MNIST's `.bin` and SLAYER's `.bs2`: five bytes an event, and no header."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from snnkit.datasets.formats import binary
from snnkit.datasets.formats.binary import Bytes, Codec, State, big32, byte, put
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.engine.jit import kernel
from snnkit.errors import OutputError
from snnkit.events import Events, Recording, extent

_MARKER_Y, _MARKER_US = 240, 1 << 13
"""A record in this row is no event, but moves later times on."""


def read(source: Source) -> Contents:
    return Contents(binary.decoded(source, Codec(_decode, 5)))


def write(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
    binary.write_packed(path, chunks, lambda span, count: b"", _pack)
    if not path.stat().st_size:
        raise OutputError("with no events it would be an empty file; use .h5 or .npy")


def _pack(events: Events) -> Iterator[Any]:
    binary.check_times(events, 1 << 23, "N-MNIST's format")
    width, height = extent(events)
    if width > 256 or height > _MARKER_Y:
        raise OutputError(
            f"N-MNIST's format holds 256 x {_MARKER_Y} pixels, not {width} x {height}; use .h5"
        )
    t = events["t"]
    columns = events["x"], events["y"], t >> 16 | events["p"].astype(np.uint8) << 7, t >> 8, t
    yield np.stack([column.astype(np.uint8) for column in columns], axis=1)


@kernel
def _decode(raw: Bytes, out: Events, state: State, left: int) -> tuple[int, int, int]:
    count, made = min(len(raw) // 5, len(out)), 0
    for index in range(count):
        x, word = byte(raw, 5 * index), big32(raw, 5 * index + 1)
        if word >> 24 == _MARKER_Y:
            state[0] += _MARKER_US
        else:
            put(out, made, x, word >> 24, state[0] + (word & 0x7FFFFF), word >> 23 & 1)
            made += 1
    return 5 * count, made, 0
