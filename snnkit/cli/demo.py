"""`snnkit demo`."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from snnkit.cli import options, output
from snnkit.files import check_writable


@click.command()
@click.option("-o", "--output", "path", type=options.PATH, help="Keep the model in this file.")
@options.seed
@options.as_json
def demo(path: Path | None, seed: int, as_json: bool) -> None:
    """Train a small CNN, convert it and run it on Lava.

    The data is scikit-learn's 8 x 8 digits, so nothing is downloaded.
    """
    if path:
        check_writable(path)
    from snnkit.recipes.demo import run_demo

    model, result = run_demo(seed, partial(click.echo, err=True))
    if path:
        model.save(path)
    if as_json:
        output.print_json(asdict(result))
    else:
        rows = [
            ("DNN", "torch", output.percent(result.dnn_accuracy)),
            ("SNN", "snnkit's engine", output.percent(result.engine_accuracy)),
            ("SNN", "Lava's simulator", output.percent(result.lava_accuracy)),
        ]
        click.echo()
        output.print_table(rows, header=("network", "runs on", "accuracy"))
        click.echo(f"\nEngine and Lava: {result.mismatches} mismatches in {result.spikes:,} spikes")
    if result.mismatches:
        raise click.ClickException("Lava differs from the engine")
