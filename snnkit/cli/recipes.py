"""`snnkit recipes`."""

from __future__ import annotations

import click

from snnkit.cli import output
from snnkit.recipes.catalogue import descriptions, recipe_text


@click.command()
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the built-in recipes, or print one to copy and edit."""
    if name:
        click.echo(recipe_text(name), nl=False)
    else:
        output.print_table(descriptions().items())
