"""`snnkit export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output


@click.command()
@options.model
@options.output
@click.option(
    "--encoder", metavar="SPEC", help="The encoder to attach, such as bins:size=34x34,steps=300."
)
@click.option("--input", metavar="SPEC", help="A spike code for images, such as poisson:steps=30.")
@click.option(
    "--readout", metavar="SPEC", help="The readout: sum, last, vote, or mask:threshold=RATE."
)
@click.option("--classes", metavar="NAMES", help="The classes' names, with commas between.")
@options.as_json
def export(model: Path, classes: str | None, as_json: bool, **settings: Any) -> None:
    """Write a model as NetX (.net), NIR (.nir) or a model file (.h5).

    Only a .h5 file holds an encoder, a readout and classes. Write one to attach them to a network
    that came from another tool.
    """
    path = settings.pop("output")
    names = None if classes is None else [name.strip() for name in classes.split(",")]
    network = snnkit.export(model, path, classes=names, **settings).network
    facts = {"output": str(path), "neurons": network.neurons, "synapses": network.synapses}
    if as_json:
        output.print_json(facts)
    else:
        output.print_table(facts.items())
