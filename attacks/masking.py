"""Signs that a gradient attack failed for want of a useful gradient, after AutoAttack's checks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from snnkit.attacks.grid import SNN, Grid, Trial
from snnkit.attacks.images.base import ImageAttack
from snnkit.attacks.images.gradient import Fgsm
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
    if grid.pixels:
        yield from _on_images(grid, Trial(*(field[:, 0] for field in trials)))
        return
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


def _on_images(grid: Grid, here: Trial) -> Iterator[Flag]:
    """Each search by the SNN's gradient, against whatever did better within its budget."""
    attacks, sound = dict(enumerate(grid.attacks, 1)), ~here.fooled[0]
    for row, attack in attacks.items():
        # One step is weak with the best of gradients.
        if not (attack.uses_gradient and isinstance(attack, ImageAttack)) or isinstance(
            attack, Fgsm
        ):
            continue
        name = attack.name if attack.eps is None else f"{attack.name}:eps={attack.eps:g}"
        own, theirs = (int((sound & f[row]).sum()) for f in (here.fooled, here.fooled_blind))
        # Two equal attacks differ by about the root of the samples that only one of them fools.
        if theirs - own > np.sqrt((sound & (here.fooled[row] != here.fooled_blind[row])).sum()):
            message = f"{name} fools {own} of the samples, and {theirs} when made for the DNN"
            yield Flag("transfer", SNN, theirs - own, message)
        survived = sound & ~here.fooled[row]
        if attack.eps is None:
            if (still := int(survived.sum())) > _SHARE * len(sound):
                yield Flag("zero", SNN, still, f"{name}, with no budget, fails on {still} samples")
            continue
        # No L1 size is kept, but L0 and L2 bound it.
        sizes = np.sqrt(here.l0) * here.l2 if attack.norm == "l1" else getattr(here, attack.norm)
        for other, rival in attacks.items():
            won = survived & here.fooled[other] & (sizes[other] <= attack.eps)
            if not rival.uses_gradient and won.sum() > _SHARE * len(sound):
                kind = "query" if rival.asks else "noise"
                yield Flag(kind, SNN, int(won.sum()), _beaten(rival.name, won, name))


def _beaten(rival: str, won: np.ndarray, names: str) -> str:
    return f"{rival} fools {won.sum()} of the samples that withstood {names}"
