"""The options that the fault commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from snnkit.cli.options import PATH, Command

layers = click.option(
    "--layer",
    "layers",
    metavar="NAME",
    multiple=True,
    help="Only this layer, by its name in `snnkit inspect`. May be repeated.  [default: all]",
)


def saved(text: str = "Write the flipped model.") -> Callable[[Command], Command]:
    """`-o`, which gives `saved`."""
    return click.option("-o", "--output", "saved", type=PATH, metavar="FILE", help=text)


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, for which the library has defaults."""
    return {name: value for name, value in settings.items() if value is not None}
