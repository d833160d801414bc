"""`snnkit convert`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output
from snnkit.files import check_writable


@click.command()
@click.argument("dnn", type=options.PATH)
@click.option(
    "--calibrate",
    "calibration",
    type=options.PATH,
    required=True,
    metavar="DATA",
    help="Samples like those that the DNN was trained on, with or without labels.",
)
@options.output
@click.option(
    "--coding",
    type=click.Choice(["auto", "rate", "graded"]),
    default="auto",
    show_default=True,
    help="Binary spikes in several steps, integer spikes in one, or the cheapest that will do.",
)
@click.option(
    "--input",
    type=click.Choice(["graded", "poisson", "rate", "isi", "first-spike"]),
    default="graded",
    show_default=True,
    help="Send a pixel as an integer spike, or as binary spikes. rate is another name for poisson.",
)
@click.option(
    "--encoder",
    metavar="SPEC",
    help="Take raw recordings, framed as by `data frames`.  [default: the one that DATA records]",
)
@options.filters()
@click.option(
    "--tolerance",
    type=float,
    default=0.5,
    show_default=True,
    metavar="POINTS",
    help="The accuracy that may be lost. Without labels, twice this percentage may disagree.",
)
@click.option(
    "--steps",
    type=int,
    metavar="T",
    help="Steps of rate coding or binary input.  [default: the fewest]",
)
@click.option(
    "--reset",
    type=click.Choice(["soft", "hard"]),
    default="soft",
    show_default=True,
    help="Whether a rate-coded neuron subtracts its threshold or returns to zero.",
)
@click.option(
    "--dthir", type=float, metavar="R", help="Threshold to input ratio.  [default: fitted]"
)
@click.option("--finetune", is_flag=True, help="Then train the network to give the DNN's outputs.")
@click.option(
    "--epochs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fine-tune for this many epochs.  [default: about 280,000 samples, at most 30 epochs]",
)
@options.mean
@options.std
@options.split("train")
@options.limit
@options.seed
@options.event_file
@options.as_json
def convert(dnn: Path, calibration: Path, as_json: bool, **settings: Any) -> None:
    """Convert a trained DNN, an ONNX file, to a spiking model.

    DATA is an .npz with x and perhaps y, an .npy, a folder of IDX files, or one of images.
    With --encoder it may also be a data set of recordings.
    """
    path = settings.pop("output")
    settings["finetune"] = settings.pop("epochs") or settings["finetune"]
    check_writable(path, dnn, calibration)
    with output.progress("Reading") as progress:
        model = snnkit.convert(dnn, calibration, progress=progress, **settings)
    model.save(path)
    if as_json:
        output.print_json(model.provenance)
    else:
        print_comparison(model.provenance)
        click.echo(f"Wrote {click.format_filename(path)}")
    if not model.provenance["within_tolerance"]:
        output.print_message("Warning", "built as asked, but not sure to be within the tolerance")


def print_comparison(facts: Mapping[str, Any]) -> None:
    """Print the DNN beside each coding that was tried."""

    def share(value: float | None) -> str | None:
        return None if value is None else output.percent(value)

    rows: list[list[object]] = []
    if "dnn_accuracy" in facts:
        rows.append(["DNN", None, share(facts["dnn_accuracy"]), None, None, None, ""])
    for tried in facts["candidates"]:
        chosen = all(tried[key] == facts[key] for key in ("coding", "steps"))
        shown = facts if chosen else tried
        verdict = "within tolerance" if shown["within_tolerance"] else "may lose too much"
        shares = (share(shown.get(key)) for key in ("accuracy", "agreement", "loss_bound"))
        figures = shown["steps"], *shares, shown["operations"]
        rows.append([f"SNN, {shown['coding']}", *figures, verdict + ", chosen" * chosen])
    header: list[Any] = ["", "steps", "accuracy", "agreement", "loss bound", "operations", ""]
    if "accuracy" not in facts:
        for row in (header, *rows):
            del row[2]
    output.print_table(rows, header)
    if tuning := facts.get("finetuning"):
        kept = f"kept epoch {tuning['best_epoch']}" if tuning["best_epoch"] else "none helped"
        click.echo(f"Fine-tuned the chosen network for {tuning['epochs']} epochs, and {kept}.")
    click.echo(
        f"Measured on {facts['held_out_samples']:,} held-out samples. "
        f"The tolerance is a loss bound of {facts['tolerance']:g}%."
    )
