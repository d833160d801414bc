"""`snnkit demo`."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from snnkit.cli import options, output
from snnkit.cli.robustness import print_verdict, save_report
from snnkit.files import check_writable


@click.command()
@click.option("-o", "--output", "path", type=options.PATH, help="Keep the model in this file.")
@options.seed
@options.report
@options.as_json
def demo(path: Path | None, seed: int, report: Path | None, as_json: bool) -> None:
    """Convert a small CNN and run it on Lava, then attack an event model.

    The data is scikit-learn's 8 x 8 digits and simulated street scenes, so nothing is downloaded.
    -o keeps the model of the digits, and --report draws the attacks.
    """
    if path:
        check_writable(path)
    if report:
        check_writable(report, path)
    from snnkit.attacks.demo import attack_demo
    from snnkit.recipes.demo import run_demo

    tell = partial(click.echo, err=True)
    model, result = run_demo(seed, tell)
    if path:
        model.save(path)
    if not as_json:
        rows = [
            ("DNN", "torch", output.percent(result.dnn_accuracy)),
            ("SNN", "snnkit's engine", output.percent(result.engine_accuracy)),
            ("SNN", "Lava's simulator", output.percent(result.lava_accuracy)),
        ]
        click.echo()
        output.print_table(rows, header=("network", "runs on", "accuracy"))
        click.echo(f"\nEngine and Lava: {result.mismatches} mismatches in {result.spikes:,} spikes")
        click.echo()
    verdict = attack_demo(seed, tell)
    if as_json:
        output.print_json({**asdict(result), "robustness": verdict.to_dict()})
    else:
        click.echo()
        print_verdict(verdict)
    if report:
        save_report("A small car classifier", verdict, report)
    if result.mismatches:
        raise click.ClickException("Lava differs from the engine")
