"""Choosing the trials, a generation at a time, from nothing but the seed and the earlier trials."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers.nsgaii import BLXAlphaCrossover, PolynomialMutation
from optuna.trial import TrialState

from snnkit.search.plan import Plan
from snnkit.search.results import Trial

Generation = dict[int, dict[str, Any]]
"""Settings, by the number of their trial."""

_SCOUTS = 4
_MUTATED, _MUTATION_ETA = 0.3, 5
"""The share of keys that mutate, and how near they stay. The usual 20 suits far longer studies."""
_BRED = 30
"""After so many draws of settings that were tried before, the draws are random."""
_DRAWS = 300
"""After so many, the space is taken to be used up."""


def generations(plan: Plan, seed: int, done: Mapping[int, Trial]) -> Iterator[Generation]:
    """Give each generation once the one before is in `done`. Trials that are there are kept."""
    if plan.sampler == "grid":
        grid = plan.space.grid()
        yield {number: grid[number] for number in (*scouts(plan), *range(plan.trials))}
        return
    breeder = _Breeder(plan, seed)
    # The first is twice as large: bred from a few chance trials, a study settles in a poor corner.
    starts = range(2 * plan.population, plan.trials, plan.population)
    for first, end in pairwise([0, *starts, plan.trials]):
        generation: Generation = {}
        for number in range(first, end):
            known = done[number].settings if number in done else None
            if (settings := breeder.ask(number, known if number else plan.space.own())) is None:
                yield generation
                return
            generation[number] = settings
        yield generation
        for number in generation:
            breeder.tell(done[number])


def scouts(plan: Plan) -> list[int]:
    """The trials that run first. On a grid they lie far apart, as a whole row of it may fail."""
    count = min(_SCOUTS, plan.trials)
    last = (plan.trials if plan.sampler == "grid" else count) - 1
    return [round(place) for place in np.linspace(0, last, count)]


@contextmanager
def quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def directions(plan: Plan) -> list[Literal["maximize", "minimize"]]:
    return ["maximize" if objective.maximise else "minimize" for objective in plan.objectives]


class _Breeder:
    """An Optuna study in memory, which is told the trials in order, whenever they ended."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self._plan, self._seed = plan, seed
        self._study = optuna.create_study(directions=directions(plan))
        self._asked: dict[int, optuna.Trial] = {}
        self._tried: set[str] = set()

    def ask(self, number: int, known: dict[str, Any] | None) -> dict[str, Any] | None:
        """Settings that are new, or else `known`. None if no new ones are to be found."""
        space = self._plan.space
        if (settings := self._new(number) if known is None else known) is None:
            return None
        # Settings are rounded, and are all that a resumed study has, so we breed from those.
        self._study.sampler = self._sampler(number, 0)
        self._study.enqueue_trial(space.genes(settings))
        self._asked[number] = self._study.ask(space.distributions())
        # NSGA-II counts a trial in a generation only once it is asked for its parameters.
        _ = self._asked[number].relative_params
        self._tried.add(space.identity(settings))
        return settings

    def tell(self, trial: Trial) -> None:
        """Every trial counts as complete, or its generation would never be full."""
        worst = [-math.inf if o.maximise else math.inf for o in self._plan.objectives]
        self._study.tell(self._asked.pop(trial.number), list(trial.values.values()) or worst)

    def _new(self, number: int) -> dict[str, Any] | None:
        space = self._plan.space
        for draw in range(_DRAWS):
            self._study.sampler = self._sampler(number, draw)
            asked = self._study.ask(space.distributions())
            self._study.tell(asked, state=TrialState.FAIL)
            if space.identity(settings := space.settings(asked.params)) not in self._tried:
                return settings
        return None

    def _sampler(self, number: int, draw: int) -> optuna.samplers.BaseSampler:
        """Each draw has a seed of its own, so that a resumed study draws as an unbroken one."""
        plan, seed = self._plan, self._seed_of(number, draw)
        if plan.sampler == "random" or draw >= _BRED:
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            # Optuna's defaults only copy a parent's value or draw a new one, so never refine any.
            return optuna.samplers.NSGAIISampler(
                population_size=plan.population,
                crossover=BLXAlphaCrossover(),
                mutation=PolynomialMutation(_MUTATION_ETA),
                mutation_prob=_MUTATED,
                seed=seed,
            )

    def _seed_of(self, number: int, draw: int) -> int:
        return int(np.random.SeedSequence([self._seed, number, draw]).generate_state(1)[0])
