"""The small text files that come with a data set: tables of labels, and lists of names."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from snnkit.datasets.formats.cells import COMMENT, separator_of, split
from snnkit.datasets.rows import reading
from snnkit.errors import DataError

MAX_BYTES = 16 << 20
_WHOLE = re.compile(r"\+?(\d{1,18})(?:[.,]00?)?", re.ASCII)
_GROUPED = re.compile(r"\d{1,3}([^\w+-])\d{3}(?:\1\d{3}){1,4}|\d{1,3}[ \xa0\u202f]\d{3}", re.ASCII)
"""A lone point or comma between thousands could be a decimal mark. Two cannot."""
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d{1,18}))?[eE]\+?(\d{1,2})", re.ASCII)


class Row(NamedTuple):
    path: Path
    line: int
    cells: dict[str, str]

    def whole(self, column: str) -> int:
        cell = self.cells[column]
        if match := _WHOLE.fullmatch(cell):
            return int(match[1])
        if _GROUPED.fullmatch(cell):
            return int(re.sub(r"\D", "", cell))
        if match := _SCIENTIFIC.fullmatch(cell):
            first, rest, places = match[1], match[2] or "", int(match[3])
            if len(rest.rstrip("0")) <= places <= len(rest):  # whole, and no digit was dropped
                return int(first + rest[:places])
        raise self.error(f"{column} must be a whole number in plain digits, got {cell!r}")

    def error(self, reason: str) -> DataError:
        return DataError(f"cannot read {self.path}: line {self.line}: {reason}")


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """Read `columns` by a header that names them, above which is a title, or else in order."""
    lines = _read_lines(path)
    wanted = [_key(column) for column in columns]
    places, start = list(range(len(columns))), 0
    for index, line in enumerate(lines):
        if all(key in _key(line) for key in wanted):
            separator = separator_of(line, 2)
            keys = [_key(cell) for cell in _cells(line, separator)]
            if set(wanted) <= set(keys):
                places, start = [keys.index(key) for key in wanted], index + 1
                width = max(place for place, key in enumerate(keys) if key) + 1
                if line.startswith("#"):  # a comment need not be separated as the rows are
                    separator = separator_of(next(filter(_key, lines[start:]), ""), 2)
                break
    else:
        first = next((line for line in lines if _key(line) and line[0] != "#"), "")
        separator, width = separator_of(first, 2), len(columns)
    rows = []
    for number, line in enumerate(lines[start:], start + 1):
        cells = _cells(line, separator)
        if not any(cells) or re.match(rf"\s*{COMMENT}", line):
            continue
        if len(cells) <= max(places) or any(cells[width:]):
            raise Row(path, number, {}).error(f"expected {', '.join(columns)}, got {line[:80]!r}")
        values = [cells[place] for place in places]
        if list(map(_key, values)) != wanted:  # joined files repeat the header
            rows.append(Row(path, number, dict(zip(columns, values, strict=True))))
    if not rows:
        raise DataError(f"cannot read {path}: it has no rows of {', '.join(columns)}")
    return rows


def read_names(path: Path) -> list[str]:
    """Read one name a line."""
    names = (line.strip().strip(',;"') for line in _read_lines(path))
    return [name for name in names if name and not name.startswith("#")]


def _read_lines(path: Path) -> list[str]:
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"a list of labels or names holds at most {MAX_BYTES >> 20} MiB")
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise DataError("it is not UTF-8 text; save it as UTF-8") from error
        lines = text.splitlines()
        if "\0" in text or max(map(len, lines), default=0) > csv.field_size_limit():
            raise DataError("it is not lines of UTF-8 text; save it as UTF-8")
        return lines


def _cells(line: str, separator: str | None) -> list[str]:
    return split(line, separator) if separator else split(" ".join(line.split()), " ")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
