"""RoHNAS's choice of an attack's budget (Marchisio's thesis, algorithm 22)."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Literal

from snnkit.attacks import Attack, ImageAttack

Level = Literal["low", "half", "high"]

_FACTORS = {"low": 0.1, "half": 1, "high": 3}
_RUNGS = tuple(
    float(f"{digits}e{power}") for power in range(-3, 5) for digits in (1, 1.5, 2, 3, 5, 7)
)
_LEAST_EPS = 0.005
"""The first rung that moves an 8-bit pixel."""


def budget_key(attack: Attack) -> str:
    """What an attack's SPEC calls its budget."""
    return "eps" if isinstance(attack, ImageAttack) else "budget"


def ladder(attack: Attack) -> list[float]:
    """The budgets to choose from, rising by about half each time."""
    if not isinstance(attack, ImageAttack):
        return [int(rung) for rung in _RUNGS if rung.is_integer()]
    return [rung for rung in _RUNGS if _LEAST_EPS <= rung <= (1 if attack.norm == "linf" else 100)]


def halving(budgets: Sequence[float], score: Callable[[float], float], clean: float) -> float:
    """The budget whose `score` is nearest to half of `clean`, where models differ the most.

    The thesis tries every budget. As the score falls with the budget, bisection needs a few.
    """
    first = bisect_left(budgets, True, key=lambda budget: score(budget) <= clean / 2)
    return min(budgets[max(first - 1, 0) : first + 1], key=lambda b: abs(score(b) - clean / 2))


def at_level(budget: float, level: Level, budgets: Sequence[float]) -> float:
    """`budget`, a tenth of it or three times it, kept within `budgets` and to their type."""
    scaled = min(max(budget * _FACTORS[level], budgets[0]), budgets[-1])
    return round(scaled) if isinstance(budget, int) else float(f"{scaled:.3g}")
