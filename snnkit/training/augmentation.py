"""Random changes to training samples: events and images."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from snnkit.encoding import Encoder, Framer, TimeBins
from snnkit.engine.jit import kernel
from snnkit.errors import OptionError
from snnkit.events import EVENT, Events, Recording


@dataclass(frozen=True)
class Augmentation:
    """Each amount is the most that is drawn, either way. The defaults change nothing.

    `flip` mirrors left and right, and `invert` swaps polarities, half of the time. `shift` is in
    pixels and `rotate` in degrees. `zoom` and `stretch` (of width against height) are logarithms
    of a factor. All turn about the middle of the sample, or with `corner` leave its top left where
    it is, as N-CARS's crops need. `drop` is the share of events left out. With `window`, time bins
    start anywhere in the recording, and `speed` is the logarithm of how much faster it plays.
    Lane images are too large to change anew in each epoch: `copies` is the share of them that get
    one more copy, shifted up or down and rotated.
    """

    flip: bool = False
    invert: bool = False
    shift: float = 0.0
    rotate: float = 0.0
    zoom: float = 0.0
    stretch: float = 0.0
    corner: bool = False
    drop: float = 0.0
    window: bool = False
    speed: float = 0.0
    copies: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, most = (
                getattr(self, field.name),
                {"shift": 8192, "rotate": 180}.get(field.name, 1),
            )
            if not 0 <= value <= most:
                raise OptionError(f"{field.name} must be from 0 to {most}, got {value}")

    @property
    def moves(self) -> bool:
        return any((self.flip, self.shift, self.rotate, self.zoom, self.stretch))

    def recording(
        self,
        sample: Recording,
        extent: tuple[int, int],
        stage: Encoder | Framer,
        rng: np.random.Generator,
    ) -> Recording:
        """Change a recording whose events fill `extent`, for `stage` to cut and encode."""
        assert stage.sensor
        rate = math.exp(self.speed * rng.uniform(-1, 1))
        start_us, offset_us, length_us = sample.start_us, 0, int(sample.duration_us / rate) + 1
        if isinstance(stage, TimeBins):
            offset_us, length_us = stage.offset_us, (stage.held or stage.steps) * stage.bin_us
            spare_us = max(0, sample.duration_us - int(length_us * rate))
            start_us += int(rng.integers(spare_us + 1)) if self.window else offset_us
        early_us = stage.bin_us // 2 if isinstance(stage, TimeBins) and stage.nearest else 0
        seen = sample.between(start_us - early_us, start_us + int(length_us * rate)).events
        kept = rng.random(len(seen), np.float32) >= self.drop * rng.random()
        inverted = int(self.invert and rng.random() < 0.5)
        # An event lies anywhere in its pixel, or zooming would leave a grid of empty ones.
        within = rng.random((len(seen), 2), np.float32) if self.zoom or self.stretch else None
        out, matrix = np.empty(len(seen), EVENT), self._matrix(extent, rng)
        count = _move(seen, kept, within, matrix, *stage.sensor, start_us, rate, inverted, out)
        return Recording(out[:count], stage.sensor, min(-offset_us, 0), length_us)

    def image(self, sample: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Move an image `[..., height, width]`."""
        height, width = sample.shape[-2:]
        back = np.linalg.inv(np.vstack([self._matrix((width, height), rng), (0, 0, 1)]))
        back[:2, 2] += back[:2, :2].sum(axis=1) / 2 - 0.5  # from pixels' edges to their centres
        back = back[[1, 0]][:, [1, 0, 2]]
        planes = sample.reshape(-1, height, width)
        return np.reshape(
            [ndimage.affine_transform(p, back, order=1) for p in planes], sample.shape
        )

    def _matrix(self, extent: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float64]:
        """`[2, 3]`, which takes `(x, y, 1)` to its new place."""
        amounts = self.zoom, self.stretch, math.radians(self.rotate), self.shift, self.shift
        zoom, stretch, angle, right, down = rng.uniform(-1, 1, 5) * amounts
        scale = np.exp([zoom + stretch / 2, zoom - stretch / 2])
        mirror = -1 if self.flip and rng.random() < 0.5 else 1
        cos, sin = math.cos(angle), math.sin(angle)
        linear = np.array([[cos * mirror, -sin], [sin * mirror, cos]]) * scale
        middle = np.array(extent) / 2
        goal = (middle * scale if self.corner else middle) + np.rint([right, down])
        return np.column_stack([linear, goal - linear @ middle])


@kernel
def _move(
    events: Events,
    kept: NDArray[np.bool_],
    within: Any,
    matrix: NDArray[np.float64],
    width: int,
    height: int,
    start_us: int,
    rate: float,
    inverted: int,
    out: Events,
) -> int:
    """Copy the kept events that stay on the sensor, with `start_us` as their time 0."""
    count = 0
    for i in range(len(events)):
        event = events[i]
        x = event.x + (0.5 if within is None else within[i, 0])
        y = event.y + (0.5 if within is None else within[i, 1])
        column = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        row = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        if kept[i] and 0 <= column < width and 0 <= row < height:
            new = out[count]
            new.x, new.y, new.p = column, row, event.p ^ inverted
            new.t = (event.t - start_us) // rate
            count += 1
    return count
