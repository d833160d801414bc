"""`snnkit convert`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output
from snnkit.errors import OutputError
from snnkit.files import check_writable
from snnkit.report.text import printable

_COLUMNS = {
    "steps": "steps",
    "accuracy": "accuracy",
    "iou": "IoU",
    "rmse": "RMSE",
    "agreement": "agreement",
    "output_error": "output error",
    "loss_bound": "loss bound",
    "operations": "operations",
}
_PLAIN = ("steps", "rmse", "operations")
"""The columns that are no percentages."""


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
    "--weights",
    type=options.PATH,
    metavar="FILE",
    help="A state dict or safetensors file, for a DNN named as package.module:factory.",
)
@click.option(
    "--task",
    type=click.Choice(["auto", "classification", "regression", "segmentation"]),
    default="auto",
    show_default=True,
    help="What the outputs mean, and so how the result is judged and read out.",
)
@click.option(
    "--coding",
    type=click.Choice(["auto", "rate", "graded", "sigma-delta"]),
    default="auto",
    show_default=True,
    help="rate sends binary spikes in several steps, and graded integer spikes in one. auto takes "
    "the cheaper that will do. sigma-delta sends only the changes in a stream of frames.",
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
    help="The accuracy that may be lost. Without labels, twice this percentage may disagree, "
    "and a regressor's outputs may be off by as much.",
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
@options.report
@options.as_json
def convert(dnn: Path, calibration: Path, as_json: bool, **settings: Any) -> None:
    """Convert a trained DNN to a spiking model.

    DNN is a Keras file (.h5, .keras), an ONNX file, a torch.export file (.pt2), or
    package.module:factory, a function that makes a torch module, with its --weights.

    DATA is an .npz with x and perhaps y, an .npy, a folder of IDX files, or one of images.
    With --encoder it may also be a data set of recordings.

    --report shows where accuracy is lost, and is written even if no coding is accurate enough.
    """
    from snnkit.conversion.dnn.torch_factory import file_of  # torch is slow to load
    from snnkit.report import conversion

    path = settings.pop("output")
    settings["finetune"] = settings.pop("epochs") or settings["finetune"]
    check_writable(path, file_of(dnn), calibration, settings["weights"])
    if (report := settings["report"]) and report.resolve() == path.resolve():
        raise OutputError(f"cannot write {path}: it is named as both the model and the report")
    with output.progress("Reading") as progress:
        model = conversion.convert(dnn, calibration, progress=progress, **settings)
    model.save(path)
    if as_json:
        output.print_json(model.provenance)
    else:
        print_comparison(model.provenance)
        for written in filter(None, (path, report)):
            click.echo(f"Wrote {click.format_filename(written)}")


def print_comparison(facts: Mapping[str, Any]) -> None:
    """Print the DNN beside each coding that was tried."""
    columns = [key for key in _COLUMNS if key in facts]
    if facts["task"] == "classification":
        columns.remove("output_error")
    dnn = {key: facts.get(f"dnn_{key}") for key in columns}
    rows = [["DNN", *_cells(dnn, columns), ""]] if any(v is not None for v in dnn.values()) else []
    for tried in facts["candidates"]:
        chosen = all(tried[key] == facts[key] for key in ("coding", "steps"))
        shown = facts if chosen else tried
        verdict = "within tolerance" if shown["within_tolerance"] else "may lose too much"
        rows.append(
            [f"SNN, {shown['coding']}", *_cells(shown, columns), verdict + ", chosen" * chosen]
        )
    output.print_table(rows, ["", *(_COLUMNS[key] for key in columns), ""])
    if split := facts.get("split_layers"):
        cost = ""
        if "cores" in facts:
            cost = f", which takes {facts['extra_cores']:,} of the {facts['cores']:,} cores"
        click.echo(f"Split over two connections{cost}: {printable(', '.join(split))}.")
    if graded := facts.get("graded_operations"):
        click.echo(
            f"On the calibration frames as a stream, sigma-delta takes {facts['operations']:,.0f} "
            f"operations a frame, and graded coding {graded:,.0f}."
        )
    if tuning := facts.get("finetuning"):
        kept = f"kept epoch {tuning['best_epoch']}" if tuning["best_epoch"] else "none helped"
        click.echo(f"Fine-tuned the chosen network for {tuning['epochs']} epochs, and {kept}.")
    click.echo(
        f"Measured on {facts['held_out_samples']:,} held-out samples. "
        f"The tolerance is a loss bound of {facts['tolerance']:g}%."
    )
    if "accuracy" in facts:
        click.echo("If the DNN was trained on these samples, both will score less on new ones.")


def _cells(figures: Mapping[str, Any], columns: Sequence[str]) -> list[object]:
    return [
        value if (value := figures.get(key)) is None or key in _PLAIN else output.percent(value)
        for key in columns
    ]
