"""`--harden`, which `snnkit robustness` takes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snnkit
from snnkit.cli import output, written
from snnkit.cli.options import PATH, Command

if TYPE_CHECKING:
    from snnkit.datasets import Dataset

_EPOCHS = 10


def options(command: Command) -> Command:
    """They give `harden`, `saved`, `finetune`, `epochs` and `tolerance`."""
    harden = click.option(
        "--harden",
        is_flag=True,
        help="First choose a filter on validation data, and store it in the model.",
    )
    saved = click.option(
        "-o", "--output", "saved", type=PATH, metavar="FILE", help="The hardened model to write."
    )
    finetune = click.option(
        "--finetune", is_flag=True, help="Also train the network behind the filter, under attack."
    )
    epochs = click.option(
        "--epochs",
        type=click.IntRange(min=1),
        metavar="N",
        help=f"Fine-tune for this many epochs.  [default: {_EPOCHS}]",
    )
    tolerance = click.option(
        "--tolerance",
        type=click.FloatRange(0, 100),
        metavar="POINTS",
        help="The most clean accuracy that hardening may cost.  [default: 2]",
    )
    return harden(saved(finetune(epochs(tolerance(command)))))


def check(
    harden: bool, saved: Path | None, finetune: bool, epochs: int | None, tolerance: float | None
) -> dict[str, Any]:
    """Refuse options that do not go together, and give those for `snnkit.harden`."""
    if harden and not saved:
        raise click.UsageError("--harden needs -o MODEL, the file to write")
    if not harden and (saved or finetune or epochs or tolerance is not None):
        raise click.UsageError("-o, --finetune, --epochs and --tolerance go with --harden")
    return {"finetune": epochs or _EPOCHS * finetune} | (
        {} if tolerance is None else {"tolerance": tolerance}
    )


def run(
    path: Path,
    data: Path,
    saved: Path,
    quiet: bool,
    own: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> tuple[dict[str, Any], Dataset]:
    """Harden and save the model. Give the facts, and the samples that are left to score it."""
    from snnkit.attacks.defence import split_data

    model = snnkit.load(path)
    reading = {key: settings[key] for key in ("split", "seed", "size", "time_unit", "columns")}
    splits = split_data(model, data, **reading)
    shared = "attacks", "filters", "threat_model", "seed", "cluster"
    given = {key: settings[key] for key in shared if settings[key]}
    with output.progress("Hardening") as progress:
        hardened = snnkit.harden(model, splits, progress=progress, **own, **given)
    hardened.save(saved)
    facts: dict[str, Any] = hardened.provenance["hardening"]
    if not quiet:
        _print(facts, saved)
    return facts, splits.scored


def _print(facts: Mapping[str, Any], saved: Path) -> None:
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
    written.announce(saved)
    click.echo()
