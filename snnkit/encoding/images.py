"""Encoders of images, and of any other array of real values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.encoding.base import Encoder
from snnkit.errors import DataError, OptionError
from snnkit.network import limits

_OTHER_UNITS = 30
"""Ranges this many times apart, as 0 to 1 and 0 to 255 are, are no matter of contrast."""


def fit_images(images: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Check that a batch holds finite numbers, and lay it out as `[batch, *shape]`.

    Axes of length 1 may be missing or spare, channels may come last, and one side may be flat
    if the other has one channel. A flat `shape` takes any sample of its size, in C order.
    """
    given = np.asarray(images)
    if given.dtype.kind not in "biuf":
        raise DataError(f"samples must be numbers, got {given.dtype.name}")
    have, want = ([n for n in axes if n != 1] for axes in (given.shape[1:], shape))
    flat = len(want) == 1 or (len(have) == 1 and len(want) == 2)
    if given.ndim == 4 and have != want and (given.shape[3], *given.shape[1:3]) == shape:
        given = np.moveaxis(given, 3, 1)
    elif not given.ndim or not (have == want or (flat and math.prod(have) == math.prod(want))):
        raise DataError(
            f"the model takes a batch of samples of shape {shape}, "
            f"but these have shape {given.shape[1:]}"
        )
    with np.errstate(over="ignore"):
        fitted = given.astype(np.float32, copy=False).reshape(len(given), *shape)
    if not np.isfinite(fitted).all():
        raise DataError("the samples hold NaN or infinite values")
    return fitted


@dataclass(frozen=True, eq=False)
class GradedImage(Encoder):
    """Sends `round((x - mean) / std * scale)` as a graded spike, the same at every step.

    `mean` and `std` are one number, or one for each channel. `span` is the lowest and highest
    `x` of the calibration data, if known; it clips nothing, and shows up data in other units.
    """

    scale: float
    mean: Any = 0.0
    std: Any = 1.0
    span: tuple[float, float] | None = None

    sends_graded = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            scale=float(self.scale), mean=self._per_channel("mean"), std=self._per_channel("std")
        )
        if not 0 < self.scale < math.inf:
            raise OptionError(f"scale must be above 0, got {self.scale}")
        if min(self.std) <= 0:
            raise OptionError(f"std must be above 0, got {min(self.std)}")
        if self.span is not None:
            low, high = self.span
            self._set(span=(float(low), float(high)))

    def normalise(self, samples: ArrayLike) -> NDArray[np.float32]:
        """Give `[batch, *shape]` as the source DNN sees it."""
        channels = (-1,) + (1,) * (len(self.shape) - 1)
        mean, std = (np.array(v, np.float32).reshape(channels) for v in (self.mean, self.std))
        return (fit_images(samples, self.shape) - mean) / std

    def __call__(self, samples: ArrayLike) -> NDArray[np.int32]:
        with np.errstate(over="ignore"):
            spikes = np.rint(self.normalise(samples) * np.float32(self.scale))
        for extreme in (spikes.min(initial=0), spikes.max(initial=0)):
            if not limits.STATE.low <= extreme <= limits.STATE.high:
                raise DataError(
                    f"an input of {extreme / self.scale:g} does not fit a graded spike, which "
                    f"holds at most {limits.STATE.high / self.scale:g} in this model"
                )
        held = spikes.astype(np.int32)[:, None]
        return np.broadcast_to(held, (len(held), self.steps, *self.shape))

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        low, high = self.span or (0.0, 1.0)
        return self(rng.uniform(low, high, (count, *self.shape)))

    def doubt(self, samples: ArrayLike) -> str | None:
        if self.span is None:
            return None
        low, high = float(np.min(samples)), float(np.max(samples))
        seen, known = max(-low, high), max(-self.span[0], self.span[1])
        if not seen or known / _OTHER_UNITS <= seen <= known * _OTHER_UNITS:
            return None
        return (
            f"the samples run from {low:g} to {high:g}, but the model was calibrated on "
            f"{self.span[0]:g} to {self.span[1]:g} (image and IDX files are scaled to 0 to 1, "
            "arrays are not)"
        )

    def _per_channel(self, field: str) -> tuple[float, ...]:
        values = np.asarray(getattr(self, field), float).ravel()
        if len(values) not in (1, self.shape[0]):
            raise OptionError(
                f"{field} must be one number or one for each channel of shape {self.shape}, "
                f"got {len(values)}"
            )
        if not np.isfinite(values).all():
            raise OptionError(f"{field} must be finite, got {values.tolist()}")
        return tuple(values.tolist())
