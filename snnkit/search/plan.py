"""What a search is to do: the recipe's `[search]` table, with the caller's options over it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from snnkit.errors import OptionError
from snnkit.events import Size
from snnkit.files import PathLike
from snnkit.recipes.reading import built, flat, parse_settings, read_recipe, read_tables
from snnkit.recipes.recipe import Recipe
from snnkit.search.objectives import Objective, parse
from snnkit.search.space import MOST_TRIALS, Space, read_space, usual_ranges

_TRIALS = 40
_VALIDATION = 0.15
"""The share that is held out for a recipe that holds out none."""


@dataclass(frozen=True)
class SearchTable:
    """The table `[search]`. `epochs` and `set` hold only in the short trainings."""

    objectives: tuple[str, ...] = ("accuracy", "energy")
    trials: int | None = None
    epochs: int | None = None
    limit: int | None = None
    sampler: Literal["nsga2", "random", "grid"] = "nsga2"
    population: int = 8
    prune: bool = True
    set: dict[str, Any] = field(default_factory=dict)
    ranges: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.objectives:
            raise OptionError("objectives is empty")
        if self.limit is not None and self.limit < 1:
            raise OptionError(f"limit must be at least 1, got {self.limit}")
        for name, least in (("trials", 1), ("epochs", 1), ("population", 2)):
            if (value := getattr(self, name)) is not None and not least <= value <= MOST_TRIALS:
                raise OptionError(f"{name} must be from {least} to {MOST_TRIALS:,}, got {value}")


@dataclass(frozen=True)
class Plan:
    """`space` holds the recipes of full trainings. `short` is its recipe, as the trials run it."""

    name: str
    space: Space
    short: Recipe
    objectives: tuple[Objective, ...]
    sampler: str
    trials: int
    limit: int | None
    population: int
    prunes: bool
    has_usual_ranges: bool


def read_plan(
    source: Recipe | PathLike,
    changes: Mapping[str, Any] | Iterable[str],
    sensor: Size | None = None,
    **options: Any,
) -> Plan:
    """`options` that are not None replace the table's values."""
    given = {f"search.{key}": value for key, value in options.items() if value is not None}
    recipe, tree = read_tables(source, parse_settings(changes) | given)
    table: SearchTable = built(SearchTable, tree, "search")
    space = read_space(recipe, table.ranges or usual_ranges(recipe), sensor)
    if not space.ranges:
        raise OptionError("the recipe has nothing to search: give it a table [search.ranges]")
    objectives = tuple(map(parse, table.objectives))
    names = [objective.name for objective in objectives]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise OptionError(f"the objective {twice} is given twice")
    trials = table.trials or _TRIALS
    if table.sampler == "grid":
        trials = min(len(space.grid()), table.trials or MOST_TRIALS)
    return Plan(
        name="custom" if isinstance(source, Recipe) else Path(source).stem,
        space=space,
        short=_shortened(space, table),
        objectives=objectives,
        sampler=table.sampler,
        trials=trials,
        limit=table.limit,
        population=table.population,
        # A DNN has no cost on the chip until it is converted, which takes longer than its epochs.
        prunes=table.prune and table.sampler != "grid" and not recipe.convert,
        has_usual_ranges=not table.ranges,
    )


def _shortened(space: Space, table: SearchTable) -> Recipe:
    settings, full = flat(table.set), space.recipe.training.epochs
    if table.epochs:
        settings["training.epochs"] = table.epochs
    if both := settings.keys() & space.ranges.keys():
        raise OptionError(f"{min(both)} has a range, so the short trainings cannot also set it")
    if "training.epochs" not in space.ranges:
        settings.setdefault("training.epochs", min(full, max(3, round(full / 10))))
    short = read_recipe(space.recipe, settings)
    if short.training.validation:
        return short
    return read_recipe(short, {"training.validation": _VALIDATION})
