"""Attacks on a model's input, the harness that judges them, and defences."""

from snnkit.attacks.base import Attack, EventAttack
from snnkit.attacks.catalogue import ATTACKS, parse
from snnkit.attacks.harness import Attempt, Harness, Outcome
from snnkit.attacks.images.base import ImageAttack
from snnkit.attacks.images.gradient import Foolbox
from snnkit.attacks.target import Target
from snnkit.attacks.victim import Victim

__all__ = [
    "ATTACKS",
    "Attack",
    "Attempt",
    "EventAttack",
    "Foolbox",
    "Harness",
    "ImageAttack",
    "Outcome",
    "Target",
    "Victim",
    "parse",
]
