"""`Target`: one sample and the model as an attacker may use them. It counts the queries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.changes import edited
from snnkit.attacks.images.pixels import Pixels
from snnkit.attacks.overlay import Overlay
from snnkit.attacks.victim import Victim
from snnkit.events import Events, Recording
from snnkit.parallel import thread_count

BROKEN_IOU = 0.5
"""A mask counts as fooled once it has lost this share of its clean IoU."""
_HELD_EVENTS = 1 << 22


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

    @property
    def pixels(self) -> Pixels:
        """The valid range and the layout of an image."""
        return self.victim.pixels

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

    def first_fooling(self, additions: Iterable[Events]) -> Recording:
        """The sample with the first of `additions` that fools the model.

        If none does, a class keeps the last, as in DVS-Attacks, and a mask the most damaging.
        They are run in batches, but queries count as if one by one.
        """
        overlay = Overlay(self.victim, self.sample)
        kept, least = None, np.inf
        # Each try is merged into a copy of the sample.
        most = min(self.victim.at_once, _HELD_EVENTS // max(len(self.sample), 1))
        for batch in _growing_batches(additions, most):
            fooled, margin = self.answers(overlay.values(batch))
            if fooled.any():
                self.queries += int(fooled.argmax()) + 1
                return edited(self.sample, batch[fooled.argmax()])
            self.queries += len(batch)
            if self.victim.model.classes:
                kept = batch[-1]
            elif margin.min() < least:
                kept, least = batch[margin.argmin()], margin.min()
        return edited(self.sample, kept)


def _growing_batches(additions: Iterable[Events], most: int) -> Iterator[list[Events]]:
    """Batches that grow with the search, so that little is run in vain after a success."""
    batch: list[Events] = []
    done, held, threads = 0, 0, thread_count()
    for events in additions:
        batch.append(events)
        held += len(events)
        if len(batch) >= min(threads + done // 4, most) or held >= _HELD_EVENTS:
            yield batch
            batch, done, held = [], done + len(batch), 0
    if batch:
        yield batch
