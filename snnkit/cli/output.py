"""Printing: results on stdout, progress and messages on stderr. Users' text is never markup."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from snnkit.report.text import cell, printable

if TYPE_CHECKING:
    from snnkit import report


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result, allow_nan=False))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Print rows. Numbers are set to the right; with no header, rows are names and values."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=bool(header))
    rows = list(rows)
    for index, title in enumerate(header or ("", "")):
        numeric = bool(header) and all(_is_figure(row[index]) for row in rows)
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    console = Console()
    if not console.is_terminal:  # a file or a pipe has no width to fold lines at
        console.width = 10_000
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_titled(title: str, table: report.Table) -> None:
    """Columns that the terminal has no room for go in a table below, since cells must not fold."""
    lines = [table.header, *table.rows]
    widths = [2 + max(len(cell(value)) for value in column) for column in zip(*lines, strict=True)]
    blocks, room = [[0]], terminal_width()
    for column in range(1, len(widths)):
        if blocks[-1] != [0] and sum(widths[i] for i in (*blocks[-1], column)) - 2 > room:
            blocks.append([0])
        blocks[-1].append(column)
    click.echo(printable(title))
    for block in blocks:
        rows = ([row[i] for i in block] for row in table.rows)
        print_table(rows, [table.header[i] for i in block])
        click.echo()


def terminal_width() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def print_message(kind: str, message: object) -> None:
    """Print one line on stderr. Unlike `click.echo`, `print` goes above a progress bar."""
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)


def percent(fraction: float) -> str:
    return f"{fraction:.2%}"


@contextmanager
def progress(description: str) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal. Gives `update(done, total)`, which also takes `description=`."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=None)

        def update(
            done: int | None = None, total: int | None = None, description: str | None = None
        ) -> None:
            bar.update(task, completed=done, total=total, description=description)

        yield update


def _is_figure(value: object) -> bool:
    return value is None or isinstance(value, int | float) or str(value).endswith(("%", "-"))
