"""Faults in a model's own weights and neurons: at random, by search, or set off by a trigger."""

from snnkit.attacks.faults.bits import Flip, flipped
from snnkit.attacks.faults.noise import noise_faults
from snnkit.attacks.faults.random import random_faults
from snnkit.attacks.faults.search import BitSearch, search_faults
from snnkit.attacks.faults.trojans import Trojan, trojan

__all__ = [
    "BitSearch",
    "Flip",
    "Trojan",
    "flipped",
    "noise_faults",
    "random_faults",
    "search_faults",
    "trojan",
]
