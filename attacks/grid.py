"""`Grid`: every attack on one sample, judged behind every filter."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from snnkit.attacks.base import Attack
from snnkit.attacks.changes import Changes
from snnkit.attacks.harness import Attempt, Harness, Outcome
from snnkit.attacks.victim import Victim
from snnkit.filters import Filter
from snnkit.model import Model


class Trial(NamedTuple):
    """What is kept of one attack on one sample behind one filter."""

    score: Any
    fooled: Any
    added: Any
    removed: Any
    moved: Any
    queries: Any
    fooled_blind: Any
    """Whether what the attack made for the bare model fools this one."""
    score_blind: Any

    @property
    def changes(self) -> Any:
        return self.added + self.removed + self.moved


@dataclass(frozen=True, eq=False)
class Grid:
    """Each of `columns` is a chain of filters in place of the model's own. The first is empty."""

    model: Model
    attacks: tuple[Attack, ...]
    columns: tuple[tuple[Filter, ...], ...]
    threat_model: str = "B"
    seed: int = 0

    @cached_property
    def harnesses(self) -> tuple[Harness, ...]:
        bare = Harness(Victim(self.model), self.threat_model, self.seed)
        return tuple(replace(bare, victim=bare.victim.behind(chain)) for chain in self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own engine."""
        return Grid, (self.model, self.attacks, self.columns, self.threat_model, self.seed)

    def __call__(self, item: Any) -> list[list[Trial]]:
        """The trials of an item of a `Dataset`, by row and column. The first row is clean."""
        return [[_trial(*pair) for pair in row] for row in self.outcomes(item)]

    def labelled(self, item: Any) -> tuple[Any, Any]:
        """The sample as attacks take it, and its label or else the model's clean decision."""
        victim = self.harnesses[0].victim
        if isinstance(item, tuple):
            return victim.subject(item[0]), item[1]
        values = victim.behind(self.model.filters).values([sample := victim.subject(item)])
        return sample, self.model.readout.decide(values)[0]

    def outcomes(self, item: Any) -> Iterator[list[tuple[Outcome, Outcome]]]:
        """For each row and column, the outcome, and that of the attempt on the bare model."""
        bare = self.harnesses[0]
        sample, label = self.labelled(item)
        for attack in (None, *self.attacks):
            with one_torch_thread() if attack and attack.uses_gradient else nullcontext():
                blind = (
                    bare.attempt(attack, sample, label) if attack else Attempt(sample, Changes(), 0)
                )
                row = []
                for harness in self.harnesses:
                    outcome = transferred = harness.judge(blind, sample, label)
                    if attack and harness is not bare and harness.shows_filters_to(attack):
                        outcome = harness.run(attack, sample, label)
                    row.append((outcome, transferred))
            yield row


def _trial(outcome: Outcome, transferred: Outcome) -> Trial:
    _, changes, queries = outcome.attempt
    added, removed, moved = map(int, changes)
    blind = transferred.fooled, transferred.score
    return Trial(outcome.score, outcome.fooled, added, removed, moved, int(queries), *blind)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A gradient's last bits follow the thread count, and must be the same here as in a worker."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
