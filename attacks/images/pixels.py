"""`Pixels`: the range and layout of a model's images, and the size of a change to one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import DataError

Image = NDArray[np.float32]

_SAME = 1e-6
"""A value that moves by less than this share of the range has only been rounded."""


class Distance(NamedTuple):
    """How many values changed, and the Euclidean and largest change in shares of the range."""

    l0: int = 0
    l2: float = 0.0
    linf: float = 0.0


@dataclass(frozen=True)
class Pixels:
    """Raw images have `shape`, and run from `low` to `high`: one number, or one a channel."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)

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
        shares = (np.asarray(raw, np.float32) - low) / (high - low)
        if self._channels_last:
            return np.moveaxis(shares, -1, -3)
        return shares.reshape(*shares.shape[: -len(self.shape)], *self.planes)

    def raw(self, unit: ArrayLike) -> Image:
        """The reverse of `unit`. It clips nothing."""
        shares, (low, high) = np.asarray(unit, np.float32), self.bounds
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
