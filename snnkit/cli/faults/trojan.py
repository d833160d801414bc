"""`snnkit faults trojan`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output, source, written
from snnkit.cli.faults import common
from snnkit.errors import OutputError
from snnkit.report.text import printable


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@source.options
@click.option(
    "--calibrate",
    "calibration",
    type=options.PATH,
    metavar="DATA",
    help="Labelled images to fit the Trojan on.  [default: DATA's training split, or half of DATA]",
)
@click.option("--layer", metavar="NAME", help="The target's layer.  [default: the first that does]")
@click.option(
    "--neuron",
    type=click.IntRange(min=0),
    metavar="N",
    help="The target's flat index in its layer.  [default: the stealthiest]",
)
@click.option(
    "--patch",
    type=click.IntRange(min=1),
    metavar="SIDE",
    help="The trigger's side in pixels.  [default: the smallest stamp that does; all, for noise]",
)
@click.option(
    "--mode",
    type=click.Choice(["stamp", "noise"]),
    default="stamp",
    show_default=True,
    help="Whether the trigger replaces pixels or is added to them.",
)
@click.option(
    "--strength",
    type=float,
    metavar="SHARE",
    help="How much of the pixel range the trigger may use.  [default: 1, or 0.1 for noise]",
)
@click.option(
    "--margin",
    type=float,
    default=0.5,
    show_default=True,
    metavar="SHARE",
    help="Where the threshold lies, from the highest clean activation (0) to stamped ones (1).",
)
@common.saved()
@click.option("--trigger", type=options.PATH, metavar="OUT.png", help="Write the trigger.")
@options.split("test")
@options.limit
@options.seed
@options.report
@options.as_json
def trojan(
    model: Path,
    data: Path,
    saved: Path | None,
    trigger: Path | None,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Simulate NeuroAttack: a patch overdrives one neuron, which sets off bit flips.

    MODEL classifies images. If it is a DNN, it is converted first, and both are shown.
    Without --limit it scores every sample.
    """
    from snnkit.attacks.faults import trojans
    from snnkit.report import trojan as shown

    if trigger and trigger.suffix.lower() != ".png":
        raise OutputError(f"cannot write {trigger}: the trigger's picture must end in .png")
    written.check([saved, trigger, report], model, data, *settings.values())
    with output.progress("Reading") as progress:
        result = trojans.trojan(model, data, progress=progress, **settings)
    if saved:
        result.model.save(saved)
    if trigger:
        result.trigger.save(trigger)
    if report:
        shown.trojan_page(model.name, result).save(report)
    if as_json:
        output.print_json(result.to_dict())
        return
    click.echo(printable(shown.summary(result)))
    for title, table in shown.tables(result).items():
        click.echo(f"\n{title}")
        output.print_table(table.rows, table.header)
    written.announce(saved, trigger, report)
