"""`snnkit robustness`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snnkit
from snnkit.cli import hardening, options, output, source, written

if TYPE_CHECKING:
    from snnkit.attacks.verdict import Robustness


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@click.option(
    "--attack",
    "attacks",
    metavar="SPEC",
    multiple=True,
    help="A row, such as dash or pgd:eps=0.1.  [default: every attack]",
)
@click.option(
    "--filter",
    "filters",
    metavar="SPEC",
    multiple=True,
    help="A column, such as mask:t=20 or hot+baf.  [default: baf, mask, stcf and hot]",
)
@options.threat_model("B")
@source.options
@hardening.options
@options.split("test")
@options.limit
@options.seed
@options.cluster
@options.event_file
@options.report
@options.as_json
def robustness(
    model: Path,
    data: Path,
    harden: bool,
    saved: Path | None,
    finetune: bool,
    epochs: int | None,
    tolerance: float | None,
    limit: int | None,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score a model under each attack: behind each filter, or on images beside its DNN.

    Without --limit it draws 100 samples. If it is interrupted, the same command resumes.
    """
    own = hardening.check(harden, saved, finetune, epochs, tolerance)
    if harden and any(settings[name] for name in ("dnn", "weights", "mean", "std")):
        raise click.UsageError("--harden is for event models, and a DNN for image models")
    written.check([saved, report], model, data, settings["dnn"], settings["weights"])
    scored: Any = data
    facts = {}
    if saved:
        facts["hardening"], scored = hardening.run(model, data, saved, as_json, own, settings)
        model, settings["split"] = saved, None
    drawn: dict[str, Any] = {"limit": limit} if limit else {}
    with output.progress("Attacking") as progress:
        result = snnkit.robustness(model, scored, progress=progress, **drawn, **settings)
    if as_json:
        output.print_json(result.to_dict() | facts)
    else:
        print_verdict(result)
        if not limit and len(result.data) < result.available:
            click.echo(f"--limit {result.available} takes all the samples.")
    if report:
        save_report(model.name, result, report)
    if not as_json:
        written.announce(report)


def save_report(name: str, result: Robustness, path: Path) -> None:
    from snnkit.report.robustness import robustness_page

    with output.progress("Drawing"):
        robustness_page(name, result).save(path)


def print_verdict(result: Robustness) -> None:
    from snnkit.report import verdict

    output.print_titled(verdict.heading(result), verdict.score_table(result.scores, "attack"))
    output.print_titled(verdict.needed_title(result), verdict.needed_table(result))
    output.print_titled(verdict.cost_title(result), verdict.cost_table(result))
    for line in (*verdict.legend(result), *verdict.doubts(result)):
        click.echo(textwrap.fill(line, output.terminal_width(), subsequent_indent="  "))
