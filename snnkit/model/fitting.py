"""Fitting events and images from one sensor to a model that was made for another."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from snnkit.errors import DataError, SnnkitWarning
from snnkit.events import Recording, Size

RULES = {
    "scale": "stretched to fit",
    "centre": "centred, pixel for pixel",
    "corner": "put at the top left, pixel for pixel",
}


def rule_for(size: Size, target: Size, chosen: str | None, lanes: bool) -> str:
    """The rule that was `chosen`, or else one that cuts nothing off, which a warning states."""
    if chosen or size == target:
        return chosen or "corner"
    sizes = f"the input is {size[0]} x {size[1]} and the model takes {target[0]} x {target[1]}"
    if not lanes and (size[0] > target[0] or size[1] > target[1]):
        raise DataError(f"{sizes}; choose --fit scale, centre or corner")
    rule = "scale" if lanes else "corner"
    warnings.warn(f"{sizes}, so it is {RULES[rule]} (--fit {rule})", SnnkitWarning, stacklevel=2)
    return rule


def fit_events(chunk: Recording, target: Size, rule: str) -> Recording:
    """Move events onto a sensor of `target`, and drop those that miss it."""
    if chunk.size == target:
        return chunk
    events, inside = chunk.events.copy(), np.ones(len(chunk), bool)
    for axis, old, new in zip("xy", chunk.size, target, strict=True):
        places = events[axis].astype(np.int32)
        places = places * new // old if rule == "scale" else places + _shift(old, new, rule)
        events[axis] = places
        inside &= (places >= 0) & (places < new)
    return Recording(events[inside], target, chunk.start_us, chunk.stop_us)


def fit_image(grey: NDArray[np.float32], target: Size, rule: str) -> NDArray[np.float32]:
    """The same for an image `[height, width]`. Scaling keeps its brightness; padding is black."""
    if grey.shape[::-1] == target:
        return grey
    image = Image.fromarray(grey)
    if rule == "scale":
        return np.asarray(image.resize(target, Image.Resampling.BOX))
    left, top = (-_shift(old, new, rule) for old, new in zip(image.size, target, strict=True))
    return np.asarray(image.crop((left, top, left + target[0], top + target[1])))


def _shift(old: int, new: int, rule: str) -> int:
    return (new - old) // 2 if rule == "centre" else 0
