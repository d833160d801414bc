"""`snnkit faults random`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output, written
from snnkit.cli.faults import common, sweeps


@click.command()
@click.option(
    "--rate",
    "rates",
    type=options.Numbers(),
    help="The shares of the bits to flip.  [default: 1e-5, or one flip, up to 0.3]",
)
@click.option("--flips", type=options.Numbers(), help="Or the numbers of bits to flip.")
@click.option("--by", type=click.Choice(["layer", "bit"]), help="Give each a row of its own.")
@click.option("--bit", "bits", type=options.Numbers(), help="Only these bits: 0 (least) to 7.")
@click.option(
    "--multi-bit",
    type=float,
    metavar="SHARE",
    help="The share of upsets that flip two adjacent bits.  [default: 1 in 11]",
)
@common.saved("Write the model under the first pattern of one --rate or --flips.")
@sweeps.shared(patterns=20)
def random(
    model: Path, data: Path, saved: Path | None, report: Path | None, as_json: bool, **settings: Any
) -> None:
    """Score a model as more of its weight bits are flipped at random.

    Without --limit it draws 1,000 samples. If it is interrupted, the same command resumes.
    """
    from snnkit.attacks.faults.random import random_faults

    if saved and (settings["by"] or len(settings["rates"] or settings["flips"] or ()) != 1):
        raise click.UsageError("-o saves one pattern: give one --rate or --flips, and no --by")
    written.check([saved, report], model, data)
    with output.progress("Flipping") as progress:
        result = random_faults(model, data, progress=progress, **common.given(settings))
    if saved:
        result.model.save(saved)
    sweeps.show(f"Random bit flips in {model.name}", result, as_json, report)
    if saved and not as_json:
        score = output.percent(result.scores.patterns[0, 0, 0])
        click.echo(f"Wrote {click.format_filename(saved)}, whose {result.scores.metric} is {score}")
