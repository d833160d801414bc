"""A road seen through the windscreen, as in DET: 30 ms of events, and a mask of the lane lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from snnkit.datasets.det import SIZE
from snnkit.datasets.simulator.camera import Camera, Levels
from snnkit.datasets.simulator.cars import vehicle
from snnkit.datasets.simulator.drawing import Shapes, box, paint, paint_band, placed, together
from snnkit.datasets.simulator.seeds import stream
from snnkit.events import Recording

WIDTH, HEIGHT = SIZE
DURATION_US = 30_000
FRAME_US = 10_000
LABEL_WIDTH = 20
"""Of a line in the mask, in pixels."""
GREY_PER_EVENT = 85
_FOCAL = 1000.0
_FAR_M = 45.0
"""Lines are labelled up to this distance."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Road:
    """A flat road in metres: `across` runs right from the camera, and `ahead` away from it."""

    vanishing: complex
    eye_m: float
    curvature: float
    lines: dict[int, float]
    """How far across each line lies, by its label: 1 to 4 from the left, 2 and 3 the nearest."""

    def project(self, across: Floats | float, ahead: Floats) -> NDArray[np.complex128]:
        """Where points on the ground lie in the image, as x + iy."""
        bent = across + self.curvature * ahead**2 / 2
        return np.asarray(self.vanishing + _FOCAL * (bent + 1j * self.eye_m) / ahead)


def lane_recording(index: int, split: str = "train", seed: int = 0) -> Recording:
    """The events of one frame."""
    rng = stream("drive", seed, split, index)
    frames = _frames(_road(index, split, seed), rng)
    return _camera(seed).record_levels(frames, rng).between(0, DURATION_US)


def lane_image(index: int, split: str = "train", seed: int = 0) -> NDArray[np.uint8]:
    """Those events as a grey image: black with none, and white from three."""
    return grey_frame(lane_recording(index, split, seed))


def grey_frame(recording: Recording) -> NDArray[np.uint8]:
    """Any events as an image of that kind, `[height, width]`."""
    events, (width, height) = recording.events, recording.size
    pixels, counts = np.unique(
        events["y"].astype(np.int32) * width + events["x"], return_counts=True
    )
    image = np.zeros(height * width, np.uint8)
    image[pixels] = np.minimum(counts * GREY_PER_EVENT, 255)
    return image.reshape(height, width)


def lane_mask(index: int, split: str = "train", seed: int = 0) -> NDArray[np.uint8]:
    """0 for background and 1 to 4 for the lines. As in DET, they run on through gaps and cars."""
    road = _road(index, split, seed)
    mask = Image.new("L", SIZE)
    for label, across in road.lines.items():
        points = road.project(across, np.geomspace(1.5, _FAR_M, 24))
        line = [(point.real, point.imag) for point in points]
        ImageDraw.Draw(mask).line(line, label, LABEL_WIDTH, joint="curve")
    return np.array(mask)


@lru_cache(maxsize=1)  # a million thresholds take as long to draw as a frame does
def _camera(seed: int) -> Camera:
    return Camera(SIZE, threshold=0.2, noise_hz=0.6, hot_pixels=20, seed=seed)


def _road(index: int, split: str, seed: int) -> _Road:
    rng = stream("road", seed, split, index)
    lane_m, offset = rng.uniform(3.0, 3.9), rng.uniform(-0.35, 0.35)
    labels = [label for label in (1, 2, 3, 4) if label in (2, 3) or rng.random() < 0.65]
    return _Road(
        vanishing=complex(rng.uniform(520, 760), rng.uniform(235, 300)),
        eye_m=rng.uniform(1.2, 1.6),
        curvature=rng.normal(0, 0.004),
        lines={label: (label - 2.5 + offset) * lane_m for label in labels},
    )


def _frames(road: _Road, rng: np.random.Generator) -> Iterator[tuple[int, Levels]]:
    speed, shake = rng.uniform(10, 28), rng.uniform(50, 130) * np.exp(2j * np.pi * rng.random())
    markings = [_marking(label, rng) for label in road.lines]
    things = sorted(_things(road, speed, rng), key=lambda thing: -thing[2])
    skyline = _skyline(rng)
    top = int(road.vanishing.imag) + 16
    levels = np.empty((HEIGHT, WIDTH), np.float32)
    for time_us in range(-FRAME_US, DURATION_US + 1, FRAME_US):
        seconds = time_us / 1e6
        jolt = shake * seconds
        levels.fill(0)
        paint(levels, placed(skyline, road.vanishing + jolt, 1 + speed * seconds / 150))
        ahead = _FOCAL * road.eye_m / (np.arange(top, HEIGHT) - (road.vanishing + jolt).imag)
        for across, marking in zip(road.lines.values(), markings, strict=True):
            width_m, contrast, period_m, share, phase = marking
            painted = ((ahead + speed * seconds) / period_m + phase) % 1 < share
            left, right = (
                (road.project(across + side * width_m, ahead) + jolt).real for side in (-0.5, 0.5)
            )
            paint_band(levels, top, left, right, contrast * painted)
        for shapes, across, start_m, closing in things:
            distance = np.array(start_m - closing * seconds)
            paint(levels, placed(shapes, road.project(across, distance) + jolt, _FOCAL / distance))
        yield time_us, levels


def _marking(label: int, rng: np.random.Generator) -> tuple[float, ...]:
    """A line's width in metres, contrast, period in metres, its painted share, and phase."""
    solid = rng.random() < (0.3 if label in (2, 3) else 0.7)
    share = 1.0 if solid else rng.uniform(0.35, 0.6)
    return rng.uniform(0.12, 0.2), rng.uniform(0.5, 1.1), rng.uniform(4, 10), share, rng.random()


def _things(
    road: _Road, speed: float, rng: np.random.Generator
) -> Iterator[tuple[Shapes, float, float, float]]:
    """Shapes in metres, how far across and ahead they stand, and how fast they come closer."""
    lines = np.array(list(road.lines.values()))
    for _ in range(rng.integers(4)):  # traffic
        lane = rng.integers(len(lines) - 1)
        shapes = placed(vehicle(rng, side_on=0), -0.72j, 1.8)
        yield shapes, lines[lane : lane + 2].mean(), rng.uniform(8, 40), rng.normal(0, 3)
    for side, edge in ((-1, lines[0]), (1, lines[-1])):  # a railing, or lamp posts
        across, shade = edge + side * rng.uniform(0.8, 4), rng.choice([-0.7, 0.7])
        tall, gap = (0.9, rng.uniform(2, 4)) if rng.random() < 0.6 else (5, rng.uniform(6, 12))
        for distance in np.arange(5 + gap * rng.random(), 50, gap):
            yield box(0, [-tall / 2], 0.1, tall, shade), across, distance, speed
    for _ in range(rng.integers(12)):  # patches and shadows
        patch = box([0], 0, rng.uniform(0.2, 2.5), rng.uniform(0.01, 0.05), rng.normal(0, 0.4), 1)
        yield patch, rng.uniform(-6, 6), rng.uniform(4, 20), speed


def _skyline(rng: np.random.Generator) -> Shapes:
    """Far buildings and trees, in pixels from the vanishing point."""
    parts = []
    for _ in range(rng.integers(4, 12)):
        x, width, height = rng.uniform(-700, 700), rng.uniform(50, 150), rng.uniform(40, 240)
        shade = rng.normal(0, 0.6)
        if rng.random() < 0.3:
            parts.append(box(x, -height / 4, width, height / 2, shade, 1, 0.5))
        else:
            parts.append(box(x + width * np.linspace(-0.5, 0.5, 5), -height / 2, 6, height, shade))
            parts.append(box(x, -np.arange(height, 0, -35), width, 5, shade))
    return together(parts)
