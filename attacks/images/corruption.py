"""What the image attacks without a gradient share: the unit view of an image, and windows."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.images.base import ImageAttack
from snnkit.attacks.images.pixels import Image
from snnkit.errors import OptionError

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Corruption(ImageAttack):
    """A change to an image that never consults the model."""

    asks = False

    @abstractmethod
    def corrupted(self, image: Image, rng: np.random.Generator) -> NDArray[Any]:
        """A changed copy of `[channels, height, width]`, whose values run from 0 to 1."""

    def propose(self, target: Target) -> Image:
        return in_raw_units(target, self.corrupted(target.pixels.unit(target.sample), target.rng))


def in_raw_units(target: Target, changed: NDArray[Any]) -> Image:
    """Turn unit images back. What they left alone is the sample's own value, to the last bit."""
    pixels = target.pixels
    raw = pixels.raw(changed)
    return np.where(raw == pixels.raw(pixels.unit(target.sample)), target.sample, raw)


def check_numbers(attack: ImageAttack, **bounds: tuple[float, float]) -> None:
    for key, (low, high) in bounds.items():
        if not low <= (value := getattr(attack, key)) <= high:
            rule = f"{key} must be from {low:g} to {high:g}"
            raise OptionError(f"attack {attack.name}: {rule}, got {value:g}")


def check_window(attack: ImageAttack, size: Pair | None, at: Pair | None) -> None:
    if at is not None and size is None:
        raise OptionError(f"attack {attack.name}: at needs a window, as in window=4x5")
    for key, pair, least in (("window", size, 1), ("at", at, 0)):
        if pair is not None and (
            np.shape(pair) != (2,) or not all(isinstance(n, Integral) and n >= least for n in pair)
        ):
            rule = f"{key} must be two whole numbers of {least} or more"
            raise OptionError(f"attack {attack.name}: {rule}, got {pair}")


def window_in(
    attack: ImageAttack, image: Image, size: Pair, at: Pair | None
) -> tuple[slice, slice, slice]:
    """The index of a window whose top left is `at`, or else central. It ends with the image."""
    height, width = image.shape[1:]
    left, top = at or (max(width - size[0], 0) // 2, max(height - size[1], 0) // 2)
    if left >= width or top >= height:
        raise OptionError(
            f"attack {attack.name}: at={left}x{top} lies outside an image of {width}x{height}"
        )
    return np.s_[:, top : top + size[1], left : left + size[0]]
