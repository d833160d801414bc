"""From a trained DNN to a `Model`."""

from snnkit.conversion.pipeline import convert

__all__ = ["convert"]
