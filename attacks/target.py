"""`Target`: one sample and the model as an attacker may use them. It counts the queries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.victim import Victim

BROKEN_IOU = 0.5
"""A mask counts as fooled once it has lost this share of its clean IoU."""
_MOST_AT_ONCE = 64


class Answers(NamedTuple):
    """For each candidate: whether it fools the model, and a margin that falls as it comes closer.

    The margin is the true class's lead over the next best, or a mask's IoU.
    """

    fooled: NDArray[np.bool_]
    margin: NDArray[np.float64]


class Target:
    """`truth` is the label or, without one, what the model decides on the clean sample."""

    def __init__(self, victim: Victim, sample: Any, label: Any, rng: np.random.Generator) -> None:
        self.victim, self.sample, self.rng = victim, sample, rng
        self.queries = 0
        """Forward passes so far, with or without a gradient."""
        self._label = label

    @cached_property
    def clean_values(self) -> NDArray[np.float64]:
        """The model's values for the clean sample, as a batch of one."""
        return self.victim.values([self.sample])

    @cached_property
    def truth(self) -> Any:
        if self._label is not None:
            return self._label
        return self.victim.model.readout.decide(self.clean_values)[0]

    @cached_property
    def clean_score(self) -> float:
        return float(self.victim.scores(self.clean_values, self.truth)[0])

    def ask(self, candidates: Sequence[Any]) -> Answers:
        """Run changed samples through the pipeline that the attacker knows."""
        self.queries += len(candidates)
        return self.answers(self.victim.values(candidates))

    def answers(self, values: NDArray[np.float64]) -> Answers:
        """Judge values that the model gave."""
        scores = self.victim.scores(values, self.truth)
        if not self.victim.model.classes:
            return Answers(scores <= (1 - BROKEN_IOU) * self.clean_score, scores)
        flat = values.reshape(len(values), -1)
        if flat.shape[1] == 1:
            flat = np.c_[np.zeros(len(flat)), flat]
        others = np.delete(flat, self.truth, axis=1).max(axis=1)
        return Answers(scores < 1, flat[:, self.truth] - others)

    def first_fooling(self, candidates: Iterable[Any]) -> Any:
        """The first candidate that fools the model, or else the one that came closest.

        Candidates are run in batches, but queries count as if one by one.
        """
        source, size = iter(candidates), 4
        closest, least = self.sample, np.inf
        while batch := list(islice(source, size)):
            fooled, margin = self.ask(batch)
            if fooled.any():
                self.queries -= len(batch) - 1 - int(fooled.argmax())
                return batch[fooled.argmax()]
            if margin.min() < least:
                closest, least = batch[margin.argmin()], margin.min()
            size = min(2 * size, _MOST_AT_ONCE)
        return closest
