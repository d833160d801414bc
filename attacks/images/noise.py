"""Random noise on an image, whole or in a window."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from snnkit.attacks.images.corruption import (
    Corruption,
    Pair,
    check_numbers,
    check_window,
    window_in,
)
from snnkit.attacks.images.pixels import Image
from snnkit.errors import OptionError


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageNoise(Corruption):
    """Adds zero-mean noise to each value.

    `magnitude` is a share of the range: the standard deviation of normal noise, or the most of
    uniform noise. `window` is a width and a height, and `at` its left column and top row.
    """

    name = "noise"

    kind: Literal["normal", "uniform"] = "normal"
    magnitude: float = 0.15
    window: Pair | None = None
    at: Pair | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in ("normal", "uniform"):
            raise OptionError(f"attack {self.name}: kind is normal or uniform, got {self.kind!r}")
        check_numbers(self, magnitude=(0, 1))
        check_window(self, self.window, self.at)

    def corrupted(self, image: Image, rng: np.random.Generator) -> Image:
        noisy = image.copy()
        area = noisy[window_in(self, image, self.window, self.at)] if self.window else noisy
        if self.kind == "normal":
            area += rng.normal(0, self.magnitude, area.shape)
        else:
            area += rng.uniform(-self.magnitude, self.magnitude, area.shape)
        return noisy


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowNoise(ImageNoise):
    """Stronger noise on 20 pixels in the middle."""

    name = "window-noise"

    magnitude: float = 0.3
    window: Pair | None = (4, 5)
