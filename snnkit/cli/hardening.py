"""`--harden`, which `snnkit robustness` takes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snnkit
from snnkit.cli import output
from snnkit.cli.options import PATH, Command
from snnkit.files import check_writable

if TYPE_CHECKING:
    from snnkit.datasets import Dataset


def options(command: Command) -> Command:
    """They give `harden`, `saved` and `finetune`."""
    harden = click.option(
        "--harden",
        is_flag=True,
        help="First choose a filter on validation data, and store it in the model.",
    )
    saved = click.option("-o", "--output", "saved", type=PATH, help="The hardened model to write.")
    finetune = click.option(
        "--finetune",
        type=click.IntRange(min=0),
        default=0,
        metavar="EPOCHS",
        help="Also train the network behind the filter and under attack.",
    )
    return harden(saved(finetune(command)))


def check(harden: bool, saved: Path | None, finetune: int) -> None:
    if harden and not saved:
        raise click.UsageError("--harden needs -o MODEL, the file to write")
    if not harden and (saved or finetune):
        raise click.UsageError("-o and --finetune go with --harden")


def run(
    path: Path, data: Path, saved: Path, finetune: int, quiet: bool, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], Dataset]:
    """Harden and save the model. Give the facts, and the samples that are left to score it."""
    from snnkit.attacks.defence import split_data

    check_writable(saved, path, data)
    model = snnkit.load(path)
    reading = {key: settings[key] for key in ("split", "seed", "size", "time_unit", "columns")}
    splits = split_data(model, data, **reading)
    given = {k: settings[k] for k in ("attacks", "filters", "threat_model", "seed") if settings[k]}
    with output.progress("Hardening") as progress:
        hardened = snnkit.harden(model, splits, finetune=finetune, progress=progress, **given)
    hardened.save(saved)
    facts: dict[str, Any] = hardened.provenance["hardening"]
    if not quiet:
        _print(facts, saved)
    return facts, splits.scored


def _print(facts: Mapping[str, Any], saved: Path) -> None:
    from snnkit.report.text import printable

    click.echo(
        f"Tried {facts['settings_tried']} settings on {facts['validation_samples']:,} samples from "
        f"{facts['chosen_on']}, and attacked {facts['attacked_samples']:,} of them."
    )
    trials = {"before": facts["before"], "filtered": facts["ranking"][0]}
    if tuning := facts["finetune"]:
        trials["fine-tuned" if tuning["kept"] else "fine-tuned, not kept"] = tuning["result"]
    rows = [
        (name, trial["filters"], output.percent(trial["clean"]), output.percent(trial["worst"]))
        for name, trial in trials.items()
    ]
    output.print_table(rows, ("validation", "filter", "clean", "worst attack"))
    click.echo(printable(f"Wrote {saved}.") + "\n")
