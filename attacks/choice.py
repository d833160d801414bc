"""Which attacks a grid or a defence runs: those that were named, or the usual ones that fit."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from snnkit.attacks.base import Attack, EventAttack
from snnkit.attacks.catalogue import parse
from snnkit.attacks.victim import Victim
from snnkit.datasets import Dataset
from snnkit.errors import DataError, SnnkitWarning
from snnkit.model import intake

Attacks = str | Attack | Iterable[str | Attack]


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def parsed(attacks: Attacks) -> tuple[Attack, ...]:
    """Each attack once, in the order given."""
    return tuple(dict.fromkeys(map(parse, listed(attacks))))


def fitting(
    attacks: tuple[Attack, ...], victim: Victim, data: Dataset, named: bool
) -> tuple[Attack, ...]:
    """Find, before the long work, the attacks for which a recording of `data` is too long.

    One that the user `named` is an error. Any other is left out, with a warning.
    """
    kept = list(attacks)
    for sample in map(victim.subject, intake.one_by_one(data)):
        for attack in [attack for attack in kept if isinstance(attack, EventAttack)]:
            try:
                attack.check_length(sample)
            except DataError as error:
                if named:
                    raise
                kept.remove(attack)
                warnings.warn(f"{attack.name} is left out: {error}", SnnkitWarning, stacklevel=3)
    return tuple(kept)
