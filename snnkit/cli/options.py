"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)
"""Not checked here: a missing file is bad input, which the library names, and not bad usage."""


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """One number, or several with commas between."""

    name = "n[,n...]"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[float, ...]:
        try:
            return tuple(map(float, value.split(",")))
        except ValueError:
            self.fail(f"{value!r} is not a number, or numbers with commas between", param, ctx)


class SensorSize(click.ParamType):  # type: ignore[type-arg]
    """A width and a height, such as `640x480`."""

    name = "size"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, int]:
        try:
            width, height = map(int, value.lower().replace(",", "x").split("x"))
        except ValueError:
            self.fail(f"{value!r} is not a width and a height, such as 640x480", param, ctx)
        return width, height


model = click.argument("model", type=PATH)
output = click.option(
    "-o", "--output", type=PATH, metavar="FILE", required=True, help="The file to write."
)


def _usable(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    """Say before any work that a chip cannot be had."""
    if name == "loihi2":
        from snnkit.deploy.loihi import find_chip

        find_chip()
    return name


def backend_of(*names: str) -> Callable[[Command], Command]:
    """`--backend`, with the first of `names` as its default."""
    return click.option(
        "--backend",
        type=click.Choice(names),
        default=names[0],
        show_default=True,
        callback=_usable,
        help="Where the network runs.",
    )


backend = backend_of("engine", "lava", "loihi2")
limit = click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Use a stratified sample of N."
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Random seed.",
)
mean = click.option(
    "--mean", type=Numbers(), help="Subtract this from the input: one number, or one a channel."
)
std = click.option("--std", type=Numbers(), help="Then divide by this, likewise.")
report = click.option(
    "--report", type=PATH, metavar="OUT.html", help="Write a self-contained page with pictures."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Run on a Dask scheduler: its address or its scheduler file.  [default: this machine]",
)
workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many tasks run at once.  [default: one for each core, or each thread of --cluster]",
)
size = click.option(
    "--size",
    type=SensorSize(),
    metavar="WxH",
    help="The sensor's size.  [default: the file's, else the model's, else the smallest that fits]",
)
time_unit = click.option(
    "--time-unit",
    type=click.Choice(["s", "ms", "us", "ns"]),
    help="The unit of time in a table of events that does not state it.",
)
columns = click.option(
    "--columns",
    metavar="NAMES",
    help="The columns of a table of events, such as t,x,y,p. _ skips one.",
)


def event_file(command: Command) -> Command:
    """`--size`, `--time-unit` and `--columns`, which `read_recording` takes by the same names."""
    return size(time_unit(columns(command)))


def split(default: str) -> Callable[[Command], Command]:
    """`--split`, for a command that takes `default` from data that has several."""
    text = f"The split of the data.  [default: {default}, or the only one]"
    return click.option("--split", metavar="NAME", help=text)


def filters(required: bool = False) -> Callable[[Command], Command]:
    """`--filter`, which gives `filters`: a tuple of SPECs."""
    text = "A noise filter, such as baf:s=1,t=5ms. Several run in the order given."
    return click.option(
        "--filter", "filters", metavar="SPEC", multiple=True, required=required, help=text
    )


def threat_model(default: str | None = None) -> Callable[[Command], Command]:
    """`--threat-model`. With no `default`, a command can tell whether it was given."""
    return click.option(
        "--threat-model",
        type=click.Choice(["B", "C"], case_sensitive=False),
        default=default,
        metavar="[B|C]",
        help="In C the attack knows the filters, and in B it does not.  [default: B]",
    )


def attack(required: bool = False) -> Callable[[Command], Command]:
    """`--attack` and `--threat-model`, each None unless it is given."""
    text = "An attack in front of the filters, such as frame, mf-dash:th=20 or adaptive."
    spec = click.option("--attack", metavar="SPEC", required=required, help=text)
    return lambda command: spec(threat_model()(command))
