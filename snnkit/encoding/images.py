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
INPUT_PEAK = 1 << 16
"""The largest spike that a model's usual input should give, well within the 24-bit field."""


def fit_images(images: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Check that a batch holds finite numbers, and lay it out as `[batch, *shape]`.

    Axes of length 1 may be missing or spare, and one side may be flat if the other has one
    channel. A flat `shape` takes any sample of its size, in C order. Channels may come last, as
    (H, W, C) or a signal's (L, C), unless those sizes also read as `shape`, which then holds.
    """
    given = np.asarray(images)
    if given.dtype.kind not in "biuf":
        raise DataError(f"samples must be numbers, got {given.dtype.name}")
    have, want = ([n for n in axes if n != 1] for axes in (given.shape[1:], shape))
    flat = len(want) == 1 or (len(have) == 1 and len(want) == 2)
    if len(shape) == 3 and shape[0] > 1 and have != want and have == [*want[1:], shape[0]]:
        given = given.reshape(len(given), *shape[1:], shape[0]).transpose(0, 3, 1, 2)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageEncoder(Encoder):
    """The base of encoders of real values.

    `span` is the lowest and highest value of a typical calibration sample, if known; it clips
    nothing, and shows up data in other units. `serves` is the least and greatest multiple of it
    that the network can follow.
    """

    span: tuple[float, float] | None = None
    serves: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in ("span", "serves"):
            if getattr(self, field) is not None:
                low, high = getattr(self, field)
                self._set(**{field: (float(low), float(high))})

    def doubt(self, samples: ArrayLike) -> str | None:
        return self._mismatch(samples, 1 / _OTHER_UNITS, _OTHER_UNITS)

    def check_units(self, samples: ArrayLike) -> None:
        """Refuse a fair draw from a data set if the network cannot follow data of its size."""
        if self.serves and (mismatch := self._mismatch(samples, *self.serves)):
            raise DataError(f"{mismatch}; convert again with calibration data in these units")

    def _mismatch(self, samples: ArrayLike, least: float, most: float) -> str | None:
        """Say so if nine in ten samples, blank ones aside, lie beyond these multiples of `span`."""
        given = np.asarray(samples, np.float32)
        peaks = np.abs(given).max(axis=tuple(range(1, given.ndim)))
        if self.span is None or not peaks.any():
            return None
        known = max(-self.span[0], self.span[1])
        faint, strong = np.quantile(peaks[peaks > 0], (0.1, 0.9))
        if strong >= least * known and faint <= most * known:
            return None
        return (
            f"the samples run from {given.min():g} to {given.max():g}, but the model was "
            f"calibrated on {self.span[0]:g} to {self.span[1]:g} (image and IDX files are scaled "
            "to 0 to 1, arrays are not)"
        )

    def _spread(self, by_channel: tuple[float, ...]) -> NDArray[np.float32]:
        return np.array(by_channel, np.float32).reshape(-1, *(1,) * (len(self.shape) - 1))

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


@dataclass(frozen=True, eq=False)
class GradedImage(ImageEncoder):
    """Sends `round((x - mean) / std * scale)` as a graded spike, the same at every step.

    `scale`, `mean` and `std` are one number, or one for each channel.
    """

    scale: Any
    mean: Any = 0.0
    std: Any = 1.0

    sends_graded = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**{field: self._per_channel(field) for field in ("scale", "mean", "std")})
        for field in ("scale", "std"):
            if (least := min(getattr(self, field))) <= 0:
                raise OptionError(f"{field} must be above 0, got {least}")

    def normalise(self, samples: ArrayLike) -> NDArray[np.float32]:
        """Give `[batch, *shape]` as the source DNN sees it."""
        return (fit_images(samples, self.shape) - self._spread(self.mean)) / self._spread(self.std)

    def __call__(self, samples: ArrayLike) -> NDArray[np.int32]:
        spikes = self._rounded(samples)
        for extreme in (spikes.min(initial=0), spikes.max(initial=0)):
            if not limits.STATE.low <= extreme <= limits.STATE.high:
                value = fit_images(samples, self.shape)[spikes == extreme][0]
                raise DataError(
                    f"an input of {value:g} does not fit this model's graded spikes; "
                    "give data in the units that it was calibrated in"
                )
        return self._held(spikes)

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        low, high = self.span or (0.0, 1.0)
        spikes = self._rounded(rng.uniform(low, high, (count, *self.shape)))
        return self._held(spikes.clip(-INPUT_PEAK, INPUT_PEAK))  # a channel may span far less

    def _rounded(self, samples: ArrayLike) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            return np.asarray(np.rint(self.normalise(samples) * self._spread(self.scale)))

    def _held(self, spikes: NDArray[np.float32]) -> NDArray[np.int32]:
        held = spikes.astype(np.int32)[:, None]
        return np.broadcast_to(held, (len(held), self.steps, *self.shape))
