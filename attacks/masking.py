"""Signs that a gradient attack failed for want of a useful gradient, after AutoAttack's checks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from snnkit.attacks.grid import Grid, Trial
from snnkit.filters.chains import spelt

_SHARE = 0.02
"""A sign on no more than this share of the samples is put down to chance."""
_CHEAPER = 0.5
_FEWEST_FOR_A_MEDIAN = 5


class Flag(NamedTuple):
    """`kind` is `query`, `noise`, `transfer`, `cheaper` or `zero`. `filter` names the column."""

    kind: str
    filter: str
    samples: int
    message: str


def masked_gradients(grid: Grid, trials: Trial) -> Iterator[Flag]:
    """`trials` holds arrays `[row, column, sample]`, whose first row is clean."""
    for column, chain in enumerate(grid.columns):
        here = Trial(*(field[:, column] for field in trials))
        for kind, count, message in _signs(grid, here, trials.changes[:, 0], bool(chain)):
            if count > _SHARE * here.score.shape[1]:
                yield Flag(kind, spelt(chain), count, message)


def _signs(
    grid: Grid, here: Trial, blind_changes: np.ndarray, filtered: bool
) -> Iterator[tuple[str, int, str]]:
    attacks = dict(enumerate(grid.attacks, 1))
    sees = {
        row: not filtered or grid.harnesses[0].shows_filters_to(a) for row, a in attacks.items()
    }
    guided = [row for row, attack in attacks.items() if attack.uses_gradient and sees[row]]
    if not guided:
        return
    names = " and ".join(dict.fromkeys(attacks[row].name for row in guided))
    sound = ~here.fooled[0]
    survived = sound & ~here.fooled[guided].any(axis=0)
    # A rival that spends more than the gradient attacks may proves nothing about the gradient.
    budgets = [getattr(attacks[row], "budget", None) for row in guided]
    allowed = max(np.inf if budget is None else budget for budget in budgets)
    if not allowed:
        return
    least = np.where(here.fooled, here.changes, np.inf)[guided].min(axis=0)

    for row, attack in attacks.items():
        if filtered and attack.asks:
            won = survived & here.fooled_blind[row] & (blind_changes[row] <= allowed)
            rival = f"{attack.name}, blind to the filter,"
            yield "transfer", int(won.sum()), _beaten(rival, won, names)
        if attack.uses_gradient or (attack.asks and not sees[row]):
            continue
        won = survived & here.fooled[row] & (here.changes[row] <= allowed)
        yield "query" if attack.asks else "noise", int(won.sum()), _beaten(attack.name, won, names)
        both = sound & ~survived & here.fooled[row]
        if attack.minimises and both.sum() >= _FEWEST_FOR_A_MEDIAN:
            ours, theirs = np.median(least[both]), np.median(here.changes[row, both])
            if theirs < _CHEAPER * ours:
                message = f"{attack.name} needs {theirs:,.0f} changes, and {names} {ours:,.0f}"
                yield "cheaper", int(both.sum()), message

    still = int((survived & (here.changes[guided] == 0).all(axis=0)).sum())
    yield "zero", still, f"{names} found nothing to change in {still} of the samples"


def _beaten(rival: str, won: np.ndarray, names: str) -> str:
    return f"{rival} fools {won.sum()} of the samples that withstood {names}"
