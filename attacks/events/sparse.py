"""The Sparse attack of DVS-Attacks (Marchisio's thesis, algorithm 31)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snnkit.attacks.base import EventAttack
from snnkit.attacks.changes import edited
from snnkit.attacks.events.cells import in_order, ranks
from snnkit.attacks.events.gradients import by_events
from snnkit.attacks.target import Target
from snnkit.errors import OptionError
from snnkit.events import MAX_TIME_US, Recording
from snnkit.specs import keyed

MAX_ITERATIONS = 1000
_MAX_RATE = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Sparse(EventAttack):
    """Descends `-log(1 - p)` by a real perturbation of the frames, which is rounded to events.

    Each of the `iterations` moves the steepest cell by `rate` events, and the others in
    proportion. The time mask selects the frames that start from `from_us` up to `to_us` into the
    recording. It stops once the model is fooled.
    """

    name = "sparse"
    uses_gradient = True
    iterations: int = keyed("n", 20)
    rate: float = 0.25
    from_us: int | None = None
    to_us: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(iterations=(1, MAX_ITERATIONS), from_us=(0, MAX_TIME_US - 1))
        self._check(to_us=((self.from_us or 0) + 1, MAX_TIME_US))
        if not 0 < self.rate <= _MAX_RATE:
            rule = f"rate must be above 0 and at most {_MAX_RATE}"
            raise OptionError(f"attack sparse: {rule}, got {self.rate}")

    def propose(self, target: Target) -> Recording:
        clean: Recording = target.sample
        cells, slope, _, answer = by_events(target, clean)
        homes = cells.of(clean.events)
        places = ranks(homes)
        levels = np.bincount(homes, minlength=cells.size).astype(np.float32)
        levels = np.minimum(levels, cells.full)
        starts = cells.times[:-1] - clean.start_us
        chosen = (starts >= (self.from_us or 0)) & (starts < (self.to_us or MAX_TIME_US))
        mask = np.repeat(chosen, np.prod(cells.shape[1:]))
        perturbed, attacked = levels.copy(), edited(clean)
        for iteration in range(self.iterations):
            if iteration:
                _, slope, _, answer = by_events(target, attacked, cells)
            slope *= mask & np.where(slope > 0, perturbed > 0, perturbed < cells.full)
            if answer.fooled[0] or not slope.any():
                break
            perturbed = (perturbed - slope / np.abs(slope).max() * self.rate).clip(0, cells.full)
            change = (np.rint(perturbed) - levels).astype(np.int32)
            raised = np.flatnonzero(change > 0)
            added = cells.events_in(np.repeat(raised, change[raised]), target.rng)
            keep = (change[homes] >= 0) | (places < levels[homes] + change[homes])
            attacked = edited(clean, in_order(added), keep)
        return attacked
