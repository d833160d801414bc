"""`snnkit verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output

_MEASURED = {
    "step_us": "time a step (µs)",
    "sample_us": "time a sample (µs)",
    "power_w": "board power (W)",
    "static_power_w": "of which static (W)",
    "sample_energy_j": "board energy a sample (J)",
}


@click.command()
@options.model
@click.argument("data", type=options.PATH, required=False)
@options.backend_of("lava", "loihi2")
@options.filters()
@options.split("test")
@options.limit
@options.seed
@options.event_file
@options.as_json
def verify(model: Path, data: Path | None, as_json: bool, **settings: Any) -> None:
    """Compare the engine with Lava or a Loihi 2 chip, spike for spike.

    DATA may be one recording. Without DATA the input is random. Any mismatch gives exit code 1.
    """
    with output.progress("Verifying") as progress:
        result = snnkit.verify(model, data, progress=progress, **settings)
    facts = asdict(result)
    measured = facts.pop("measured") or {}
    if as_json:
        output.print_json(facts | measured)
    else:
        rows = {"samples": result.samples, "spikes": result.spikes, "mismatches": result.mismatches}
        output.print_table(
            [*rows.items(), *((_MEASURED[k], f"{v:.4g}") for k, v in measured.items())]
        )
    if result.mismatches:
        other = "Lava" if settings["backend"] == "lava" else "The chip"
        raise click.ClickException(f"{other} differs from the engine, first at {result.first}")
    if not result.spikes:
        output.print_message("Warning", "no neuron fired, so this input shows little")
