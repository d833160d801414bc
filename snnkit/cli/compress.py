"""`snnkit compress`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output
from snnkit.files import check_writable
from snnkit.report.text import printable


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@click.option(
    "-o", "--output", "saved", type=options.PATH, required=True, help="The file to write."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    default=0.5,
    show_default=True,
    metavar="POINTS",
    help="The accuracy that may be lost on unseen data.",
)
@click.option(
    "--memory",
    metavar="BYTES|SHARE",
    help="The most weight memory, such as 20000, 20kB or 50%.  [default: the least possible]",
)
@click.option("--cores", type=click.IntRange(min=1), metavar="N", help="The most Loihi 2 cores.")
@click.option(
    "--rounding",
    type=click.Choice(["truncate", "nearest", "stochastic"], case_sensitive=False),
    multiple=True,
    help="A scheme to try.  [default: all three]",
)
@click.option(
    "--keep-both",
    is_flag=True,
    help="If the budget and the tolerance conflict, write OUTPUT-accuracy and OUTPUT-memory.",
)
@options.split("val, then train")
@options.limit
@options.seed
@options.event_file
@options.report
@options.as_json
def compress(
    model: Path,
    data: Path,
    saved: Path,
    keep_both: bool,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Give each layer as few weight bits as an accuracy tolerance allows.

    With a budget of memory or cores it stops once that is met. If the budget and the tolerance
    cannot both be met, it writes no model and says what each would take.
    Without --limit it uses 2,000 to 20,000 samples, the more the smaller the model.
    """
    from snnkit.report import compress as shown
    from snnkit.search import compression

    check_writable(saved, model, data)
    kinds = ("accuracy", "memory") if keep_both else ()
    both = [saved.with_stem(f"{saved.stem}-{kind}") for kind in kinds]
    for path in both:
        check_writable(path, model, data)
    if report:
        check_writable(report, model, data, saved)
    given = {name: value for name, value in settings.items() if value not in (None, ())}
    try:
        with output.progress("Compressing") as progress:
            result = compression.compress(model, data, progress=progress, **given)
    except compression.BudgetError as error:
        for path, nearest in zip(both, (error.within_tolerance, error.within_budget), strict=False):
            if nearest:
                nearest.model.save(path)
                output.print_message("wrote", path)
        raise
    result.model.save(saved)
    if as_json:
        output.print_json(result.to_dict())
    else:
        for table in (shown.layer_table(result), shown.scheme_table(result)):
            output.print_table(table.rows, table.header)
            click.echo()
        output.print_table(shown.summary_table(result).rows)
    if report:
        shown.compression_page(model.name, result).save(report)
    for path in () if as_json else filter(None, (saved, report)):
        click.echo(printable(f"Wrote {path}"))
