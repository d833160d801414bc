"""Crops of a street seen from a moving car, as in N-CARS: a car, or background alone."""

from __future__ import annotations

import numpy as np

from snnkit.datasets.ncars import DURATION_US, SIZE
from snnkit.datasets.simulator.camera import Camera
from snnkit.datasets.simulator.drawing import Shapes, box, paint, placed, together
from snnkit.datasets.simulator.seeds import stream
from snnkit.events import Recording

FRAME_US = 10_000


def car(index: int, split: str = "train", seed: int = 0) -> Recording:
    """100 ms of a car if `index` is odd, else of background, in the top left of the sensor.

    The crop, the motion and the camera are drawn alike for both, so none gives the class away.
    """
    rng = stream("car", seed, split, index)
    width = int(np.clip(rng.lognormal(np.log(64), 0.3), 32, SIZE[0]))
    height = int(np.clip(width * rng.uniform(0.65, 0.95), 26, SIZE[1]))
    times_us = np.arange(-3 * FRAME_US, DURATION_US + 1, FRAME_US)
    progress = times_us / DURATION_US - 0.5
    shift = rng.uniform(1.5, 4.5) * np.exp(2j * np.pi * rng.random())
    path = complex(width, height) / 2 + shift * progress
    zoom = width * (1 + rng.normal(0, 0.03) * progress)

    behind = placed(_clutter(rng, rng.integers(1, 4)), path - 0.4 * shift * progress, zoom)
    thing = vehicle(rng) if index % 2 else _clutter(rng, rng.integers(2, 5))
    thing = placed(thing, complex(*rng.normal(0, 0.05, 2)), rng.uniform(0.7, 0.98))
    scenes = np.concatenate([behind, placed(thing, path, zoom)], axis=1)
    camera = Camera(
        (width, height),
        threshold=rng.uniform(0.14, 0.3),
        noise_hz=rng.uniform(0.2, 1.5),
        hot_pixels=int(rng.integers(2)),
        seed=int(rng.integers(2**32)),
    )
    frames = (paint(np.zeros((height, width), np.float32), shapes) for shapes in scenes)
    crop = camera.record_levels(zip(times_us, frames, strict=True), rng).between(0, DURATION_US)
    return Recording(crop.events, SIZE, 0, DURATION_US)


def vehicle(rng: np.random.Generator, side_on: float = 0.25) -> Shapes:
    """A car of width 1 about the origin: from the side with chance `side_on`, else from behind."""
    body = rng.choice([-1, 1]) * rng.uniform(0.4, 0.9)
    glass, trim = body - np.sign(body) * rng.uniform(0.5, 1.0), body - rng.uniform(0.4, 0.8)
    lamp, tyre = body + rng.uniform(0.5, 1.0), -1.3
    roof, both = rng.uniform(0.24, 0.34), np.array([-1, 1])
    if rng.random() < side_on:
        cabin = rng.uniform(-0.1, 0.1)
        return together([
            box(cabin, -0.04, 0.6, 1.2 * roof, body, 0.7),
            box(cabin + 0.125 * both, -0.3 * roof - 0.01, 0.21, 0.4 * roof, glass, 0.5),
            box(0, 0.08, 1, 0.2, body, 0.6, 0.1),
            box(0.3 * both, 0.18, 0.19, 0.19, tyre, 1),
            box(0.3 * both, 0.18, 0.09, 0.09, 0.3, 1),
        ])  # fmt: skip
    cabin = rng.uniform(0.7, 0.84)
    return together([
        box(0.36 * both, 0.31, 0.16, 0.18, tyre, 0.5),
        box(0, -0.05, cabin, 2 * roof, body, 0.55),
        box(0, -0.05 - 0.48 * roof, cabin - 0.13, 0.62 * roof, glass, 0.6),
        box(0, 0.11, 1, 0.36, body, 0.45, 0.1),
        box(0.36 * both, 0.03, rng.uniform(0.12, 0.22), 0.08, lamp, 0.7),
        box(0, 0.22, 0.92, 0.05, trim, 1),
        box(0, 0.11, 0.24, 0.07, lamp),
    ])  # fmt: skip


def _clutter(rng: np.random.Generator, count: int | np.integer) -> Shapes:
    """Things that stand by a street, within about 0.5 of the origin."""
    parts = []
    for kind in rng.integers(5, size=count):
        x, y = rng.uniform(-0.45, 0.45), rng.uniform(-0.35, 0.35)
        shade = rng.choice([-1, 1]) * rng.uniform(0.4, 1.0)
        width, height = rng.uniform(0.2, 0.7, 2)
        if kind == 0:  # a sign on a pole
            parts.append(box(x, y + 0.6, rng.uniform(0.03, 0.09), 1.2, shade))
            parts.append(box(x, y, width / 2, height / 2, -shade, rng.random()))
        elif kind == 1:  # a tree
            parts.append(box(x, y + 0.4, 0.07, 0.8, -0.8))
            parts.append(box(x, y, width, height, shade / 2, 1, rng.uniform(0.3, 0.7)))
        elif kind == 2:  # a wall with windows
            across, down = np.mgrid[-1:2, -0.5:1].reshape(2, -1) * [[width / 2], [height / 2]]
            parts.append(box(x, y, 1.6 * width, 1.2 * height, shade / 2))
            parts.append(box(x + across, y + down, width / 4, height / 3.5, -shade / 2))
        elif kind == 3:  # a fence
            parts.append(box(x + np.arange(-2, 3) * width / 4, y, 0.03, height, shade))
            parts.append(box(x, y - height / 3, 1.3 * width, 0.03, shade))
        else:  # a kerb and a road marking
            angle = rng.normal(0, 0.5)
            parts.append(box(x, [y, y + height / 3], 2, [0.07, 0.03], shade, angle=angle))
    return together(parts)
