"""Text: one event a line, with commas, semicolons, tabs or spaces between its numbers."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.formats import binary, columns
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.engine.jit import inlined, kernel
from snnkit.errors import DataError
from snnkit.events import Events, Recording, Size, check_size

BLOCK_CHARACTERS = 1 << 21
MAX_LINE = 1 << 16
MAX_PREAMBLE_LINES = 1000

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A comment's mark has a space after it, since "#N/A" is a spreadsheet's damaged number.
_NO_EVENT = re.compile(r'(?m)^(?:[ \t,;|"]+| *[#%](?: .*)?)$')
_WORDS = {"true": "1", "false": "0", "off": "0", "on": "1", "\u2212": "-"}
_MAY_BE_POLARITY = re.compile(r"(?i)[-+\u2212]?[012]([.,]0*)?|[-+]|true|false|on|off")
_LINE_BYTES = 36
"""No line that we write is longer."""


class _Table(NamedTuple):
    delimiter: str | None
    names: list[str]
    first_line: str
    first_number: int
    size: Size | None


def read(source: Source) -> Contents:
    # Only titles and unused columns have letters outside ASCII, so their encoding is no matter.
    text = io.TextIOWrapper(source.file, encoding="utf-8-sig", errors="replace")
    table = _find_table(text)
    names = list(table.names)
    for place, cell in enumerate(_cells(table.first_line, table.delimiter)[: len(names)]):
        if not (columns.role_of(names[place]) or _MAY_BE_POLARITY.fullmatch(cell)):
            names[place] = ""  # a column of notes, which needs no explaining
    layout = columns.layout_of(source, names)
    return Contents(columns.events_of(_blocks(text, table, layout), layout.time_unit), table.size)


def _find_table(text: io.TextIOWrapper) -> _Table:
    """Read past titles, comments and the header, to the first event."""
    header: list[str] = []
    size = None
    for number in range(1, MAX_PREAMBLE_LINES):
        line = _line(text)
        if not line and header:
            return _Table(None, header, "", number, size)
        if not line:
            break
        if "\0" in line:
            raise DataError("it is not UTF-8 text; save it as CSV in UTF-8")
        delimiter = next((mark for mark in "\t;|," if line.count(mark) >= 2), None)
        if delimiter == "," and len(line.split()) >= 3 and not re.search(r",\s|\s,|[^\W\d]", line):
            delimiter = None  # decimal commas
        cells = _cells(line.lstrip("#%"), delimiter)
        filled = [cell for cell in cells if cell]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if not header and columns.names_events(cells):
            header = cells
        elif not filled or _NO_EVENT.match(line):
            continue
        elif not header and not size and re.fullmatch(r"\s*\d+ +\d+\s*", line):
            size = check_size(map(int, filled))  # E2VID's files open with the sensor's size
        elif not header and re.match(r"[#%](?![A-Z#])", line):
            continue
        elif header or (numbers >= 2 and 2 * numbers >= len(filled)):
            if not header and len(filled) < 3:
                raise DataError(f"line {number} has too few columns for x, y and t")
            if header and (any(cells[len(header) :]) or any(header[len(cells) :])):
                raise DataError(f"line {number} does not match the header: {line.strip()[:80]!r}")
            while not header and not cells[-1]:
                cells.pop()
            return _Table(delimiter, header or [""] * len(cells), line, number, size)
    raise DataError("it has no rows of events")


def _line(text: io.TextIOWrapper) -> str:
    if len(line := text.readline(MAX_LINE)) == MAX_LINE:
        raise DataError(f"it has a line of over {MAX_LINE} characters, which is no event")
    return line


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:  # a unit in brackets belongs to the name before it
        return [cell.strip('"') for cell in re.findall(r"\S+(?:\s+[(\[]\S+)?", line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _blocks(text: io.TextIOWrapper, table: _Table, layout: columns.Layout) -> Iterator[Any]:
    width = len(_cells(table.first_line, table.delimiter))
    roles = {place: role for role, place in layout.places.items()}

    def parse(lines: str) -> NDArray[Any] | None:
        rows = lines.split("\n")
        for kind in np.int64, np.float64:  # only integers hold Unix nanoseconds exactly
            fields = [(roles[i], kind) if i in roles else (f"_{i}", "U1") for i in range(width)]
            with warnings.catch_warnings(), suppress(ValueError, DeprecationWarning):
                warnings.simplefilter("ignore", UserWarning)  # about a block of empty lines
                warnings.simplefilter("error", DeprecationWarning)  # older NumPy cuts 1.5 to 1
                return np.loadtxt(rows, fields, None, table.delimiter, quotechar='"', ndmin=1)
        return None

    number, lines = table.first_number, table.first_line
    while lines := lines + text.read(BLOCK_CHARACTERS) + _line(text):
        # Between semicolons a point need not be a decimal point, so look before parsing.
        rows = None if table.delimiter == ";" else parse(lines)
        if rows is None and (rows := parse(plain := _plain(lines, table.delimiter))) is None:
            raise _bad_line(lines, plain, number, parse)
        yield {role: rows[role] for role in layout.places}
        number, lines = number + lines.count("\n"), ""


def _plain(lines: str, delimiter: str | None) -> str:
    """Spell rows as NumPy reads them."""
    lines = _NO_EVENT.sub("", lines.lower())
    for word, number in _WORDS.items():
        lines = lines.replace(word, number)
    if delimiter == ",":
        return lines
    mark = r"\." if delimiter == ";" else ","
    grouped = re.findall(rf"(?<![\d.,])[1-9]\d{{0,2}}{mark}\d{{3}}(?![\d.,])", lines)
    if re.search(r"\d,\d", lines) and (mixed := re.search(r"\d+\.\d{3}(?![\d.])", lines)):
        raise DataError(f"it has both decimal commas and {mixed[0]}; save plain numbers")
    if grouped and len(grouped) == len(re.findall(rf"\d{mark}\d", lines)):
        raise DataError(f"{grouped[0]} may be a fraction or thousands; save plain numbers")
    return lines.replace(",", ".")


def _bad_line(lines: str, plain: str, first_number: int, parse: Any) -> DataError:
    """Find the first line that fails by halving, as NumPy's row numbers skip empty lines."""
    rows = plain.split("\n")
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        failed = parse("\n".join(rows[low:middle])) is None
        low, high = (low, middle) if failed else (middle, high)
    line = lines.split("\n")[low]
    return DataError(
        f"line {first_number + low} does not have a plain number in each column: {line[:80]!r}"
    )


def write(path: Path, chunks: Iterable[Recording]) -> None:
    """The name of the time column states its unit."""
    delimiter = {".tsv": "\t", ".txt": " "}.get(path.suffix.lower(), ",")

    def lines(events: Events) -> Iterator[Any]:
        out = np.empty(len(events) * _LINE_BYTES, np.uint8)
        yield out[: _print(events, ord(delimiter), out)]

    header = delimiter.join(("x", "y", "t_us", "p")) + "\n"
    binary.write_packed(path, chunks, lambda span, count: header.encode(), lines)


@kernel
def _print(events: Events, delimiter: int, out: binary.Bytes) -> int:
    at = 0
    for event in events:
        at = _print_number(event.x, delimiter, out, at)
        at = _print_number(event.y, delimiter, out, at)
        at = _print_number(event.t, delimiter, out, at)
        at = _print_number(event.p, ord("\n"), out, at)
    return at


@inlined
def _print_number(number: int, end: int, out: binary.Bytes, at: int) -> int:
    if number < 0:
        out[at] = ord("-")
        at += 1
    value, ten = np.uint64(abs(number)), np.uint64(10)
    digits, rest = 1, value // ten
    while rest:
        digits, rest = digits + 1, rest // ten
    for place in range(digits - 1, -1, -1):
        out[at + place] = np.uint64(ord("0")) + value % ten
        value //= ten
    out[at + digits] = end
    return at + digits + 1
