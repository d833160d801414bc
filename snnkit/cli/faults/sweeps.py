"""What `snnkit faults random` and `snnkit faults noise` share."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from snnkit.cli import options, output, written
from snnkit.cli.faults import common
from snnkit.cli.options import Command

if TYPE_CHECKING:
    from snnkit.attacks.faults.sweep import Sweep


def shared(patterns: int) -> Callable[[Command], Command]:
    """The arguments and options of a sweep, which by default draws `patterns` for each cell."""
    decorators: list[Callable[..., Any]] = [
        options.model,
        click.argument("data", type=options.PATH),
        common.layers,
        click.option(
            "--patterns",
            type=click.IntRange(min=2),
            default=patterns,
            show_default=True,
            metavar="N",
            help="The random patterns behind each figure.",
        ),
        options.split("test"),
        options.limit,
        options.seed,
        options.cluster,
        options.event_file,
        options.report,
        options.as_json,
    ]

    def decorated(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorated


def show(title: str, sweep: Sweep, as_json: bool, report: Path | None) -> None:
    from snnkit.report import faults, verdict

    if as_json:
        output.print_json(sweep.to_dict())
    else:
        click.echo(textwrap.fill(faults.heading(sweep), output.terminal_width()))
        output.print_titled("", verdict.score_table(sweep.scores, sweep.axis))
        output.print_titled(faults.RANKING, faults.ranking_table(sweep))
    if report:
        with output.progress("Drawing"):
            faults.faults_page(title, sweep).save(report)
    if not as_json:
        written.announce(report)
