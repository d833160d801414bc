"""Encoders, which turn samples into a network's input spikes."""

from snnkit.encoding.base import Encoder
from snnkit.encoding.images import GradedImage, fit_images

ENCODERS: tuple[type[Encoder], ...] = (GradedImage,)
"""The encoders that a model file can hold."""

__all__ = ["ENCODERS", "Encoder", "GradedImage", "fit_images"]
