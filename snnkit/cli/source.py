"""The options by which `robustness` and `faults trojan` set a model's source DNN beside it."""

from __future__ import annotations

import click

from snnkit.cli.options import PATH, Command, Numbers


def options(command: Command) -> Command:
    """They give `dnn`, `weights`, `mean` and `std`."""
    dnn = click.option(
        "--dnn",
        type=PATH,
        metavar="DNN",
        help="An image model's source, as convert reads it, to attack in the next column.",
    )
    weights = click.option(
        "--weights", type=PATH, metavar="FILE", help="The DNN's, as for convert."
    )
    mean, std = (
        click.option(
            name, type=Numbers(), help="The DNN's, as for convert.  [default: the model's]"
        )
        for name in ("--mean", "--std")
    )
    return dnn(weights(mean(std(command))))
