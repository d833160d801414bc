"""`snnkit inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output


@click.command()
@click.argument("path", metavar="MODEL|RECORDING|DATA", type=options.PATH)
@click.option(
    "--chip",
    type=click.Choice(["loihi1", "loihi2"], case_sensitive=False),
    help="The chip to map a model to.  [default: loihi2]",
)
@click.option(
    "--data",
    type=options.PATH,
    metavar="DATA",
    help="Estimate a model's energy and latency on this.",
)
@options.split("train")
@options.limit
@options.seed
@options.event_file
@options.report
@options.as_json
def inspect(path: Path, report: Path | None, as_json: bool, **settings: Any) -> None:
    """Show a model's layers, cores and cost, or the counts and rates of a recording or data."""
    from snnkit.report.facts import tables
    from snnkit.report.inspection import inspect as look

    with output.progress("Reading") as progress:
        facts = look(path, report=report, progress=progress, **settings)
    if as_json:
        output.print_json(facts)
        return
    for index, table in enumerate(tables(facts)):
        if index:
            click.echo()
        output.print_table(table.rows, table.header)
    for note in facts.get("notes", ()):
        output.print_message("Note", note)
