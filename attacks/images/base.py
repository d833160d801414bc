"""What every attack on an image is, and how its proposals are held to their budget."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from snnkit.attacks.base import Attack
from snnkit.attacks.images.pixels import Distance, Image, Pixels
from snnkit.encoding.images import ImageEncoder
from snnkit.errors import OptionError
from snnkit.model import Model

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

Norm = Literal["l0", "l1", "l2", "linf"]

_WHOLE = 1e-3
"""This near to a whole number of grey levels is that number, but for rounding."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageAttack(Attack):
    """Turns one image into another, within the valid range and within `eps` by its `norm`.

    `target.sample` is in the model's raw units and shape. `target.pixels.unit` gives it as
    `[channels, height, width]` from 0 to 1, and `target.pixels.raw` turns such an array back.
    `eps` is in shares of the range, or for L0 a number of values. None sets no limit.
    """

    norm: ClassVar[Norm] = "linf"

    eps: float | None = None

    def __post_init__(self) -> None:
        most = 1 if self.norm == "linf" else np.inf
        if self.eps is not None and not 0 <= self.eps <= most:
            rule = "a share of the pixel range, from 0 to 1" if most == 1 else "0 or more"
            raise OptionError(f"attack {self.name}: eps must be {rule}, got {self.eps:g}")

    def check(self, model: Model, sample: Any = None) -> None:
        if not takes_images(model):
            raise OptionError(
                f"attack {self.name} acts on a classifier of images, which this model is not"
            )

    def held(self, target: Target, proposed: Any) -> tuple[Image, Distance]:
        return self.enforce(target.sample, proposed, target.pixels)

    def enforce(
        self, clean: Image, proposed: Any, pixels: Pixels | None = None
    ) -> tuple[Image, Distance]:
        """Without `pixels`, the range is 0 to 1. A clean value outside the range may stay so."""
        pixels = pixels or Pixels(clean.shape)
        low, high = pixels.bounds
        held = pixels.shaped(proposed).clip(np.minimum(low, clean), np.maximum(high, clean))
        width = high.astype(np.float64) - low
        change = (held.astype(np.float64) - clean) / width
        if self.eps is not None and (size := _size(change, self.norm)) > self.eps:
            change = _within(change, self.norm, self.eps, size)
            held = (clean + change * width).astype(np.float32)
            # Rounding to 32 bits must not carry a value past the budget.
            past = abs(held.astype(np.float64) - clean) > abs(change * width)
            held = np.where(past, np.nextafter(held, clean), held)
        if levels := pixels.levels:  # towards the clean image, so that the budget still holds
            start = pixels.unit(clean)
            steps = (pixels.unit(held) - start) * levels
            held = pixels.raw(start + np.trunc(steps + _WHOLE * np.sign(steps)) / levels)
        return held, pixels.distance(clean, held)


def takes_images(model: Model) -> bool:
    """Whether image attacks apply. A lane model is attacked through its events."""
    return isinstance(model.encoder, ImageEncoder) and bool(model.classes)


def _size(change: Any, norm: Norm) -> float:
    return float(np.linalg.norm(change.ravel(), float(norm[1:])))


def _within(change: Any, norm: Norm, eps: float, size: float) -> Any:
    """A change of `size`, cut down to `eps`."""
    inside = eps * (1 - 1e-9)
    if norm == "linf":
        return change.clip(-inside, inside)
    if norm != "l0":
        return change * (inside / size)
    dropped = np.argsort(-np.abs(change), axis=None, kind="stable")[int(eps) :]
    change.flat[dropped] = 0
    return change
