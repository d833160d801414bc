"""Text: one event a line, with commas, semicolons, tabs or spaces between its numbers."""

from __future__ import annotations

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
from snnkit.datasets.formats.cells import COMMENT, separator_of, split
from snnkit.datasets.formats.contents import Contents, Source
from snnkit.engine.jit import inlined, kernel
from snnkit.errors import DataError
from snnkit.events import Events, Recording, Size, check_size

BLOCK_CHARACTERS = 1 << 21
MAX_LINE = 1 << 16
MAX_PREAMBLE_LINES = 1000

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NO_EVENT = re.compile(rf'(?m)^(?:[ \t,;|"]+| *(?:%|{COMMENT}).*)$')
_FEW_DIGITS = re.compile(r"(?<!\d)\d{1,9}[eE]\+?\d")
_EXPONENT = re.compile(r"[-+]?[1-9](?:[.,](\d{1,9})[eE]|E)\+?(\d{1,3})")
"""Not `1e+05`, which is how R writes that very number."""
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
    blocks = _blocks(_batches(text, table.first_line, source.rest or ()), table, layout)
    return Contents(columns.events_of(blocks, layout.time_unit), table.size)


def _batches(text: io.TextIOWrapper, lines: str, rest: Iterable[bytes]) -> Iterator[str]:
    """Whole lines, many at a time, starting with `lines`."""
    while lines := lines + text.read(BLOCK_CHARACTERS) + _line(text):
        yield lines
        lines = ""
    for data in rest:
        yield io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="replace").read()


def _find_table(text: io.TextIOWrapper) -> _Table:
    """Read past titles, comments and the header, to the first event."""
    header_number, header = _find_header(text)
    text.seek(0)
    size = None
    for number, line, delimiter, cells in _preamble(text):
        filled = [cell for cell in cells if cell]
        if not filled or _NO_EVENT.match(line):
            continue
        if not (size or 0 < header_number < number) and re.fullmatch(r"\s*\d+ +\d+\s*", line):
            size = check_size(map(int, filled))  # E2VID's files open with the sensor's size
        elif number > header_number and (header or _may_be_event(filled)):
            if not header and len(filled) < 3:
                raise DataError(f"line {number} has too few columns for x, y and t")
            if header and (any(cells[len(header) :]) or any(header[len(cells) :])):
                raise DataError(f"line {number} does not match the header: {line.strip()[:80]!r}")
            while not header and not cells[-1]:
                cells.pop()
            return _Table(delimiter, header or [""] * len(cells), line, number, size)
    if not header or _line(text):
        raise DataError("it has no rows of events")
    return _Table(None, header, "", header_number, size)


def _find_header(text: io.TextIOWrapper) -> tuple[int, list[str]]:
    """The number and cells of the line that names the columns, if no event comes before it."""
    for number, line, _, cells in _preamble(text):
        if columns.names_events(cells):
            return number, cells
        if not _NO_EVENT.match(line) and _count_numbers(cells[:3]) == 3:
            break
    return 0, []


def _may_be_event(cells: list[str]) -> bool:
    """Tell an event, even a damaged one, from a title."""
    numbers = _count_numbers(cells)
    opens_with_number = _NUMBER.fullmatch(re.split("[,;|]", cells[0])[0])
    return bool(opens_with_number) or (numbers >= 2 and 2 * numbers >= len(cells))


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _preamble(text: io.TextIOWrapper) -> Iterator[tuple[int, str, str | None, list[str]]]:
    """The first lines, each with its number, its delimiter and its cells."""
    for number in range(1, MAX_PREAMBLE_LINES):
        if not (line := _line(text)):
            return
        if "\0" in line:
            raise DataError("it is not UTF-8 text; save it as CSV in UTF-8")
        delimiter = separator_of(line, 3)
        if delimiter == "," and len(line.split()) >= 3 and not re.search(r",\s|\s,|[^\W\d]", line):
            delimiter = None  # decimal commas
        yield number, line, delimiter, _cells(line.lstrip("#%"), delimiter)


def _line(text: io.TextIOWrapper) -> str:
    if len(line := text.readline(MAX_LINE)) == MAX_LINE:
        raise DataError(f"it has a line of over {MAX_LINE} characters, which is no event")
    return line


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:  # a unit in brackets belongs to the name before it
        return [cell.strip('"') for cell in re.findall(r"\S+(?:\s+[(\[]\S+)?", line)]
    return split(line, delimiter)


def _blocks(batches: Iterable[str], table: _Table, layout: columns.Layout) -> Iterator[Any]:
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

    number = table.first_number
    for lines in batches:
        # Between semicolons a point need not be a decimal point, so look before parsing.
        rows = None if table.delimiter == ";" else parse(lines)
        if rows is None and (rows := parse(plain := _plain(lines, table.delimiter))) is None:
            raise _bad_line(lines, plain, number, parse)
        if rows["t"].dtype.kind == "f":
            _check_not_rounded(lines, number, table.delimiter, layout.places["t"])
        yield {role: rows[role] for role in layout.places}
        number += lines.count("\n")


def _check_not_rounded(lines: str, first_number: int, delimiter: str | None, place: int) -> None:
    """Refuse a time whose exponent stands for digits that were dropped."""
    if "e" not in lines.lower() or not _FEW_DIGITS.search(lines):
        return
    for number, line in enumerate(lines.split("\n"), first_number):
        if _FEW_DIGITS.search(line) and not _NO_EVENT.match(line):
            time = "".join(_cells(line, delimiter)[place : place + 1])
            if (parts := _EXPONENT.fullmatch(time)) and len(parts[1] or "") < int(parts[2]):
                raise DataError(
                    f"line {number} has the time {time}, which was rounded, as spreadsheets do; "
                    "save it with all its digits"
                )


def _plain(lines: str, delimiter: str | None) -> str:
    """Spell rows as NumPy reads them."""
    lines = _NO_EVENT.sub("", lines).lower()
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


def write(path: Path, chunks: Iterable[Recording], sized: bool) -> None:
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
