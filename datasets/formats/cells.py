"""What text tables share, whether of events or of labels: separators, cells and comments."""

from __future__ import annotations

import csv

COMMENT = r"#(?![A-Z][A-Z/0]+[!?]?(?:\W|$)|#+(?:[,;|\t]| +\d))"
"""A pattern for the mark of a comment. A spreadsheet's `#N/A` or `####` is a damaged number."""


def separator_of(line: str, columns: int) -> str | None:
    """The mark that parts `line` into at least so many columns, or None for spaces."""
    return next((mark for mark in "\t;|," if line.count(mark) >= columns - 1), None)


def split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
