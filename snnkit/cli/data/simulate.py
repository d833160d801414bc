"""`snnkit data simulate`."""

from __future__ import annotations

from pathlib import Path

import click

from snnkit.cli import options, output


@click.command()
@click.argument("scene", type=click.Choice(["gestures", "cars", "lanes"]))
@click.option(
    "-o", "--output", "folder", type=options.PATH, required=True, help="A new or empty folder."
)
@click.option(
    "--samples",
    type=click.IntRange(min=1),
    metavar="N",
    help="In all splits together.  [default: 275 gestures, 2000 cars or 100 lanes]",
)
@options.seed
@options.as_json
def simulate(scene: str, folder: Path, samples: int | None, seed: int, as_json: bool) -> None:
    """Make a labelled data set with the DVS simulator.

    Gestures are laid out as DvsGesture, cars as N-CARS, and lanes as DET.
    """
    from snnkit.datasets.simulator import write_simulated

    with output.progress("Simulating") as progress:
        splits = write_simulated(scene, folder, samples, seed=seed, progress=progress)
    result = {"scene": scene, "folder": str(folder), "samples": sum(splits.values())}
    if as_json:
        output.print_json({**result, "splits": splits, "seed": seed})
    else:
        output.print_table({**result, **splits}.items())
