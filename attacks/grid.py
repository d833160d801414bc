"""`Grid`: every attack on a sample, judged behind every filter, or by an SNN and its DNN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from snnkit.attacks.base import Attack
from snnkit.attacks.changes import Changes
from snnkit.attacks.harness import Attempt, Harness, Outcome
from snnkit.attacks.images.pixels import Distance, Pixels
from snnkit.attacks.victim import Victim
from snnkit.filters import Filter
from snnkit.filters.chains import spelt
from snnkit.model import Model
from snnkit.parallel import one_torch_thread

if TYPE_CHECKING:
    from snnkit.attacks.images.source import Source

SNN, DNN, TRANSFER = "SNN", "DNN", "DNN to SNN"
"""The columns for images. In the last, the SNN judges what was made for the DNN."""

Row = list[tuple[Outcome, Outcome]]


class Trial(NamedTuple):
    """What is kept of one attack on one sample in one column: `Changes`, or else a `Distance`."""

    score: Any
    fooled: Any
    added: Any
    removed: Any
    moved: Any
    queries: Any
    fooled_blind: Any
    """Whether what the attack made for the grid's `origin` fools this column's model."""
    score_blind: Any
    l0: Any = 0
    l2: Any = 0.0
    linf: Any = 0.0

    @property
    def changes(self) -> Any:
        return self.added + self.removed + self.moved


@dataclass(frozen=True, eq=False)
class Grid:
    """Each of `columns` is a chain of filters in place of the model's own. The first is empty.

    A grid on images has `pixels` and that column alone, and a `dnn` adds two more.
    """

    model: Model
    attacks: tuple[Attack, ...]
    columns: tuple[tuple[Filter, ...], ...]
    threat_model: str = "B"
    seed: int = 0
    pixels: Pixels | None = None
    dnn: Source | None = None

    @property
    def names(self) -> tuple[str, ...]:
        if not self.pixels:
            return tuple(map(spelt, self.columns))
        return (SNN, DNN, TRANSFER) if self.dnn else (SNN,)

    @property
    def origin(self) -> int:
        """The column whose attempts all the others judge too: the DNN, or the bare model."""
        return 1 if self.dnn else 0

    @cached_property
    def harnesses(self) -> tuple[Harness, ...]:
        bare = Harness(Victim(self.model, self.pixels), self.threat_model, self.seed)
        if self.dnn:
            from snnkit.attacks.images.source import SourceVictim

            return bare, replace(bare, victim=SourceVictim(self.model, self.pixels, self.dnn)), bare
        return tuple(replace(bare, victim=bare.victim.behind(chain)) for chain in self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own engine."""
        return Grid, tuple(getattr(self, field.name) for field in fields(self))

    def __call__(self, item: Any) -> list[list[Trial]]:
        """The trials of an item of a `Dataset`, by row and column. The first row is clean."""
        return self.trials([item])[0]

    def trials(self, items: Sequence[Any]) -> list[list[list[Trial]]]:
        """The same for each of a batch."""
        rows = [[[_trial(*pair) for pair in row] for row in each] for each in self._rows(items)]
        return [list(of_item) for of_item in zip(*rows, strict=True)]

    def labelled(self, item: Any) -> tuple[Any, Any]:
        """The sample as attacks take it, and its label or else the model's clean decision."""
        victim = self.harnesses[0].victim
        if isinstance(item, tuple):
            return victim.subject(item[0]), item[1]
        values = victim.behind(self.model.filters).values([sample := victim.subject(item)])
        return sample, self.model.readout.decide(values)[0]

    def outcomes(self, item: Any) -> Iterator[Row]:
        """For each row and column, the outcome, and that of the attempt made for the `origin`."""
        return (row for (row,) in self._rows([item]))

    def _rows(self, items: Sequence[Any]) -> Iterator[list[Row]]:
        samples, labels = zip(*map(self.labelled, items), strict=True)
        for attack in (None, *self.attacks):
            on_torch = self.dnn or (attack and attack.uses_gradient)
            with one_torch_thread() if on_torch else nullcontext():
                if attack:
                    blind = self.harnesses[self.origin].attempts(attack, samples, labels)
                else:
                    blind = [
                        Attempt(s, Distance() if self.pixels else Changes(), 0) for s in samples
                    ]
                columns = []
                for column, harness in enumerate(self.harnesses):
                    own = transferred = list(map(harness.judge, blind, samples, labels))
                    if attack and self._attacked_anew(attack, column):
                        attempts = harness.attempts(attack, samples, labels)
                        own = list(map(harness.judge, attempts, samples, labels))
                    columns.append(zip(own, transferred, strict=True))
            yield [list(row) for row in zip(*columns, strict=True)]

    def _attacked_anew(self, attack: Attack, column: int) -> bool:
        if self.dnn:
            return attack.asks and self.names[column] == SNN
        return column != self.origin and self.harnesses[column].shows_filters_to(attack)


@dataclass(frozen=True)
class OnBatches:
    """`Grid.trials` as work that a journal can name by its content."""

    grid: Grid

    def __call__(self, items: Sequence[Any]) -> list[list[list[Trial]]]:
        return self.grid.trials(items)


def _trial(outcome: Outcome, transferred: Outcome) -> Trial:
    _, changes, queries = outcome.attempt
    counts, distance = (
        (Changes(), changes) if isinstance(changes, Distance) else (changes, Distance())
    )
    added, removed, moved = map(int, counts)
    blind = transferred.fooled, transferred.score
    return Trial(
        outcome.score, outcome.fooled, added, removed, moved, int(queries), *blind, *distance
    )
