"""Defences against attacks on events: R-SNN's search for a filter, and fine-tuning behind it."""

from snnkit.attacks.defence.hardening import harden
from snnkit.attacks.defence.splits import Splits, split_data

__all__ = ["Splits", "harden", "split_data"]
