"""`snnkit search`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from snnkit.cli import options, output
from snnkit.cli.train import recipe_changes
from snnkit.files import check_writable
from snnkit.report.text import cell, printable

if TYPE_CHECKING:
    from snnkit.search import SearchResult, Trial

_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("recipe")
@click.argument("data", type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="FOLDER",
    help="Keep the study here, or resume the one that is.  [default: RECIPE-search]",
)
@click.option("--trials", type=_COUNT, metavar="N", help="In all.  [default: the recipe's, or 40]")
@click.option(
    "--objective",
    "objectives",
    metavar="SPEC",
    multiple=True,
    help="accuracy, energy, latency, cores or robust[:ATTACK].  "
    "[default: the recipe's, or accuracy and energy]",
)
@click.option(
    "--epochs",
    type=_COUNT,
    metavar="N",
    help="Of each trial.  [default: the recipe's search.epochs, or a tenth of a full training]",
)
@recipe_changes
@click.option(
    "--sampler",
    type=click.Choice(["nsga2", "random", "grid"], case_sensitive=False),
    help="How trials are chosen.  [default: the recipe's, or nsga2]",
)
@options.workers
@options.cluster
@options.limit
@options.seed
@options.event_file
@options.report
@options.as_json
def search(recipe: str, data: Path, report: Path | None, as_json: bool, **settings: Any) -> None:
    """Search a recipe's design space for its Pareto front.

    RECIPE is a TOML file, or one of those that `snnkit recipes` lists. Its table [search] gives
    the ranges; with none, usual ones are taken. Run the command again to resume.
    """
    from snnkit.search import search as run
    from snnkit.search.results import JOURNAL, PAGE, TABLE

    def start(study: SearchResult) -> None:
        if report:  # not before, as it may lie in the study's folder
            check_writable(report, recipe, data, study.folder / JOURNAL, study.folder / TABLE)
        _print_start(study)

    with output.progress("Searching") as progress:
        result = run(
            recipe, data, progress=progress, on_start=start, on_trial=_print_trial, **settings
        )
    from snnkit.report.search import search_page

    search_page(result).save(page := report or result.folder / PAGE)
    if as_json:
        output.print_json(result.to_dict())
        return
    _print_front(result)
    click.echo(printable(f"Wrote {page}, {result.folder / TABLE} and {result.folder / 'models'}"))
    click.echo(printable(_advice(result, data)))


def _advice(result: SearchResult, data: Path) -> str:
    """How to train the first design on the front that is new. Only a grid has no baseline."""
    found = [trial for trial in result.front if trial.number or result.sampler == "grid"]
    if not found:
        return "No trial beat trial 0, the recipe as it stands"
    command = ["snnkit", "train", str(found[0].recipe), str(data), "-o", "model.h5"]
    return f"To train one in full, such as trial {found[0].number}: {shlex.join(command)}"


def _print_start(study: SearchResult) -> None:
    lines = [f"{key}: {span}" for key, span in study.ranges.items()]
    lines.append(
        f"Trials train on {study.training_samples:,} samples, "
        f"and are scored on {study.validation_samples:,} others"
    )
    if study.trials:
        lines.append(f"Resuming: {study.folder} holds {len(study.trials)} trials")
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _print_trial(trial: Trial) -> None:
    said = ", ".join(f"{name} {cell(value)}" for name, value in trial.values.items())
    outcome = said if trial.state == "complete" else f"{trial.state}: {trial.cause}"
    print(printable(f"Trial {trial.number} ({trial.seconds:.0f} s): {outcome}"), file=sys.stderr)


def _print_front(result: SearchResult) -> None:
    def row(trial: Trial) -> list[object]:
        values = ((o, trial.values[o.name]) for o in result.objectives)
        figures = [value if o.unit else output.percent(value) for o, value in values]
        return [trial.number, *figures, *trial.settings.values()]

    states = [trial.state for trial in result.trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    click.echo(f"The Pareto front of {len(states)} trials ({counts}), on validation data:")
    header = ["trial", *(objective.title for objective in result.objectives), *result.keys]
    output.print_table(map(row, result.front), header)
