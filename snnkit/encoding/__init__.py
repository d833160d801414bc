"""Encoders, which turn samples into a network's input spikes."""

from snnkit.encoding.base import Encoder, EventEncoder, Framer
from snnkit.encoding.framed import Framed
from snnkit.encoding.images import GradedImage, fit_images

ENCODERS: tuple[type[Encoder], ...] = (GradedImage, Framed)
"""The encoders that a model file can hold."""
FRAMERS: tuple[type[Framer], ...] = ()
"""The framers that it can hold."""

__all__ = [
    "ENCODERS",
    "FRAMERS",
    "Encoder",
    "EventEncoder",
    "Framed",
    "Framer",
    "GradedImage",
    "fit_images",
]
