"""Readouts, which turn a network's output spikes into real values and decisions."""

from snnkit.model.readouts.classes import Last, Readout, Sum, Vote
from snnkit.model.readouts.masks import PixelMask
from snnkit.model.readouts.values import PixelClasses, Values, by_channel, laid_out

__all__ = [
    "READOUTS",
    "Last",
    "PixelClasses",
    "PixelMask",
    "Readout",
    "Sum",
    "Values",
    "Vote",
    "by_channel",
    "laid_out",
]

READOUTS: tuple[type[Readout], ...] = (Sum, Last, Vote, PixelMask, Values, PixelClasses)
"""The readouts that a model file can hold."""
