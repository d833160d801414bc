"""Sigma-delta against graded coding on two simulated videos: operations, accuracy and drift.

A small CNN is trained to say in which quarter of the frame a bright blob lies, over crops of a
photo (scikit-image's). The blob drifts; the background is still, or pans. Both have sensor noise.

    python benchmarks/sigma_delta.py [--frames 10000] [--noise 0.004] [--calibration 2000]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data
from torch import nn

import snnkit

SIDE = 48
PANS = {"still": 0.0, "slow pan": 0.02, "pan": 0.2}
"""The background's top speed, in pixels a frame. The blob's is about 0.2."""
PHOTO = ndimage.gaussian_filter(data.camera() / 255, 1)[::2, ::2]

Clip = tuple[NDArray[np.float32], NDArray[np.int64]]


def scene(times: NDArray[np.int64], pan: float, noise: float, seed: int) -> Clip:
    """The frames at `times`, and the blob's quarter in each."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((SIDE, SIDE))
    frames, quarters = [], []
    for t in times:
        top, left = 100 + 90 * np.sin(t * pan / 90 * np.array([0.37, 1]))
        cy, cx = SIDE / 2 - 0.5 + 17 * np.sin(t * np.array([0.0071, 0.0113]) + 1)
        blob = np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / 18)
        background = ndimage.map_coordinates(PHOTO, [y + top, x + left], order=1)
        frames.append(0.5 * background + 0.5 * blob + rng.normal(0, noise, blob.shape))
        quarters.append(2 * (cy > SIDE / 2 - 0.5) + (cx > SIDE / 2 - 0.5))
    return np.array(frames, np.float32)[:, None], np.array(quarters, np.int64)


def trained(noise: float) -> nn.Module:
    torch.manual_seed(0)
    dnn = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * (SIDE // 8) ** 2, 64), nn.ReLU(), nn.Linear(64, 4)),
    )
    times = np.random.default_rng(0).integers(10**6, 10**7, 3000)
    x, y = map(torch.from_numpy, scene(times, 1, noise, 0))
    optimiser = torch.optim.Adam(dnn.parameters(), 2e-3)
    for _ in range(6):
        for batch in torch.randperm(len(x)).split(32):
            optimiser.zero_grad()
            nn.functional.cross_entropy(dnn(x[batch]), y[batch]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    return dnn.eval()


def rows(frames: int, noise: float, calibration: int) -> Iterator[str]:
    dnn = trained(noise)
    unrelated = scene(np.random.default_rng(1).integers(10**6, 10**7, calibration), 1, noise, 1)
    models = {"graded": snnkit.convert(dnn, unrelated, coding="graded")}
    for points in (0.5, 1):
        coded = snnkit.convert(dnn, unrelated, coding="sigma-delta", tolerance=points)
        models[f"sigma-delta, tolerance {points}"] = coded
    yield (
        "| background | coding | operations a frame | fewer | accuracy | agreement "
        "| output error | in the first tenth | in the last |"
    )
    yield "|---" * 9 + "|"
    for name, pan in PANS.items():
        x, labels = scene(np.arange(frames), pan, noise, 2)
        with torch.no_grad():
            wanted = torch.cat([dnn(part) for part in torch.from_numpy(x).split(256)]).numpy()
        costs = []
        for coding, model in models.items():
            values, decisions, operations = map(np.array, zip(*model.stream(x), strict=True))
            costs.append(operations.mean())
            squares = np.square(values - wanted).mean(axis=1) / np.square(wanted).mean()
            tenths = np.array_split(squares, 10)
            errors = " | ".join(f"{np.sqrt(s.mean()):.2%}" for s in (squares, *tenths[::9]))
            yield (
                f"| {name} | {coding} | {costs[-1]:,.0f} "
                f"| {costs[0] / costs[-1]:.1f}x | {np.mean(decisions == labels):.2%} "
                f"| {np.mean(decisions == wanted.argmax(axis=1)):.2%} | {errors} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000)
    parser.add_argument("--noise", type=float, default=0.004, help="of a range of 1")
    parser.add_argument("--calibration", type=int, default=2000, help="unrelated frames")
    for row in rows(**vars(parser.parse_args())):
        print(row, flush=True)
