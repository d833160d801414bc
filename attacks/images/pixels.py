"""`Pixels`: the range and layout of a model's images, and the size of a change to one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.encoding import Encoder
from snnkit.encoding.images import ImageEncoder, fit_images
from snnkit.encoding.spikes import SpikeImage
from snnkit.errors import DataError

Image = NDArray[np.float32]

_FEWEST_FOR_CHANNELS = 16
_DIMMEST = 8
"""Data that stays this many times below 1 or 255 is in units of its own."""
_SAME = 1e-6
"""A value that moves by less than this share of the range has only been rounded."""


class Distance(NamedTuple):
    """How many values changed, and the Euclidean and largest change in shares of the range."""

    l0: int = 0
    l2: float = 0.0
    linf: float = 0.0


@dataclass(frozen=True)
class Pixels:
    """Raw images have `shape`, and run from `low` to `high`: one number, or one a channel.

    With `levels`, the range has that many steps, as an image file's has 255.
    """

    shape: tuple[int, ...]
    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)
    levels: int | None = None

    @classmethod
    def of(cls, encoder: Encoder, images: ArrayLike | None = None) -> Pixels:
        """0 to 1 or 0 to 255 if the encoder and `images` fit that, and else what they reach."""
        if not isinstance(encoder, ImageEncoder):
            return cls(encoder.shape)
        if isinstance(encoder, SpikeImage):
            coded = cls(encoder.shape, encoder.low, encoder.high)
            return cls._usual(encoder.shape, [*encoder.low, *encoder.high]) or coded
        seen = (
            np.empty((0, *encoder.shape), np.float32)
            if images is None
            else fit_images(images, encoder.shape)
        )
        ends = [*(encoder.span or ()), *((seen.min(), seen.max()) if seen.size else ())]
        if usual := cls._usual(encoder.shape, ends or [0, 1]):
            return usual
        whole = cls(encoder.shape, (float(min(ends)),), (float(max(*ends, min(ends) + _SAME)),))
        if len(encoder.shape) != 3 or len(seen) < _FEWEST_FOR_CHANNELS:
            return whole
        low, high = (
            tuple(end(whole.as_planes(seen), (0, 2, 3)).tolist()) for end in (np.min, np.max)
        )
        return cls(encoder.shape, low, high) if np.less(low, high).all() else whole

    @classmethod
    def _usual(cls, shape: tuple[int, ...], ends: list[float]) -> Pixels | None:
        for top in (1.0, 255.0):
            if min(ends) >= 0 and top / _DIMMEST < max(ends) <= top:
                return cls(shape, (0.0,), (top,))
        return None

    @property
    def planes(self) -> tuple[int, int, int]:
        """Channels, height and width. A flat input is a square if it can be, and else one row."""
        if self._channels_last:
            return self.shape[2], self.shape[0], self.shape[1]
        if len(self.shape) > 1:
            return math.prod(self.shape[:-2]), self.shape[-2], self.shape[-1]
        for channels in (1, 3):
            if channels * (side := math.isqrt(self.shape[0] // channels)) ** 2 == self.shape[0]:
                return channels, side, side
        return 1, 1, self.shape[0]

    def unit(self, raw: ArrayLike) -> Image:
        """A raw image, or a batch, as `[..., channels, height, width]` from 0 to 1."""
        low, high = self.bounds
        return self.as_planes((np.asarray(raw, np.float32) - low) / (high - low))

    def as_planes(self, values: Image) -> Image:
        """`[..., *shape]` as `[..., channels, height, width]`."""
        if self._channels_last:
            return np.moveaxis(values, -1, -3)
        return values.reshape(*values.shape[: -len(self.shape)], *self.planes)

    def raw(self, unit: ArrayLike) -> Image:
        """The reverse of `unit`. It rounds to any `levels`, and clips nothing."""
        shares, (low, high) = np.asarray(unit, np.float32), self.bounds
        if self.levels:
            shares = np.asarray(np.rint(shares * self.levels) / self.levels, np.float32)
        if self._channels_last:
            shares = np.moveaxis(shares, -3, -1)
        return np.asarray(shares.reshape(*shares.shape[:-3], *self.shape) * (high - low) + low)

    @property
    def bounds(self) -> tuple[Image, Image]:
        """`low` and `high`, laid out to broadcast against raw images."""
        spread = (-1,) if self._channels_last else (-1, *(1,) * (len(self.shape) - 1))
        low, high = (np.array(v, np.float32).reshape(spread) for v in (self.low, self.high))
        return low, high

    def distance(self, clean: Image, changed: Image) -> Distance:
        low, high = self.bounds
        change = np.abs(changed.astype(np.float64) - clean) / (high - low)
        count = int((change > _SAME).sum())
        return Distance(count, float(np.sqrt(np.square(change).sum())), float(change.max()))

    def shaped(self, image: ArrayLike) -> Image:
        """Refuse what is not one raw image of finite values."""
        given = np.asarray(image, np.float32)
        if given.shape != self.shape or not np.isfinite(given).all():
            raise DataError(f"an attack must propose finite values of shape {self.shape}")
        return given

    @property
    def _channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] in (1, 3) and self.shape[0] > 4
