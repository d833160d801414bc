"""`query`: a random search that sees the model's margins alone, to cross-check the gradients.

In the spirit of Square Attack and Sparse-RS. Its moves are patches, since a correlation filter
lets a dense patch through where it would erase single events.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from snnkit.attacks.base import MAX_QUERIES, EventAttack
from snnkit.attacks.changes import edited
from snnkit.attacks.target import Target
from snnkit.encoding import TimeBins
from snnkit.events import EVENT, Recording
from snnkit.model.sliding import stage_of

_AT_ONCE = 8
_PATIENCE = 8
"""Paring ends after this many vain tries in a row for each patch."""
_FLASHES_A_FRAME = 4
_PATCH_EVENTS = 1 << 15
"""The most that one patch adds."""
_REMOVING_SHARE = 0.25


class Patch(NamedTuple):
    """Every pixel of a box fires at each of `times`, once for each of `polarities`.

    With no polarities, it erases the box instead, from the start of `times` to their stop.
    """

    columns: range
    rows: range
    times: range
    polarities: range

    def on(self, recording: Recording) -> Recording:
        if not self.polarities:
            keep = np.zeros(len(recording), np.bool_)
            for name, along in zip("xyt", self, strict=False):
                values = recording.events[name]
                keep |= (values < along.start) | (values >= along.stop)
            return edited(recording, keep=keep)
        axes = {"t": self.times, "p": self.polarities, "y": self.rows, "x": self.columns}
        events = np.empty([len(along) for along in axes.values()], EVENT)
        for name, values in zip(axes, np.ix_(*axes.values()), strict=True):
            events[name] = values
        return edited(recording, events.ravel())

    def cut(self, rng: np.random.Generator) -> Patch | None:
        """Less a half, a quarter or an eighth at one end of one axis. None if it is one cell."""
        if not (long := [axis for axis, along in enumerate(self) if len(along) > 1]):
            return None
        axis = long[rng.integers(len(long))]
        along = self[axis]
        lost = max(1, len(along) >> int(rng.integers(1, 4)))
        left = along[:-lost] if rng.random() < 0.5 else along[lost:]
        return self._replace(**{self._fields[axis]: left})


@dataclass(frozen=True, eq=False, kw_only=True)
class Query(EventAttack):
    """Keeps the random patches that lower the margin. Once they fool the model, it pares them.

    The two together take at most `queries` runs of the model.
    """

    name = "query"
    knows_filters = True
    minimises = True

    queries: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(queries=(1, MAX_QUERIES))

    def propose(self, target: Target) -> Recording:
        patches, fooled = self._grown(target)
        return _patched(target.sample, self._pared(target, patches) if fooled else patches)

    def _grown(self, target: Target) -> tuple[list[Patch], bool]:
        kept: list[Patch] = []
        current, view = target.sample, _in_view(target)
        (fooled,), (margin,) = target.ask([current])
        while view.times and not fooled and (count := self._batch(target)):
            moves = [[_drawn(view, target.rng)] for _ in range(count)]
            answers = target.ask([_patched(current, move) for move in moves])
            fools, margins = map(list, answers)
            helpful = [patch for (patch,), m in zip(moves, margins, strict=True) if m < margin]
            if len(helpful) > 1 and not any(fools) and self._batch(target):
                together = target.ask([_patched(current, helpful)])
                moves.append(helpful)
                fools.extend(together.fooled)
                margins.extend(together.margin)
            best = np.lexsort((margins, np.logical_not(fools)))[0]
            # A tie is taken too: spike counts leave the margin flat until enough has changed.
            if fools[best] or margins[best] <= margin:
                kept += moves[best]
                current, fooled, margin = _patched(current, moves[best]), fools[best], margins[best]
        return kept, bool(fooled)

    def _pared(self, target: Target, patches: list[Patch]) -> list[Patch]:
        """Drop or cut one patch at a time, for as long as the model stays fooled."""
        rng, failures = target.rng, 0
        while patches and failures < _PATIENCE * len(patches) and self._batch(target):
            index = int(rng.integers(len(patches)))
            before, after = patches[:index], patches[index + 1 :]
            smaller = {patches[index].cut(rng): None for _ in range(3)}
            options = [[], *([part] for part in smaller if part)][: self._batch(target)]
            base = _patched(target.sample, before)
            fooled, margin = target.ask([_patched(base, option + after) for option in options])
            if fooled.any():
                best = 0 if fooled[0] else int(np.where(fooled, margin, np.inf).argmin())
                patches, failures = before + options[best] + after, 0
            else:
                failures += 1
        return patches

    def _batch(self, target: Target) -> int:
        return min(_AT_ONCE, self.queries - target.queries)


def _patched(recording: Recording, patches: list[Patch]) -> Recording:
    return reduce(lambda seen, patch: patch.on(seen), patches, recording)


def _in_view(target: Target) -> Patch:
    """All that the encoder looks at, with times about as far apart as it can tell."""
    sample, model = target.sample, target.victim.model
    stage, pieces = stage_of(model), list(model.encoder.windows(sample)) or [sample]
    start_us = max(sample.start_us, pieces[0].start_us)
    stop_us = min(sample.stop_us, pieces[-1].stop_us)
    if isinstance(stage, TimeBins):
        step_us = stage.bin_us
    else:
        step_us = max(1, (stop_us - start_us) // (_FLASHES_A_FRAME * len(pieces)))
    width, height = map(min, sample.size, getattr(stage, "crop", None) or sample.size)
    return Patch(range(width), range(height), range(start_us, stop_us, step_us), range(2))


def _drawn(view: Patch, rng: np.random.Generator) -> Patch:
    """A random part of `view`. One that erases is larger, up to all of it: it meets few events."""
    removes = rng.random() < _REMOVING_SHARE
    low, high = (0.15, 1.5) if removes else (0.04, 0.3)
    shares = (*low * (high / low) ** rng.random(2), rng.uniform(0.2, 1.4))
    parts = []
    for along, share in zip(view, shares, strict=False):
        length = min(max(round(share * len(along)), 2), len(along))
        first = rng.integers(len(along) - length + 1)
        parts.append(along[first : first + length])
    columns, rows, times = parts
    if removes:
        return Patch(columns, rows, times, range(0))
    polarities = (range(1), range(1, 2), range(2))[rng.integers(3)]
    patch = Patch(columns, rows, times, polarities)
    while np.prod([len(along) for along in patch]) > _PATCH_EVENTS:
        patch = patch.cut(rng) or patch
    return patch
