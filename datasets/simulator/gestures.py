"""A person who makes DvsGesture's 11 gestures in front of a 128 x 128 camera.

Points are complex numbers x + iy with y down, in half shoulder widths from the base of the neck.
The person faces the camera, so their right arm is on the image's left.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.gesture import SIZE
from snnkit.datasets.simulator.camera import Camera
from snnkit.datasets.simulator.drawing import Shapes, paint, placed, stroke
from snnkit.datasets.simulator.seeds import stream
from snnkit.events import Recording

DURATION_US = 1_500_000
FRAME_US = 12_500
LIGHTS = {
    "fluorescent": (0.15, 0.3),
    "fluorescent_led": (0.14, 0.2),
    "lab": (0.17, 0.15),
    "led": (0.13, 0.08),
    "natural": (0.19, 0.1),
}
"""The camera's threshold under each light, and its noise in Hz."""

Track = NDArray[np.complexfloating[Any, Any]]
Phase = NDArray[np.float64]
Arm = tuple[Track, Track]
"""Where the elbow and the hand of a left arm are in each frame."""
Move = Callable[[Phase, np.random.Generator], Arm]


def _near(point: complex, spread: float, rng: np.random.Generator) -> complex:
    return point + complex(*rng.normal(0, spread, 2))


def _rest(phase: Phase, rng: np.random.Generator) -> Arm:
    fidget = rng.uniform(0, 0.06) * np.exp(0.4j * phase)
    return _near(1.25 + 1.6j, 0.08, rng) + fidget / 2, _near(1.1 + 3j, 0.15, rng) + fidget


def _clap(phase: Phase, rng: np.random.Generator) -> Arm:
    apart = rng.uniform(0.5, 1.0) * np.abs(np.sin(phase / 2))
    return _near(1.15 + 1.6j, 0.08, rng) + 0.2 * apart, _near(1.1j, 0.08, rng) + 0.2 + apart


def _wave(phase: Phase, rng: np.random.Generator) -> Arm:
    elbow = _near(1.8 + 0.6j, 0.25, rng) + 0.08 * np.sin(phase) + 0j
    return elbow, elbow - 1.6j * np.exp(1j * rng.uniform(0.35, 0.7) * np.sin(phase))


def _circle(turn: int, phase: Phase, rng: np.random.Generator) -> Arm:
    """`turn` is 1 for clockwise in the image, before any mirroring."""
    offset = rng.uniform(1.5, 2.1) * np.exp(1j * turn * phase)
    return _near(1.15 + 0.35j, 0.12, rng) + 0.5 * offset, _near(1.25, 0.2, rng) + offset


def _roll(lag: float, phase: Phase, rng: np.random.Generator) -> Arm:
    lift = rng.uniform(0.3, 0.5) * (1j * np.sin(phase + lag) + 0.2 * np.cos(phase + lag))
    return _near(1.25 + 1.45j, 0.08, rng) + 0.3 * lift, _near(-0.35 + 1.35j, 0.1, rng) + lift


def _drum(lag: float, phase: Phase, rng: np.random.Generator) -> Arm:
    lift = rng.uniform(0.4, 0.7) * (1j + rng.normal(0, 0.2)) * np.sin(phase + lag)
    return _near(1.3 + 1.6j, 0.08, rng) + 0.1 * lift, _near(0.8 + 1.4j, 0.15, rng) + lift


def _strum(phase: Phase, rng: np.random.Generator) -> Arm:
    elbow = _near(1.35 + 1.4j, 0.1, rng) + 0.04j * np.sin(phase)
    return elbow, elbow - 1.3 * np.exp(1j * (rng.uniform(0.25, 0.45) * np.sin(phase) - 0.5))


def _fret(phase: Phase, rng: np.random.Generator) -> Arm:
    slide = rng.uniform(0.1, 0.3) * (1 - 0.5j) * np.sin(0.3 * phase)
    return _near(1.5 + 1.5j, 0.1, rng) + 0.3 * slide, _near(2.3 + 0.6j, 0.2, rng) + slide


def _improvise(phase: Phase, rng: np.random.Generator) -> Arm:
    swing = _near(0, 0.6, rng) * np.sin(phase) + _near(0, 0.4, rng) * np.sin(0.6 * phase + 1)
    hand = _near(0.9 + 0.1j, 0.6, rng) + swing
    return 1 + 0.8j + 0.45 * hand, hand


# Clockwise is as the person sees it, and the right arm is drawn as a left one and then mirrored.
_MOVES: tuple[tuple[Move, Move, float], ...] = (  # right arm, left arm, cycles a second
    (_clap, _clap, 2.4),
    (_wave, _rest, 1.7),
    (_rest, _wave, 1.7),
    (partial(_circle, 1), _rest, 1.0),
    (partial(_circle, -1), _rest, 1.0),
    (_rest, partial(_circle, -1), 1.0),
    (_rest, partial(_circle, 1), 1.0),
    (partial(_roll, 0), partial(_roll, np.pi), 1.9),
    (partial(_drum, 0), partial(_drum, np.pi), 2.2),
    (_strum, _fret, 2.6),
    (_improvise, _improvise, 1.2),
)
CLASSES = len(_MOVES)


def gesture(index: int, split: str = "train", seed: int = 0) -> Recording:
    """1.5 s of gesture `index % 11`. Each run of 11 is one person, under one light."""
    rng = stream("gesture", seed, split, index)
    trial, label = divmod(index, CLASSES)
    times_us = np.arange(-2 * FRAME_US, DURATION_US + 1, FRAME_US)
    figures = _figure(label, times_us / 1e6, stream("person", seed, split, trial), rng)
    threshold, noise_hz = LIGHTS[light(trial)]
    camera = Camera(SIZE, threshold, noise_hz=noise_hz, hot_hz=100, seed=seed)
    frames = (paint(np.zeros(SIZE, np.float32), shapes) for shapes in figures)
    return camera.record_levels(zip(times_us, frames, strict=True), rng).between(0, DURATION_US)


def light(trial: int) -> str:
    return list(LIGHTS)[trial % len(LIGHTS)]


def _figure(
    label: int, seconds: Phase, person: np.random.Generator, rng: np.random.Generator
) -> Shapes:
    """The shapes of each frame. `person` draws what stays the same through a trial."""
    scale, neck = person.uniform(15, 21), complex(person.uniform(50, 78), person.uniform(54, 72))
    pace, girth = person.uniform(0.75, 1.3), person.uniform(0.85, 1.15)
    # Against the wall's 0. Either sign is as likely, so polarity alone tells nothing of direction.
    skin = person.choice([-1, 1]) * person.uniform(0.7, 1.1)
    shirt = skin * person.choice([-0.6, 0.4])
    sleeve = -0.6 * skin if person.random() < 0.4 else skin

    *moves, rate_hz = _MOVES[label]
    drift = 0.3 * np.sin(rng.uniform(1, 4) * seconds + rng.uniform(0, 7))
    phase = (
        2 * np.pi * rate_hz * pace * rng.uniform(0.9, 1.1) * seconds + drift + rng.uniform(0, 99)
    )
    sway = _near(0, 0.04, rng) * np.sin(phase + 1) + _near(0, 0.06, rng) * np.sin(phase / 3)
    parts = [
        stroke(sway + 0.8j, sway / 2 + 3.6j, 1.9 * girth, shirt, 0.15),
        stroke(sway - 0.95j, sway - 0.65j, 1.05, skin, 0.3),
    ]
    for mirrored, move in zip((True, False), moves, strict=True):
        joints = (np.full(len(phase), 0.85 + 0.3j), *move(phase, rng))
        shoulder, elbow, hand = ((-j.conj() if mirrored else j) + sway for j in joints)
        fingers = hand + 0.25 * np.exp(1j * np.angle(hand - elbow))
        parts += [
            stroke(shoulder, elbow, 0.55 * girth, shirt, 0.3),
            stroke(elbow, hand, 0.5 * girth, sleeve, 0.35),
            stroke(hand, fingers, 0.58, skin, 0.6),
        ]
    return placed(np.stack(parts, axis=1), _near(neck, 2, rng), scale)
