"""RobCaps's affine transforms. Each image gets its own draw, and what comes into view is black."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from snnkit.attacks.images.corruption import Corruption, check_numbers
from snnkit.attacks.images.pixels import Image

# SciPy's default mode blackens a whole edge pixel as soon as its source is a hair outside.
_BILINEAR = {"order": 1, "mode": "grid-constant"}
_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rotate(Corruption):
    """Turns about the middle, either way, by up to `degrees`."""

    name = "rotate"

    degrees: float = 20.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers(self, degrees=(0, 180))

    def corrupted(self, image: Image, rng: np.random.Generator) -> NDArray[Any]:
        angle = rng.uniform(-self.degrees, self.degrees)
        return np.asarray(ndimage.rotate(image, angle, (1, 2), reshape=False, **_BILINEAR))


@dataclass(frozen=True, eq=False, kw_only=True)
class Shift(Corruption):
    """Moves along one axis or both by whole pixels, from `least` to `most` of the side."""

    name = "shift"

    least: float = 0.1
    most: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers(self, most=(0, 1), least=(0, self.most))

    def corrupted(self, image: Image, rng: np.random.Generator) -> NDArray[Any]:
        direction = rng.choice(_DIRECTIONS)
        pixels = np.rint(rng.uniform(self.least, self.most, 2) * image.shape[1:])
        return np.asarray(ndimage.shift(image, (0, *direction * pixels), order=0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Zoom(Corruption):
    """Scales height and width about the middle, each by its own factor from `least` to `most`."""

    name = "zoom"

    least: float = 0.8
    most: float = 1.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers(self, most=(0.01, 100), least=(0.01, self.most))

    def corrupted(self, image: Image, rng: np.random.Generator) -> NDArray[Any]:
        back = 1 / rng.uniform(self.least, self.most, 2)
        offset = (np.array(image.shape[1:]) - 1) / 2 * (1 - back)
        return np.stack(
            [ndimage.affine_transform(plane, np.diag(back), offset, **_BILINEAR) for plane in image]
        )
