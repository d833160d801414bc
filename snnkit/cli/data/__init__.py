"""`snnkit data`."""

import click

from snnkit.cli.group import LazyGroup

COMMANDS: tuple[str, ...] = ("download", "frames", "simulate")
"""Each is the function of that name in the module of that name."""


@click.group(cls=LazyGroup, package=__name__, names=COMMANDS)
def data() -> None:
    """Make, fetch and prepare data sets."""
