"""`Camera`: a model of a dynamic vision sensor, that turns video frames into events."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.engine.jit import kernel
from snnkit.errors import DataError, OptionError
from snnkit.events import EVENT, Events, Recording, Size, check_size

Levels = NDArray[np.float32]
"""The natural logarithm of the light on each pixel, `[height, width]`."""

DARK = 0.02
"""Added to the light, as a share of white, so that a flicker in black is no large contrast."""
MIN_THRESHOLD = 0.01
_MAX_LEVEL = 100
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# Until they are sorted, events are single integers: time, y, x and polarity, from the top bit down.
_X, _Y, _T = 1, 14, 27
_SIDE_MASK = 2**13 - 1
MAX_DURATION_US = 2 ** (63 - _T)
MAX_NOISE_EVENTS = 10**8
"""More than this in one recording comes from times in the wrong unit."""
_BLOCK = 2**16


@dataclass(frozen=True)
class Camera:
    """A sensor of `size`. Each pixel fires when its log intensity has moved by its threshold.

    Thresholds are `threshold` on average, and spread between pixels and polarities by the share
    `mismatch`. Every pixel also fires at random at `noise_hz`, and `hot_pixels` of them fire ON at
    `hot_hz`. `seed` fixes what belongs to the chip: its thresholds, and which pixels are hot.
    """

    size: Size
    threshold: float = 0.2
    mismatch: float = 0.15
    noise_hz: float = 0.1
    hot_pixels: int = 2
    hot_hz: float = 200.0
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_size(self.size))
        bounds = {
            "threshold": (MIN_THRESHOLD, 10),
            "mismatch": (0, 1),
            "noise_hz": (0, 1000),
            "hot_hz": (0, 10**6),
        }
        for name, (low, high) in bounds.items():
            value: Any = getattr(self, name)
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise OptionError(f"{name} must be from {low} to {high}, got {value!r}")
        check_whole("seed", self.seed, 0)
        if check_whole("hot_pixels", self.hot_pixels, 0) > math.prod(self.size):
            raise OptionError(f"hot_pixels is {self.hot_pixels}, more than the sensor has")

    @cached_property
    def thresholds(self) -> NDArray[np.float32]:
        """Each pixel's OFF and ON threshold, `[2, height, width]`."""
        normal = np.random.default_rng([self.seed, 0]).standard_normal((2, *self.size[::-1]), "f4")
        spread = self.threshold * (1 + self.mismatch * normal)
        return np.maximum(spread, max(MIN_THRESHOLD, self.threshold / 4), dtype=np.float32)

    @cached_property
    def hot(self) -> NDArray[np.int64]:
        """The hot pixels, each as `y * width + x`."""
        rng = np.random.default_rng([self.seed, 1])
        return rng.choice(math.prod(self.size), self.hot_pixels, replace=False)

    def record(self, frames: Iterable[ArrayLike], fps: float, *, seed: int = 0) -> Recording:
        """Film grey or RGB frames, 8 or 16 bit or from 0 to 1. The first is at time 0.

        Frames are taken one at a time, so they may come from a generator. `seed` draws the noise.
        """
        if not (isinstance(fps, Real) and 0.001 <= fps <= 10**6):
            raise OptionError(f"fps must be from 0.001 to 1000000, got {fps!r}")
        times_us = (round(index * 10**6 / fps) for index in count())
        rng = np.random.default_rng([check_whole("seed", seed, 0), 2])
        return self.record_levels(zip(times_us, map(log_intensity, frames), strict=False), rng)

    def record_levels(
        self, frames: Iterable[tuple[int, Levels]], rng: np.random.Generator
    ) -> Recording:
        """Film pairs of a time in microseconds and log intensities, at any intervals.

        Between two frames each pixel's level moves in a straight line, and every threshold that it
        crosses gives an event at the time of the crossing.
        """
        steps = self._checked(frames)
        start_us, before = next(steps, (0, np.empty((0, 0), np.float32)))
        before, reference = before.copy(), before.copy()
        block = np.empty(_BLOCK, np.int64)
        keys, now_us = [], 0
        for time_us, after in steps:
            span_us = time_us - start_us - now_us
            if span_us < 1 or now_us + span_us >= MAX_DURATION_US:
                raise DataError(
                    f"frame times must rise, and span under 19 hours: got {time_us} us "
                    f"after {start_us + now_us} us"
                )
            row, used = 0, _BLOCK
            while used == _BLOCK:
                row, used = _cross(
                    before, after, reference, self.thresholds, now_us, span_us, row, block
                )
                keys.append(block[:used].copy())
            before[:] = after  # not kept, since a video reader may write the next frame over it
            now_us += span_us
        if not now_us:
            raise DataError("a camera needs at least two frames")
        ordered = np.concatenate([*keys, *self._noise(now_us, rng)])
        ordered.sort()
        events: Events = np.empty(len(ordered), EVENT)
        _unpack(ordered, start_us, events)
        return Recording(events, self.size, start_us, start_us + now_us)

    def _checked(self, frames: Iterable[tuple[int, Levels]]) -> Iterator[tuple[int, Levels]]:
        for index, (time_us, levels) in enumerate(frames):
            if levels.shape != self.size[::-1]:
                found = " x ".join(map(str, levels.shape[::-1]))
                raise DataError(
                    f"frame {index} is {found}, but the sensor is {self.size[0]} x {self.size[1]}"
                )
            if not -_MAX_LEVEL <= levels.min() <= levels.max() <= _MAX_LEVEL:
                raise DataError(f"frame {index} has log intensities beyond {_MAX_LEVEL}, or NaN")
            yield int(time_us), np.ascontiguousarray(levels, np.float32)

    def _noise(self, duration_us: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        pixels, seconds = math.prod(self.size), duration_us / 10**6
        means = self.noise_hz * pixels * seconds, self.hot_hz * self.hot_pixels * seconds
        if sum(means) > MAX_NOISE_EVENTS:
            raise DataError(f"{seconds:g} s would hold {sum(means):.2g} noise events, above 1e+08")
        background, hot = rng.poisson(means)
        for pixel, on in (
            (rng.integers(pixels, size=background), rng.integers(2, size=background)),
            (rng.choice(self.hot, hot), 1),
        ):
            y, x = np.divmod(pixel, self.size[0])
            yield rng.integers(duration_us, size=len(pixel)) << _T | y << _Y | x << _X | on


def log_intensity(frame: ArrayLike) -> Levels:
    """The levels that a camera sees in an image, `[height, width]` or with RGB or RGBA last."""
    image = np.asarray(frame)
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (1, 3, 4)):
        raise DataError(f"a frame must be [height, width] or [height, width, 3], got {image.shape}")
    if image.dtype.kind == "u" and image.itemsize <= 2:
        light = image / np.float32(np.iinfo(image.dtype).max)
    elif image.dtype.kind in "bf":
        light = image.astype(np.float32)
        for extreme in (light.min(initial=0), light.max(initial=0)):
            if not -1e-4 <= extreme <= 1 + 1e-4:
                raise DataError(f"a frame of floats must run from 0 to 1, got {extreme:g}")
    else:
        raise DataError(f"a frame must be uint8, uint16 or floats, got {image.dtype.name}")
    if light.ndim == 3:
        light = light[..., 0] if light.shape[2] == 1 else light[..., :3] @ _LUMA
    levels: Levels = np.log(light + np.float32(DARK))
    return levels


def check_whole(name: str, value: Any, least: int) -> int:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise OptionError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


@kernel
def _cross(
    before: Levels,
    after: Levels,
    reference: Levels,
    thresholds: NDArray[np.float32],
    start_us: int,
    span_us: int,
    first_row: int,
    keys: NDArray[np.int64],
) -> tuple[int, int]:
    """Write the crossings between two frames. Gives the row to go on from if `keys` filled up."""
    used = 0
    for y in range(first_row, after.shape[0]):
        for x in range(after.shape[1]):
            level = after[y, x]
            if level == before[y, x]:
                continue
            on = 1 if level > before[y, x] else 0
            step = thresholds[1, y, x] if on else -thresholds[0, y, x]
            while True:
                crossing = reference[y, x] + step
                if not (crossing <= level if on else crossing >= level):
                    break
                if used == len(keys):
                    return y, used
                share = (np.float64(crossing) - before[y, x]) / (np.float64(level) - before[y, x])
                time_us = start_us + min(int(share * span_us), span_us - 1)
                keys[used] = time_us << _T | y << _Y | x << _X | on
                used += 1
                reference[y, x] = crossing
    return after.shape[0], used


@kernel
def _unpack(keys: NDArray[np.int64], start_us: int, events: Events) -> None:
    for index, key in enumerate(keys):
        event = events[index]
        event.x, event.y = key >> _X & _SIDE_MASK, key >> _Y & _SIDE_MASK
        event.t, event.p = start_us + (key >> _T), key & 1
