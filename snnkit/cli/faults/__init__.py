"""`snnkit faults`."""

from __future__ import annotations

import click

from snnkit.cli.group import LazyGroup


@click.group(cls=LazyGroup, package=__name__, names=("random", "search", "noise", "trojan"))
def faults() -> None:
    """Simulate flipped weight bits, noise and a hardware Trojan in a model."""
