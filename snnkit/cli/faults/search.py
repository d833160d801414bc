"""`snnkit faults search`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output
from snnkit.files import check_writable


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@click.option("-o", "--output", "saved", type=options.PATH, help="Write the flipped model.")
@click.option(
    "--below",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="FRACTION",
    help="The accuracy to get under.  [default: 0.2, or 0.05 above chance if that is more]",
)
@click.option(
    "--max-flips",
    type=click.IntRange(min=1),
    metavar="N",
    help="Give up after so many.  [default: 250]",
)
@click.option(
    "--layer",
    "layers",
    metavar="NAME",
    multiple=True,
    help="Flip only weights into this layer.  [default: any]",
)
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
    Without --limit it scores 1,000 samples.
    """
    from snnkit.attacks.faults.search import search_faults
    from snnkit.report import flips

    if saved:
        check_writable(saved, model, data)
    if report:
        check_writable(report, model, data, saved)
    given = {name: value for name, value in settings.items() if value is not None}
    with output.progress("Searching") as progress:
        result = search_faults(model, data, progress=progress, **given)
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
