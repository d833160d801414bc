"""Training the chip's own integers, in torch."""

from snnkit.training.rules import RULES, STBP, Rule, Slayer, Triangle
from snnkit.training.trainable import Activity, Trainable

__all__ = ["RULES", "STBP", "Activity", "Rule", "Slayer", "Trainable", "Triangle"]
