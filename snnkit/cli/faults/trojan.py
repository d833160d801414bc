"""`snnkit faults trojan`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output
from snnkit.errors import OutputError
from snnkit.files import check_writable
from snnkit.report.text import printable


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@click.option("--dnn", type=options.PATH, help="The source DNN, for the next column.")
@click.option(
    "--weights",
    type=options.PATH,
    metavar="FILE",
    help="A state dict or safetensors file, for a DNN named as package.module:factory.",
)
@options.mean
@options.std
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
@click.option("-o", "--output", "saved", type=options.PATH, help="Write the flipped model.")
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
    """
    from snnkit.attacks.faults import trojans
    from snnkit.report import trojan as shown

    written = [path for path in (saved, trigger, report) if path]
    for path in written:
        check_writable(path, model, data, *settings.values())
        if sum(path.resolve() == other.resolve() for other in written) > 1:
            raise OutputError(f"cannot write {path}: it is named as two of the outputs")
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
    for path in written:
        click.echo(f"Wrote {click.format_filename(path)}")
