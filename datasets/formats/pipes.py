"""Events from a pipe, which has no suffix and cannot be read twice: its first bytes tell."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from snnkit.datasets.formats import prophesee, text
from snnkit.datasets.formats.binary import MAX_HEADER_BYTES, READ_BYTES
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.errors import DataError

NAME = Path("stdin")

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
"""No text has these, and packed events soon do."""
_ROW = re.compile(rb'(?m)^[ \t"]*(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?[ \t,;|"]+){2}[-+.\d].*\n')
_PACKED = re.compile(rb"(?im)^% (evt |format evt|data file containing)")


def read(
    pipe: io.BufferedIOBase, time_unit: str | None, columns: tuple[str, ...] | None
) -> Contents:
    """Wait for the first event, and hand over to the reader of its format."""
    arrivals = iter(partial(pipe.read1, READ_BYTES), b"")
    head = b""
    for data in arrivals:
        head += data
        if _CONTROL.search(head[:-2]) or _ROW.search(head) or len(head) > MAX_HEADER_BYTES:
            break
    if not head:
        raise DataError("it is empty")
    if prophesee.HEADER_LINE.match(head) and (_PACKED.search(head) or _CONTROL.search(head)):
        reader = prophesee.read
    elif _CONTROL.search(head) or head.startswith(b"#!AER-DAT"):
        raise DataError("a stream must be text, or DAT, EVT2 or EVT3 with its header")
    else:
        reader, arrivals = text.read, _whole_lines(chain([head], arrivals))
        head = next(arrivals)
    return reader(Source(NAME, io.BytesIO(head), len(head), time_unit, columns, False, arrivals))


def _whole_lines(arrivals: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for data in arrivals:
        lines, end, held = (held + data).rpartition(b"\n")
        if len(held) > text.MAX_LINE:
            raise DataError(f"it has a line of over {text.MAX_LINE} characters, which is no event")
        if end:
            yield lines + end
    if held:
        yield held
