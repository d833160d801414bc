"""R-SNN's search for the filter setting that holds up best, over every filter and short chains."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks import lanes
from snnkit.attacks.base import Attack
from snnkit.attacks.harness import Harness
from snnkit.attacks.victim import Victim
from snnkit.datasets import Dataset
from snnkit.filters import Filter, apply
from snnkit.filters.chains import spelt
from snnkit.model import Model
from snnkit.parallel import process_map

Chain = tuple[Filter, ...]
Progress = Callable[[int, int, str], None]
"""Is told how much of a stage is done, how much there is, and what the stage is."""

SHORT_LIST = 4
"""How many of the best settings in threat model B are attacked again in C."""
TIE = 0.01
"""Scores this close are a sample or two apart, which tells nothing."""
_EPSILON = 1e-9


class Trial(NamedTuple):
    """One setting's scores: accuracy, or for masks IoU.

    `drift` is how far the outputs end up from the unattacked model's, as the mean over samples of
    the worst attack. It still tells settings apart on data that the model has learned by heart.
    """

    filters: Chain
    clean: float
    attacked: dict[str, float]
    drift: float

    @property
    def worst(self) -> float:
        return min(self.attacked.values(), default=self.clean)

    def affords(self, floor: float) -> bool:
        return self.clean >= floor - _EPSILON

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "filters": spelt(self.filters), "worst": self.worst}


@dataclass(frozen=True)
class Search:
    """Tries filters in place of `model`'s own.

    All of `data` shows what a setting costs on clean input, and `limit` samples are attacked.
    """

    model: Model
    data: Dataset
    attacks: Sequence[Attack]
    threat_model: str = "B"
    limit: int | None = None
    seed: int = 0
    progress: Progress | None = None

    def clean_scores(self, chains: Sequence[Chain]) -> list[float]:
        marks = self._marks(chains, self.data, (), "B", "Trying filters on clean input")
        return [float(score) for score in marks[:, 0, :, 0].mean(axis=0)]

    def run(self, chains: Sequence[Chain], floor: float) -> list[Trial]:
        """Attack behind the chains that score at least `floor` on clean input.

        In threat model C, those are the model's own and the best few in B.
        """
        scores = zip(chains, self.clean_scores(chains), strict=True)
        trials = self._trials({c: score for c, score in scores if score >= floor - _EPSILON}, "B")
        if self.threat_model == "B":
            return trials
        own = [trial for trial in trials if trial.filters == self.model.filters]
        return self._trials({t.filters: t.clean for t in ranked(trials)[:SHORT_LIST] + own}, "C")

    def trial(self, chain: Chain) -> Trial:
        return self._trials({chain: self.clean_scores([chain])[0]}, self.threat_model)[0]

    def _trials(self, clean: dict[Chain, float], threat_model: str) -> list[Trial]:
        data, stage = self.data.limit(self.limit, self.seed), f"Attacking in {threat_model}"
        marks = self._marks(list(clean), data, self.attacks, threat_model, stage)
        scores, drifts = marks[:, 1:, :, 0].mean(axis=0).T, marks[..., 1].max(axis=1).mean(axis=0)
        names = list(map(str, self.attacks))
        return [
            Trial(chain, clean[chain], dict(zip(names, row.tolist(), strict=True)), float(drift))
            for chain, row, drift in zip(clean, scores, drifts, strict=True)
        ]

    def _marks(
        self,
        chains: Sequence[Chain],
        data: Dataset,
        attacks: Sequence[Attack],
        threat_model: str,
        stage: str,
    ) -> NDArray[np.float64]:
        """`[sample, clean and each attack, chain, score and drift]`."""
        model = replace(self.model, provenance={})
        judge = _Judge(model, chains, attacks, threat_model, self.seed)
        marks = np.empty((len(data), 1 + len(attacks), len(chains), 2))
        for done, (index, marked) in enumerate(process_map(judge, data), 1):
            marks[index] = marked
            if self.progress:
                self.progress(done, len(data), stage)
        return marks


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """By the score under the worst attack. Of those that tie with the best, least drift first."""
    tied = max(trial.worst for trial in trials) - TIE - _EPSILON
    return sorted(trials, key=lambda t: (-min(t.worst, tied), t.drift, len(t.filters)))


@dataclass(frozen=True)
class _Judge:
    """Attacks one sample and marks it behind every chain, so no attacked sample has to be kept."""

    model: Model
    chains: Sequence[Chain]
    attacks: Sequence[Attack]
    threat_model: str
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_victim"}

    @cached_property
    def _victim(self) -> Victim:
        return Victim(self.model)

    def __call__(self, pair: tuple[Any, Any]) -> NDArray[np.float64]:
        victim, (sample, label) = self._victim, pair
        sample, label = victim.subject(sample), lanes.shrunk(victim.model, label)
        bare, wanted = victim.behind(()), victim.values([sample])
        marks = []
        for attack in (None, *self.attacks):
            batches = _batches(self._filtered(attack, sample, label))
            values = np.concatenate([bare.values(batch) for batch in batches])
            drift = np.linalg.norm((values - wanted).reshape(len(values), -1), axis=1)
            marks.append(np.c_[victim.scores(values, label), drift])
        return np.array(marks)

    def _filtered(self, attack: Attack | None, sample: Any, label: Any) -> Iterator[Any]:
        """What the network gets behind each chain."""
        harness = Harness(self._victim, self.threat_model, self.seed)
        if attack and harness.shows_filters_to(attack):
            for chain in self.chains:
                knowing = replace(harness, victim=self._victim.behind(chain))
                yield apply(chain, knowing.attempt(attack, sample, label).sample)
            return
        attacked = harness.attempt(attack, sample, label).sample if attack else sample
        for head, chains in groupby(self.chains, lambda chain: chain[:1]):
            shared = apply(head, attacked)
            yield from (apply(chain[1:], shared) for chain in chains)


def _batches(recordings: Iterator[Any], most_events: int = 1 << 22) -> Iterator[list[Any]]:
    batch: list[Any] = []
    held = 0
    for recording in recordings:
        if held > most_events:
            yield batch
            batch, held = [], 0
        batch.append(recording)
        held += len(recording)
    yield batch
