"""`snnkit data frames`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options
from snnkit.cli.output import print_json, print_table, progress


@click.command()
@click.argument("data", type=options.PATH)
@options.output
@click.option(
    "--encoder",
    metavar="SPEC",
    required=True,
    help="d1 to d8, det, ncars-50, -100 or -128, or a kind with its settings: frames, bins or "
    "counts, as in frames:window=300ms,channels=3.",
)
@options.filters()
@options.split("train")
@options.limit
@click.option(
    "--augment",
    type=click.IntRange(0, 10**6),
    default=0,
    metavar="N",
    help="Add N shifted and rotated copies of DET images.",
)
@options.seed
@options.event_file
@options.as_json
def frames(data: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Write a data set's frames to an .npz, to train a DNN on.

    Give the same --encoder and --filter to convert, and the model takes the raw data.
    """
    from snnkit.recipes.frames import write_frames

    with progress("Framing") as update:
        result = write_frames(data, output, progress=update, **settings)
    if as_json:
        print_json(result)
        return
    shown = result | {
        "shape": " x ".join(map(str, result["shape"])),
        "filters": " ".join(result["filters"]),
        "class_names": ", ".join(result["class_names"]),
    }
    print_table((name.replace("_", " "), value) for name, value in shown.items() if value)
