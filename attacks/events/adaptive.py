"""`Adaptive`: a gradient attack that knows the filters, and changes as few events as it can."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snnkit.attacks.base import MAX_QUERIES, EventAttack
from snnkit.attacks.changes import Changes, changes_between, edited
from snnkit.attacks.events.edits import EDIT, Editor, Edits
from snnkit.attacks.events.gradients import by_events
from snnkit.attacks.target import Target
from snnkit.events import MAX_TIME_US, Recording

MAX_ROUNDS = 1000
_FIRST_STEP = 6
_GROWTH = 0.6
"""Each step makes this many edits for each one so far."""
_LONGEST_STEP = 1 << 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptive(EventAttack):
    """Makes the edits that the gradient favours, in growing steps, and then undoes what it can.

    It takes at most `rounds` gradients to fool the model, and `prune` queries to undo edits.
    With `shift_us` it adds and removes nothing, and moves no event further than that.
    """

    name = "adaptive"
    knows_filters = uses_gradient = minimises = True
    rounds: int = 20
    prune: int = 24
    shift_us: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(rounds=(1, MAX_ROUNDS), prune=(0, MAX_QUERIES), shift_us=(1, MAX_TIME_US))

    def propose(self, target: Target) -> Recording:
        editor = Editor(target.sample, target.victim.model.filters, self.shift_us, target.rng)
        edits, now, cells = np.zeros(0, EDIT), target.sample, None
        if target.answers(target.clean_values).fooled[0]:
            return editor.made(edits)
        for _ in range(self.rounds):
            gradient = by_events(target, now, cells)
            cells, before = gradient.cells, len(edits)
            count = min(max(_FIRST_STEP, int(_GROWTH * before)), _LONGEST_STEP)
            edits = np.concatenate([edits, editor.best(gradient, edits, now, count)])
            if target.ask([now := editor.made(edits)]).fooled[0]:
                worth = editor.worth(by_events(target, now, cells), edits)
                edits = self._pruned(target, editor, edits[np.argsort(-worth, kind="stable")])
                break
            # Pruning may yet bring twice the budget within it.
            if self.budget is not None and len(edits) >= 2 * self.budget:
                break
        return editor.made(edits[: self.budget])

    def enforce(self, clean: Recording, proposed: Recording) -> tuple[Recording, Changes]:
        held, changes = super().enforce(clean, proposed)
        if self.shift_us is None:
            return held, changes
        held = _only_shifted(clean, held, self.shift_us)
        return held, changes_between(clean, held)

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
