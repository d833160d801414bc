"""The files that a command may write: checked before its work, and named after it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import click

from snnkit.errors import OutputError
from snnkit.files import check_writable


def check(outputs: Iterable[Path | None], *inputs: object) -> None:
    """Fail before the long work if an output that was asked for cannot be written."""
    seen = set()
    for path in filter(None, outputs):
        check_writable(path, *inputs)
        if path.resolve() in seen:
            raise OutputError(f"cannot write {path}: it is named as two of the outputs")
        seen.add(path.resolve())


def announce(*outputs: Path | None) -> None:
    for path in filter(None, outputs):
        click.echo(f"Wrote {click.format_filename(path)}")
