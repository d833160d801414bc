"""Single changes to a recording, and which of them a gradient favours behind given filters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.changes import edited
from snnkit.attacks.events.cells import Indices, in_order, ranks
from snnkit.attacks.events.evasion import Evasion
from snnkit.attacks.events.gradients import EventGradient
from snnkit.events import EVENT, Recording
from snnkit.filters import Filter

EDIT = np.dtype([("gone", np.intp), ("comes", np.bool_), ("new", EVENT), ("worth", np.float32)])
Edits = NDArray[Any]
"""Each takes out the clean event `gone` (or none, for -1), and puts in `new` if one `comes`.
`worth` is the fall in the loss that the gradient expects, for each event that it takes."""

_SHORTLIST = 512
_STACK = 4
"""The most events that one step adds to a cell, each taken to be worth less than the last."""
_SHIFTS = 10


class Editor:
    """Offers edits of `clean` and makes them. With `shift_us`, it only moves events that far."""

    def __init__(
        self,
        clean: Recording,
        filters: Sequence[Filter],
        shift_us: int | None,
        rng: np.random.Generator,
    ) -> None:
        self._clean, self._filters, self._shift_us, self._rng = clean, filters, shift_us, rng
        self._evasion = Evasion(filters, clean)
        self._appeal: NDArray[np.float32] | None = None

    def made(self, edits: Edits) -> Recording:
        """The recording with `edits`, and with the escorts that they need."""
        keep = np.ones(len(self._clean), np.bool_)
        keep[edits["gone"][edits["gone"] >= 0]] = False
        rest = self._clean if keep.all() else edited(self._clean, keep=keep)
        new = edits["new"][edits["comes"]]
        if self._shift_us is not None:
            return edited(rest, in_order(new))
        evasion = self._evasion if rest is self._clean else Evasion(self._filters, rest)
        return edited(rest, evasion.escorted(new))

    def best(self, gradient: EventGradient, edits: Edits, now: Recording, count: int) -> Edits:
        """Up to `count` further edits, the best first. `edits` made `now`, where `gradient` is."""
        cells, evasion = gradient.cells, Evasion(self._filters, now)
        levels = np.bincount(cells.of(gradient.seen.events), minlength=cells.size)
        removals = np.zeros(len(self._clean), EDIT)
        removals["gone"] = np.arange(len(removals))
        homes = cells.of(self._clean.events)
        # The events of an overfull cell share the worth of emptying it.
        shares = np.minimum(levels[homes], cells.full) / np.maximum(levels[homes], 1)
        removals["worth"] = gradient.slope[homes] * shares
        removals = np.delete(removals, edits["gone"][edits["gone"] >= 0])
        wanted = np.where(levels < cells.full, -gradient.slope, 0)
        if self._shift_us is not None:
            return _top(self._shifts(gradient, wanted, removals, evasion), count)
        additions = self._additions(gradient, wanted, levels, evasion, count)
        return _top(np.concatenate([_top(removals, count), additions]), count)

    def worth(self, gradient: EventGradient, edits: Edits) -> NDArray[np.float32]:
        """What the gradient expects the loss to regain if each of `edits` is undone."""
        worth = np.zeros(len(edits), np.float32)
        goes, comes, cells = edits["gone"] >= 0, edits["comes"], gradient.cells
        worth[goes] += gradient.slope[cells.of(self._clean.events[edits["gone"][goes]])]
        worth[comes] -= gradient.slope[cells.of(edits["new"][comes])]
        return worth

    def _additions(
        self,
        gradient: EventGradient,
        wanted: NDArray[np.float32],
        levels: Indices,
        evasion: Evasion,
        count: int,
    ) -> Edits:
        cells = gradient.cells
        if self._appeal is None:
            self._appeal = np.ones(cells.shape[2] * cells.shape[3], np.float32)
        appeal = self._appeal
        ranking = (wanted.reshape(-1, len(appeal)) * appeal).ravel()
        listed = _largest(ranking, 4 * count + _SHORTLIST if self._filters else count)
        listed = np.repeat(listed, np.minimum(cells.full - levels[listed], _STACK).astype(np.intp))
        offers = np.zeros(len(listed), EDIT)
        offers["gone"], offers["comes"] = -1, True
        # Of a few moments in each cell, the one that needs the fewest escorts.
        draws = cells.events_in(np.tile(listed, 3 if self._filters else 1), self._rng)
        lacking = evasion.lacking(draws).reshape(-1 if len(listed) else 1, len(listed))
        offers["new"] = draws[lacking.argmin(axis=0) * len(listed) + np.arange(len(listed))]
        # An escort often serves several events, so it costs less than one.
        offers["worth"] = ranking[listed] * 0.8 ** ranks(listed) / (1 + lacking.min(axis=0) / 2)
        offers = _top(offers, 2 * count)
        admitted = evasion.admitted(offers["new"])
        # A pixel that is at a filter's limit must not fill every later shortlist.
        np.multiply.at(appeal, cells.of(offers["new"][~admitted]) % len(appeal), 0.9)
        return np.asarray(offers[admitted])

    def _shifts(
        self, gradient: EventGradient, wanted: NDArray[np.float32], moves: Edits, evasion: Evasion
    ) -> Edits:
        """Send each event that `moves` takes out to the best time within reach."""
        assert self._shift_us is not None
        clean, cells = self._clean, gradient.cells
        events, reach = clean.events[moves["gone"]], min(self._shift_us, clean.duration_us)
        moves["comes"], moves["new"] = True, events
        homes, gains = cells.of(events), np.full(len(events), -np.inf, np.float32)
        for offset in np.linspace(-reach, reach, _SHIFTS + 1).astype(np.int64):
            moved = events.copy()
            moved["t"] = (events["t"] + offset).clip(clean.start_us, clean.stop_us - 1)
            there = cells.of(moved)
            gain = wanted[there] * (evasion.lacking(moved) == 0)
            better = (gain > gains) & (there != homes)
            gains[better], moves["new"][better] = gain[better], moved[better]
        moves["worth"] += gains
        moves = _top(moves, len(moves))
        if cells.full == 1:  # only the first to arrive lights a cell
            there = cells.of(moves["new"])
            moves["worth"] -= wanted[there].clip(0) * (ranks(there) > 0)
        return moves


def _top(edits: Edits, count: int) -> Edits:
    return np.asarray(edits[_largest(edits["worth"], count)])


def _largest(values: NDArray[np.float32], count: int) -> Indices:
    """The indices of at most `count` values above 0, the largest first."""
    found = np.flatnonzero(values > 0)
    if len(found) > count:
        found = found[np.argpartition(-values[found], count)[:count]]
    return found[np.argsort(-values[found], kind="stable")]
