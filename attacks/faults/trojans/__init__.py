"""NeuroAttack in simulation: a patch overdrives one neuron, whose comparator flips weight bits."""

from snnkit.attacks.faults.trojans.result import Trojan
from snnkit.attacks.faults.trojans.study import trojan

__all__ = ["Trojan", "trojan"]
