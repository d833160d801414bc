"""fakeWeather: masks of rain, snow and hail on the lens, made from the image's size alone.

As in the thesis (algorithms 14 to 20), a mask's `x` runs to the right and its `y` upward.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.images.corruption import Corruption, Pair, check_numbers
from snnkit.attacks.images.pixels import Image
from snnkit.events import MAX_SIDE

Mask = NDArray[np.bool_]

_AGGLOMERATE = ((0, 0), (0, 2), (1, 1), (2, 0), (2, 2))
_PATCHES = (((0, 0), (0, 1)), ((0, 1), (1, 0)), ((0, 0), (0, 2)))
_LINES = tuple(tuple((0, y) for y in range(length)) for length in (3, 4, 5))
_HAILSTONE = ((0, 0), (0, 3), (1, 1), (1, 2), (2, 0), (2, 1), (2, 3), (3, 0))

_DESIGNED_SIDE = 32
"""The patterns were drawn for CIFAR-10."""
_DENSER_BELOW_V = 4
_LUMA = (0.299, 0.587, 0.114)
_WHITE = (249, 242, 242)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weather(Corruption):
    """Paints a mask whose dots are `size` pixels a side, by default in step with the image."""

    colour: ClassVar[tuple[int, int, int]]

    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(size=(1, MAX_SIDE))

    @abstractmethod
    def mask(self, height: int, width: int, rng: np.random.Generator) -> Mask:
        """The dots to paint, as `[y, x]`."""

    def corrupted(self, image: Image, rng: np.random.Generator) -> Image:
        channels, height, width = image.shape
        size = self.size or max(1, round(min(height, width) / _DESIGNED_SIDE))
        ys, xs = np.arange(height)[::-1] // size, np.arange(width) // size
        mask = self.mask(ys[0] + 1, xs[-1] + 1, rng)[np.ix_(ys, xs)]
        colour = np.array(self.colour) / 255
        paint = colour if channels == 3 else colour @ _LUMA
        return np.where(mask, np.reshape(paint, (-1, 1, 1)).astype(np.float32), image)


@dataclass(frozen=True, eq=False, kw_only=True)
class Snow(Weather):
    """Rows of single flakes. Above and below the middle third, every other row is thinner."""

    name = "snow"
    colour = _WHITE

    def mask(self, height: int, width: int, rng: np.random.Generator) -> Mask:
        mask = np.zeros((height, width), np.bool_)
        for y in range(0, height - 1, 2):
            dense = y % 4 == 0 or height <= 3 * (y + 1) <= 2 * height
            mask[y + 1, : -1 : 3 if dense else 6] = True
        return mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Scattered(Weather):
    """Weather in which a pattern starts at each place with the chance `density`.

    `pattern` seeds the one mask that every image gets. With None, each image gets its own.
    """

    density: float = 0.03
    pattern: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers(self, density=(0, 1))
        if self.pattern is not None:
            self._check(pattern=(0, 2**32 - 1))

    def corrupted(self, image: Image, rng: np.random.Generator) -> Image:
        own = rng if self.pattern is None else np.random.default_rng(self.pattern)
        return super().corrupted(image, own)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rain(Scattered):
    """Agglomerates of drops along the bottom and below a V, and patches and lines above it."""

    name = "rain"
    colour = (208, 209, 214)

    def mask(self, height: int, width: int, rng: np.random.Generator) -> Mask:
        y, x = np.ogrid[:height, :width]
        fits = (x < width - 2) & (y < height - 2)
        below = np.minimum(x, width - x) + y < (height + width) / 4
        chance = self.density * np.where(below, _DENSER_BELOW_V, 1)
        wet = fits & (rng.random((height, width)) < chance)
        mask = _stamped(wet & below | fits & (y == 0) & (x % 3 == 0), _AGGLOMERATE)
        shapes = _PATCHES + _LINES
        chosen = rng.integers(len(shapes), size=(height, width))
        for index, shape in enumerate(shapes):
            mask |= _stamped(wet & ~below & (chosen == index), shape)
        return mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Hail(Scattered):
    """Stones of eight dots, anywhere."""

    name = "hail"
    colour = _WHITE

    density: float = 0.02

    def mask(self, height: int, width: int, rng: np.random.Generator) -> Mask:
        y, x = np.ogrid[:height, :width]
        fits = (x < width - 3) & (y < height - 3)
        return _stamped(fits & (rng.random((height, width)) < self.density), _HAILSTONE)


def _stamped(starts: Mask, shape: Sequence[Pair]) -> Mask:
    """`shape`, a list of `(x, y)`, at each of `starts`. The edges cut it off."""
    mask = np.zeros_like(starts)
    for x, y in shape:
        moved = mask[y:, x:]
        moved |= starts[: moved.shape[0], : moved.shape[1]]
    return mask
