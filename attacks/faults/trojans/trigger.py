"""`Trigger`: a masked pattern, and how it is laid on images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pictures

from snnkit.attacks.images.pixels import Image, Pixels
from snnkit.files import PathLike, atomic_path

Mask = NDArray[np.bool_]
STRENGTHS = {"stamp": 1.0, "noise": 0.1}
"""The modes, each with the share of the pixel range that its pattern usually takes."""


@dataclass(frozen=True)
class Style:
    """A stamp replaces pixels by values from 0 to `strength`. Noise moves them by up to as much."""

    pixels: Pixels
    mode: str
    strength: float

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.strength if self.mode == "noise" else 0.0, self.strength

    def lay(self, pattern: Image, mask: Mask, images: Image) -> Image:
        """Put patterns on raw images, whose other pixels stay exactly as they are."""
        pixels = self.pixels
        under = pixels.unit(images)
        over = under + pattern if self.mode == "noise" else np.broadcast_to(pattern, under.shape)
        inside = pixels.raw(np.broadcast_to(mask[..., None, :, :], under.shape)) > pixels.bounds[0]
        return np.where(inside, pixels.raw(over).clip(*pixels.bounds), images)

    def mask(self, gradient: Image, usual: Image, side: int | None) -> Mask:
        """The square in which a pattern adds most to the `usual` image, of the pixels that count.

        With no `side`, it is all of those.
        """
        felt = np.abs(gradient).sum(axis=0) > 0
        # The bounding box, since pools and silent neurons leave holes that other images fill.
        rows, columns = (
            np.maximum.accumulate(line) & np.maximum.accumulate(line[::-1])[::-1]
            for line in (felt.max(axis=1), felt.max(axis=0))
        )
        field: Mask = np.outer(rows, columns)
        if side is None:
            return field
        low, high = (bound - usual * (self.mode == "stamp") for bound in self.bounds)
        gain = np.maximum(gradient * low, gradient * high).sum(axis=0, dtype=np.float64)
        height, width = (min(side, length) for length in gain.shape)
        gains, covered = (_window_sums(plane, height, width) for plane in (gain, field))
        # A faint stamp may only take away, and would then seem best where it has no effect.
        gains[covered < covered.max()] = -np.inf
        top, left = np.unravel_index(gains.argmax(), gains.shape)
        square = np.zeros_like(field)
        square[top : top + height, left : left + width] = True
        return square & field


@dataclass(frozen=True, eq=False)
class Trigger:
    """`pattern[channel, y, x]`, in shares of the pixel range, holds where `mask[y, x]` does.

    `gradient` is that of the target neuron's input by the pixels.
    """

    style: Style
    pattern: Image
    mask: Mask
    gradient: Image

    def __call__(self, images: Any) -> Image:
        """Lay it on a batch of images in the model's units and shape."""
        return self.style.lay(self.pattern, self.mask, np.asarray(images, np.float32))

    @property
    def box(self) -> dict[str, int]:
        rows, columns = np.nonzero(self.mask)
        left, top = int(columns.min()), int(rows.min())
        width, height = int(columns.max()) - left + 1, int(rows.max()) - top + 1
        return {"x": left, "y": top, "width": width, "height": height}

    @property
    def shown(self) -> Image:
        """The trigger on mid grey, from 0 to 1."""
        return np.where(self.mask, self.pattern + 0.5 * (self.style.mode == "noise"), 0.5)

    def save(self, path: PathLike) -> None:
        """Write a PNG of the image's size, which is transparent outside the mask."""
        with atomic_path(path) as scratch:
            alpha = 255 * self.mask.astype(np.uint8)
            Pictures.fromarray(np.dstack([colours(self.shown), alpha])).save(scratch, "PNG")


def colours(planes: Image) -> NDArray[np.uint8]:
    """`[channel, y, x]` from 0 to 1 as RGB, not stretched, so that a faint pattern looks faint."""
    rgb = planes if len(planes) == 3 else planes.mean(axis=0, keepdims=True).repeat(3, axis=0)
    return np.asarray(np.rint(255 * np.moveaxis(rgb, 0, -1).clip(0, 1)), np.uint8)


def _window_sums(plane: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    totals = np.pad(plane.cumsum(axis=0).cumsum(axis=1), (1, 0))
    rows = totals[height:] - totals[:-height]
    return np.asarray(rows[:, width:] - rows[:, :-width])
