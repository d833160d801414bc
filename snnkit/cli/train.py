"""`snnkit train`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output
from snnkit.files import check_writable
from snnkit.report.text import printable

recipe_changes = click.option(
    "--set", metavar="KEY=VALUE", multiple=True, help="Change the recipe, as in training.lr=0.01."
)


@click.command()
@click.argument("recipe")
@click.argument("data", type=options.PATH)
@options.output
@click.option("--dnn", type=options.PATH, help="Also save the DNN of a [convert] recipe, as .pt2.")
@click.option(
    "--epochs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Epochs to train.  [default: the recipe's]",
)
@recipe_changes
@options.filters()
@click.option("--resume", is_flag=True, help="Go on from the checkpoint beside the output.")
@click.option("--device", default="cpu", metavar="cpu|cuda", help="Where to train.  [default: cpu]")
@click.option(
    "--kernels",
    type=click.Choice(["snnkit", "lava-dl"]),
    default="snnkit",
    show_default=True,
    help="Whose spiking layers to train on. lava-dl's use SLAYER's rule, whatever the recipe's.",
)
@click.option("--logdir", type=options.PATH, help="Write TensorBoard logs to this folder.")
@options.split("train")
@options.limit
@options.seed
@options.event_file
@options.report
@options.as_json
def train(recipe: str, data: Path, report: Path | None, as_json: bool, **settings: Any) -> None:
    """Train a spiking model in the chip's own integers.

    RECIPE is a TOML file, or one of those that `snnkit recipes` lists.
    """
    from snnkit.training import team

    if report:
        check_writable(report, recipe, data, settings["output"], settings["dnn"])
    with team.join(settings["device"]) as members:
        if not members.leads:
            snnkit.train(recipe, data, **settings)
            return
        with output.progress("Training") as progress:
            model = snnkit.train(recipe, data, progress=progress, on_epoch=_print_epoch, **settings)
    if report:
        from snnkit.report.training import training_page

        training_page(settings["output"].name, model).save(report)
    if as_json:
        output.print_json(model.provenance)
        return
    from snnkit.report.facts import provenance_rows

    output.print_table(provenance_rows(model.provenance))
    for path in filter(None, (settings["output"], settings["dnn"], report)):
        click.echo(printable(f"Wrote {path}"))


def _print_epoch(epoch: Any) -> None:
    score = "" if epoch.score is None else f", validation {output.percent(epoch.score)}"
    line = f"Epoch {epoch.number}: loss {epoch.loss:.4g}{score}, {epoch.seconds:.1f} s"
    print(line, file=sys.stderr)
