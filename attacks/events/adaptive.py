"""`Adaptive`: a gradient attack that knows the filters, and changes as few events as it can."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from snnkit.attacks.base import MAX_QUERIES, EventAttack
from snnkit.attacks.changes import Changes, changes_between, edited
from snnkit.attacks.events.edits import EDIT, Editor, Edits
from snnkit.attacks.events.gradients import EventGradient, by_events
from snnkit.attacks.target import Target
from snnkit.events import MAX_TIME_US, Recording

MAX_ROUNDS = 1000
_FIRST_STEP = 6
_GROWTH = 0.4
"""Each step makes this many edits for each one so far."""
_LONGEST_STEP = 1 << 16
_MOMENTUM = 0.85


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptive(EventAttack):
    """Makes the edits that the gradient favours, in growing steps, and then undoes what it can.

    It takes at most `rounds` steps to fool the model, and `prune` queries to undo edits.
    With `shift_us` it adds and removes nothing, and moves no event further than that.
    """

    name = "adaptive"
    knows_filters = uses_gradient = minimises = True
    rounds: int = 30
    prune: int = 24
    shift_us: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(rounds=(1, MAX_ROUNDS), prune=(0, MAX_QUERIES), shift_us=(1, MAX_TIME_US))

    def propose(self, target: Target) -> Recording:
        editor = Editor(target.sample, target.victim.model.filters, self.shift_us, target.rng)
        edits = closest = np.zeros(0, EDIT)
        now, trend, least = editor.made(edits), None, np.inf
        for left in range(self.rounds, -1, -1):
            trend = _followed(target, now, trend)
            worth = editor.worth(trend, edits)
            order = np.argsort(-worth, kind="stable")
            edits, worth = edits[order], worth[order]
            if trend.answer.fooled[0]:
                closest = self._pruned(target, editor, edits)
                break
            if trend.answer.margin[0] <= least:
                closest, least = edits, trend.answer.margin[0]
            # Pruning may yet bring twice the budget within it.
            if not left or (self.budget is not None and len(edits) >= 2 * self.budget):
                break
            step = min(max(_FIRST_STEP, int(_GROWTH * len(edits))), _LONGEST_STEP)
            offers = editor.best(trend, edits, now, 2 * step)
            # Edits that have turned out far worse than those on offer give way to them.
            bar = offers["worth"][-1] / 2 if len(offers) else 0
            swapped = min(int((worth < bar).sum()), step)
            edits = np.concatenate([edits[: len(edits) - swapped], offers[: step + swapped]])
            now = editor.made(edits)
        return editor.made(self._affordable(target.sample, editor, closest))

    def enforce(self, clean: Recording, proposed: Recording) -> tuple[Recording, Changes]:
        held, changes = super().enforce(clean, proposed)
        if self.shift_us is None:
            return held, changes
        held = _only_shifted(clean, held, self.shift_us)
        return held, changes_between(clean, held)

    def _affordable(self, clean: Recording, editor: Editor, edits: Edits) -> Edits:
        """The best edits that the budget pays for, since one cut off from its escorts is lost."""
        if self.budget is None:
            return edits

        def cost(count: int) -> int:
            return changes_between(clean, editor.made(edits[:count])).total

        if cost(len(edits)) <= self.budget:
            return edits
        return edits[: bisect_right(range(len(edits)), self.budget, key=cost) - 1]

    def _pruned(self, target: Target, editor: Editor, edits: Edits) -> Edits:
        """Undo runs of edits from the end, the least worth, in halves while the model is fooled."""
        run, stop = max(len(edits) // 4, 1), len(edits)
        for left in range(self.prune, 0, -1):
            if not stop or len(edits) == 1:
                break
            start = max(stop - run, 0)
            fewer = np.delete(edits, slice(start, stop))
            if target.ask([editor.made(fewer)]).fooled[0]:
                edits, stop = fewer, start
            elif run > 1 + stop // (8 * left):
                run //= 2
            else:
                stop = start
        return edits


def _followed(target: Target, now: Recording, trend: EventGradient | None) -> EventGradient:
    """The gradient at `now` with momentum: one alone holds for a few events only."""
    gradient = by_events(target, now, trend.cells if trend else None)
    slope = gradient.slope
    if not slope.any():  # a silent network shows no way, so any will do to wake it
        slope = target.rng.standard_normal(len(slope), np.float32)
    slope /= np.abs(slope).max(initial=0)  # or the squares of a faint slope would vanish
    slope /= np.linalg.norm(slope)
    return gradient._replace(slope=slope + _MOMENTUM * trend.slope if trend else slope)


def _only_shifted(clean: Recording, attacked: Recording, shift_us: int) -> Recording:
    """Restore each pixel and polarity that gained or lost events, or had one moved too far."""
    width, height = clean.size
    old, new = clean.events, attacked.events
    was, now = ((e["y"].astype(np.intp) * width + e["x"]) * 2 + e["p"] for e in (old, new))
    before, after = (np.bincount(s, minlength=2 * width * height) for s in (was, now))
    broken = before != after
    # If any pairing of a pixel's events keeps within the limit, that in time order does.
    left, came = (np.argsort(s, kind="stable") for s in (was, now))
    left, came = left[~broken[was[left]]], came[~broken[now[came]]]
    broken[was[left[np.abs(old["t"][left] - new["t"][came]) > shift_us]]] = True
    return edited(attacked, old[broken[was]], ~broken[now])
