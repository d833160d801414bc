"""`snnkit attack`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snnkit
from snnkit.cli import options
from snnkit.cli.output import percent, print_json, print_table, progress

if TYPE_CHECKING:
    from snnkit.attacks.single import Attacked
    from snnkit.model import Model


@click.command()
@options.model
@click.argument("recording", type=options.PATH)
@options.output
@options.attack(required=True)
@click.option(
    "--label",
    metavar="CLASS",
    help="The true class's name or number, or a lane mask's file.  [default: the clean decision]",
)
@options.filters()
@options.seed
@options.event_file
@options.as_json
def attack(
    model: Path,
    recording: Path,
    output: Path,
    threat_model: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Attack one recording or image, and save the result.

    The output is what reaches the filters. The decision shown is the model's on that file.
    """
    from snnkit.files import check_writable

    loaded = snnkit.load(model)
    check_writable(output, model)
    with progress("Attacking"):
        result = snnkit.attack(
            loaded, recording, output=output, threat_model=threat_model or "B", **settings
        )
    setting = {"output": str(output), "attack": result.attack, "threat_model": result.threat_model}
    effort = {**result.changes._asdict(), "queries": result.queries}
    verdict = _verdict(loaded, result)
    if as_json:
        print_json(setting | verdict | {"success": result.success} | effort)
        return
    if loaded.classes:
        shown = {"clean class": verdict["clean_class_name"], "class": verdict["class_name"]}
    else:
        shown = {name: percent(iou) for name, iou in verdict.items()}
    rows = setting | shown | {"success": "yes" if result.success else "no"} | effort
    print_table((name.replace("_", " "), value) for name, value in rows.items())


def _verdict(model: Model, result: Attacked) -> dict[str, Any]:
    if not model.classes:
        return {"clean_iou": result.clean_score, "iou": result.score}
    fields: dict[str, Any] = {}
    for prefix, decision in (("clean_", result.clean_decision), ("", result.decision)):
        fields[f"{prefix}label"] = label = int(decision)
        fields[f"{prefix}class_name"] = model.class_name(label)
    return fields
