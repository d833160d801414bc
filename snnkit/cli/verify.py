"""`snnkit verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output


@click.command()
@options.model
@click.argument("data", type=options.PATH, required=False)
@options.filters()
@options.split("test")
@options.limit
@options.seed
@options.event_file
@options.as_json
def verify(model: Path, data: Path | None, as_json: bool, **settings: Any) -> None:
    """Compare the engine with Lava, spike for spike.

    DATA may be one recording. Without DATA the input is random. Any mismatch gives exit code 1.
    """
    with output.progress("Verifying") as progress:
        result = snnkit.verify(model, data, progress=progress, **settings)
    if as_json:
        output.print_json(asdict(result))
    else:
        rows = {"samples": result.samples, "spikes": result.spikes, "mismatches": result.mismatches}
        output.print_table(rows.items())
    if result.mismatches:
        raise click.ClickException(f"Lava differs from the engine, first at {result.first}")
    if not result.spikes:
        output.print_message("Warning", "no neuron fired, so this input shows little")
