"""`snnkit faults search`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output, written
from snnkit.cli.faults import common


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@common.saved()
@click.option(
    "--below",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="The accuracy to get under.  [default: 0.2, or 0.05 above chance if that is more]",
)
@click.option(
    "--max-flips",
    type=click.IntRange(min=1),
    metavar="N",
    help="Give up after so many.  [default: 250]",
)
@common.layers
@options.split("test")
@options.limit
@options.seed
@options.event_file
@options.report
@options.as_json
def search(
    model: Path, data: Path, saved: Path | None, report: Path | None, as_json: bool, **settings: Any
) -> None:
    """Find the fewest flips of weight bits that break a model.

    Flips are chosen on the training split, or else on samples that are kept out of the score.
    Without --limit it scores 1,000 samples. A search that misses its goal says so, and exits
    with 0.
    """
    from snnkit.attacks.faults.search import search_faults
    from snnkit.report import flips

    written.check([saved, report], model, data)
    with output.progress("Searching") as progress:
        result = search_faults(model, data, progress=progress, **common.given(settings))
    if saved:
        result.model.save(saved)
    if as_json:
        output.print_json(result.to_dict())
    else:
        if result.flips:
            table = flips.flip_table(result)
            output.print_table(table.rows, table.header)
            click.echo()
        output.print_table(flips.summary_table(result).rows)
    if report:
        flips.flips_page(model.name, result).save(report)
    if not as_json:
        written.announce(saved, report)
