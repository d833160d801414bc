"""`snnkit inspect`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output


@click.command()
@options.model
@options.as_json
def inspect(model: Path, as_json: bool) -> None:
    """Show a model's layers, size and provenance."""
    from snnkit.model import load, summarise

    facts = summarise(load(model))
    if as_json:
        output.print_json(facts)
        return
    output.print_table(
        map(_population_row, facts["populations"]),
        header=("population", "neuron", "shape", "synapses", "from"),
    )
    click.echo()
    rows = {
        "neurons": facts["neurons"],
        "synapses": facts["synapses"],
        "weight bytes": facts["weight_bytes"],
        "Loihi 2 cores": f"at least {facts['cores']} (a lower bound, not a mapping)",
        "steps": facts["steps"],
        "encoder": _part(facts["encoder"]),
        "readout": facts["readout"]["kind"],
        "classes": ", ".join(facts["class_names"]) or "unnamed",
    }
    output.print_table(rows.items())
    # Nested entries would not fit a line, and are left to --json.
    if origin := [
        row for row in facts["provenance"].items() if isinstance(row[1], str | int | float)
    ]:
        click.echo()
        output.print_table(origin, header=("provenance", ""))


def _population_row(population: Mapping[str, Any]) -> tuple[object, ...]:
    return (
        population["name"],
        population["neuron"],
        " x ".join(map(str, population["shape"])),
        population["synapses"],
        ", ".join(f"{feed['source']} ({feed['connection']})" for feed in population["inputs"]),
    )


def _part(settings: Mapping[str, Any]) -> str:
    shown = (f"{key}={value}" for key, value in settings.items() if key != "kind")
    return f"{settings['kind']}({', '.join(shown)})"
