"""What a search optimises, and how each of these is measured on validation data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from snnkit import attacks, specs
from snnkit.attacks.attacker import Attacker
from snnkit.attacks.batches import BATCH, Batches
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.victim import pixels_of
from snnkit.datasets import Dataset
from snnkit.errors import OptionError
from snnkit.model import Model
from snnkit.model.evaluation import labelled, scored
from snnkit.parallel import one_torch_thread
from snnkit.search import budget

if TYPE_CHECKING:
    from snnkit.deploy.mapping import CoreMap

_FOR_IMAGES, _FOR_EVENTS = "pgd", "adaptive"
_LEARNT = 0.1
"""By default a classifier has learnt once it is this far from guessing towards no mistakes."""


@dataclass(frozen=True)
class Objective:
    """`name` is its SPEC, which `parse` reads back. A score has no `unit`, and is from 0 to 1."""

    name: str
    maximise: bool
    unit: str = ""
    estimated: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        """Its heading in a table or on an axis."""
        return f"estimated {self.name}, {self.unit}" if self.estimated else self.name


@dataclass(frozen=True)
class Protocol:
    """The keys of a `robust` SPEC that are not its attack's."""

    samples: int = 100
    floor: float | None = None
    """A model whose clean score is below this has not learnt. It is not attacked, and scores 0."""
    level: budget.Level = "half"

    def __post_init__(self) -> None:
        if self.samples < 1:
            raise OptionError(f"objective robust: samples must be 1 or more, got {self.samples}")
        if self.floor is not None and not 0 <= self.floor <= 1:
            raise OptionError(f"objective robust: floor must be from 0 to 1, got {self.floor:g}")


@dataclass(frozen=True, kw_only=True)
class Robust(Objective):
    """The score under `attack`, a SPEC. Until `settled`, that may be empty or lack a budget."""

    threat_model: ClassVar[str] = "C"
    """A filter must not look good merely because the attacker is not told of it."""

    attack: str
    protocol: Protocol

    @classmethod
    def of(cls, attack: str, protocol: Protocol) -> Robust:
        usual = vars(Protocol())
        own = [f"{key}={value}" for key, value in vars(protocol).items() if value != usual[key]]
        name = f"robust:{_with(attack, own) if attack else ','.join(own)}".rstrip(":")
        return cls(name, True, attack=attack, protocol=protocol)

    @property
    def title(self) -> str:
        return f"under {self.attack or 'attack'}"

    def spares(self, clean: float | None) -> bool:
        """Whether a model with this clean score is known to fall short of a stated `floor`."""
        return clean is not None and clean < (self.protocol.floor or 0)

    @property
    def is_open(self) -> bool:
        """Whether a budget is yet to be chosen. A gradient attack with none would always win."""
        if not self.attack:
            return True
        attack = attacks.parse(self.attack)
        return attack.uses_gradient and not re.search(
            f"[:,]{budget.budget_key(attack)}=", self.attack
        )


ACCURACY = Objective("accuracy", True)
_PLAIN = {
    objective.name: objective
    for objective in (
        ACCURACY,
        Objective("energy", False, "µJ", estimated=True),
        Objective("latency", False, "µs", estimated=True),
        Objective("cores", False, "cores"),
    )
}


def parse(spec: str | Objective) -> Objective:
    """The objective that a SPEC such as `energy` or `robust:pgd:eps=0.1,samples=200` names."""
    if isinstance(spec, Objective):
        return spec
    name, *parts = re.split("[:,]", re.sub(r"\s*([:,=])\s*", r"\1", spec.strip().casefold()))
    parts = list(filter(None, parts))
    if name == "robust":
        return _robust(parts)
    if name not in _PLAIN:
        raise OptionError(
            f"there is no objective {name!r}; choose from {', '.join(_PLAIN)}, robust"
        )
    if parts:
        raise OptionError(f"objective {name} takes no keys, got {parts[0]!r}; give each one apart")
    return _PLAIN[name]


def settled(
    objectives: Iterable[str | Objective], model: Model, data: Any, seed: int = 0
) -> tuple[Objective, ...]:
    """The objectives, with each open attack and budget chosen on `model`, a study's baseline.

    The new names spell the choice, so a study that stores them resumes with the same budgets.
    """
    bench = _Bench(model, data, seed)
    return tuple(bench.settled(o) if isinstance(o, Robust) else o for o in map(parse, objectives))


def is_settled(objectives: Iterable[str | Objective]) -> bool:
    """Whether `settled` has nothing left to choose."""
    return not any(isinstance(o, Robust) and o.is_open for o in map(parse, objectives))


def measure(
    objectives: Iterable[str | Objective], model: Model, data: Any, seed: int = 0
) -> dict[str, float]:
    """Each objective's value by its name, on labelled, unfiltered `data`, in this process alone."""
    bench = _Bench(model, data, seed)
    return {o.name: float(bench.value(o)) for o in map(parse, objectives)}


def _robust(parts: list[str]) -> Robust:
    own = [part for part in parts if part.partition("=")[0] in specs.keys(Protocol)]
    protocol = specs.parse(_with("robust", own), {"robust": Protocol}, "objective")
    attack = ""
    if rest := [part for part in parts if part not in own]:
        key, is_setting, _ = rest[0].partition("=")
        if is_setting:
            of_events = key in specs.keys(attacks.ATTACKS[_FOR_EVENTS])
            rest.insert(0, _FOR_EVENTS if of_events else _FOR_IMAGES)
        attacks.parse(attack := _with(rest[0], rest[1:]))
    objective = Robust.of(attack, protocol)
    if protocol.level != "half" and not objective.is_open:
        raise OptionError(f"objective robust: level chooses a budget, but {attack} needs none")
    return objective


def _with(spec: str, settings: Sequence[str]) -> str:
    return f"{spec}{',' if ':' in spec else ':'}{','.join(settings)}" if settings else spec


class _Bench:
    """One model on one set of data. What several objectives share is measured once."""

    def __init__(self, model: Model, data: Any, seed: int) -> None:
        self._model, self._source, self._seed = model, data, seed
        self._under = cache(self._score_under)

    def value(self, objective: Objective) -> float:
        if not isinstance(objective, Robust):
            return float(getattr(self, objective.name))
        if objective.is_open:
            raise OptionError(f"objective {objective} has no budget yet: `settled` chooses one")
        attack = attacks.parse(objective.attack)
        attack.check(self._model)
        learnt = self.accuracy >= self._floor(objective.protocol)
        return self._under(attack, objective.protocol.samples) if learnt else 0.0

    def settled(self, objective: Robust) -> Robust:
        spec = objective.attack or (_FOR_IMAGES if takes_images(self._model) else _FOR_EVENTS)
        attack, protocol = attacks.parse(spec), objective.protocol
        attack.check(self._model)
        if not objective.is_open:
            return objective
        key, budgets = budget.budget_key(attack), budget.ladder(attack)
        if self.accuracy < self._floor(protocol):
            raise OptionError(
                f"the baseline scores {self.accuracy:.1%}, too little to choose an attack's budget "
                f"by; train it longer, or give one, as in robust:{_with(spec, [f'{key}=VALUE'])}"
            )

        def score(size: Any) -> float:
            return self._under(replace(attack, **{key: size}), protocol.samples)

        drawn = self._data.limit(protocol.samples, self._seed)
        half = budget.halving(budgets, score, scored(self._model, drawn, "engine").score)
        chosen = f"{key}={budget.at_level(half, protocol.level, budgets):g}"
        return Robust.of(_with(spec, [chosen]), replace(protocol, level="half"))

    @cached_property
    def accuracy(self) -> float:
        if self._model.readout.metric == "rmse":
            raise OptionError(
                "objective accuracy needs classes or masks, but the model gives values"
            )
        return scored(self._model, self._data, "engine").score

    @property
    def cores(self) -> int:
        return self._mapping.cores

    @property
    def energy(self) -> float:
        return float(self._cost["energy_uj"] * self._cost["runs"] / len(self._data))

    @property
    def latency(self) -> float:
        """A decision's runs start a period apart, and it waits for the last one's output."""
        earlier = self._cost["runs"] / len(self._data) - 1
        return float(earlier * self._cost["period_us"] + self._cost["latency_us"])

    @cached_property
    def _data(self) -> Dataset:
        return self._opened(self._model)

    @cached_property
    def _mapping(self) -> CoreMap:
        from snnkit.deploy.mapping import map_cores  # SciPy is slow to load

        return map_cores(self._model.network, "loihi2")

    @cached_property
    def _cost(self) -> dict[str, Any]:
        from snnkit.deploy.cost import estimate

        batches = self._model.encode(self._data, self._model.batch_size)
        return estimate(self._mapping, (spikes for spikes, _ in batches), self._model.steps)

    def _opened(self, model: Model) -> Dataset:
        return labelled(model, self._source, default_split="train")

    def _floor(self, protocol: Protocol) -> float:
        """A model that always gives one answer cannot be fooled, and must not pass for robust."""
        if protocol.floor is not None or not self._model.classes:
            return protocol.floor or 0.0
        guessing = np.bincount(np.asarray(self._data.labels)).max() / len(self._data)
        return float(guessing + _LEARNT * (1 - guessing))

    def _score_under(self, attack: attacks.Attack, samples: int) -> float:
        model, of_images = self._model, takes_images(self._model)
        clean = self._opened(replace(model, filters=())).limit(samples, self._seed)
        pixels = pixels_of(model, clean) if of_images else None
        harness = Attacker.of(model, attack, (), Robust.threat_model, self._seed, pixels).harness
        scores = []
        with one_torch_thread() if attack.uses_gradient else nullcontext():
            for pairs in Batches(clean, BATCH if of_images else 1):
                given, labels = zip(*pairs, strict=True)
                attempts = harness.attempts(attack, given, labels)
                scores += [outcome.score for outcome in map(harness.judge, attempts, given, labels)]
        return float(np.mean(scores))
