"""DET's road images and lane masks: cropping, shrinking and augmentation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from snnkit.encoding.base import Framer
from snnkit.encoding.counting import sides, whole
from snnkit.encoding.images import fit_images
from snnkit.events import Size


@dataclass(frozen=True, eq=False, kw_only=True)
class LaneFrames(Framer):
    """Drops the `top` and `bottom` rows of grey images of `size`, and shrinks them to `resize`.

    `masks` does the same to their labels, down to `mask_size`. The defaults are LaneSNN's.
    """

    size: Size = (1280, 800)
    top: int = 300
    bottom: int = 200
    resize: Size = (80, 20)
    mask_size: Size = (40, 10)

    def __post_init__(self) -> None:
        width, height = sides("size", self.size)
        top = whole("top", self.top, 0, height - 1)
        bottom = whole("bottom", self.bottom, 0, height - 1 - top)
        kept = width, height - top - bottom
        self._set(size=(width, height), top=top, bottom=bottom)
        self._set(**{f: sides(f, getattr(self, f), kept) for f in ("resize", "mask_size")})

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.resize[1], self.resize[0]

    def __call__(self, samples: Any) -> NDArray[np.float32]:
        return area_resize(self._cropped(samples), self.resize)

    def masks(self, labels: ArrayLike) -> NDArray[np.bool_]:
        """`[batch, height, width]`, true wherever a cell touches a lane pixel, however thin."""
        return area_resize(self._cropped(labels)[:, 0] > 0, self.mask_size) > 0

    def _cropped(self, images: ArrayLike) -> NDArray[np.float32]:
        width, height = self.size
        return fit_images(images, (1, height, width))[:, :, self.top : height - self.bottom]


def area_resize(images: NDArray[Any], size: Size) -> NDArray[np.float32]:
    """Shrink the last two axes: each new pixel is the mean of the area that it covers."""
    height, width = images.shape[-2:]
    rows = _shares(height, size[1]) @ images.astype(np.float32, copy=False)
    return rows @ _shares(width, size[0]).T


def augment_lanes(
    image: ArrayLike,
    mask: ArrayLike,
    rng: np.random.Generator,
    shift: int = 100,
    degrees: float = 30.0,
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Turn a full-size grey image and its mask about the centre, and move them up or down."""
    angle, down = rng.uniform(-degrees, degrees), int(rng.integers(-shift, shift + 1))

    def moved(plane: NDArray[Any]) -> NDArray[np.float32]:
        picture = Image.fromarray(np.squeeze(plane).astype(np.float32))
        turned = picture.rotate(angle, Image.Resampling.BILINEAR, translate=(0, down))
        return np.asarray(turned).reshape(plane.shape)

    # Interpolated, since the nearest pixel would leave gaps in a thin lane.
    return moved(np.asarray(image)), moved(np.asarray(mask) > 0) > 0


@lru_cache(maxsize=8)
def _shares(old: int, new: int) -> NDArray[np.float32]:
    """`[new, old]`: the part of each new pixel that each old one covers, 0 exactly if none."""
    starts, old_starts = np.arange(new)[:, None] * old, np.arange(old) * new
    overlap = np.minimum(starts + old, old_starts + new) - np.maximum(starts, old_starts)
    return np.asarray(overlap.clip(0) / old, np.float32)
