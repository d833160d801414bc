"""The scenes as data sets: in memory, or written to a folder."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import det, gesture, ncars
from snnkit.datasets.dataset import Dataset, Indices, Masks
from snnkit.datasets.layout import SIMULATED
from snnkit.datasets.simulator import cars, gestures, lanes, layouts
from snnkit.datasets.simulator.camera import check_whole
from snnkit.datasets.simulator.seeds import stream
from snnkit.errors import OptionError, OutputError
from snnkit.events import Size
from snnkit.files import PathLike, atomic_folder
from snnkit.parallel import thread_count, thread_map

MAX_SAMPLES = 1_000_000


@dataclass(frozen=True)
class Scene:
    sample: Callable[[int, str, int], Any]
    """Takes the index, the split and the seed."""
    class_names: tuple[str, ...]
    """Samples go through these in turn. With none, they are images labelled with masks."""
    sensor_size: Size | None
    jobs: Callable[[Path, str, int, int], Iterator[layouts.Job]]
    held_out: Mapping[str, float]
    """The share of each split but `train`."""
    default_samples: int
    sample_bytes: int


def _lane_pixels(index: int, split: str, seed: int) -> NDArray[np.float32]:
    return np.asarray(lanes.lane_image(index, split, seed)[None] / np.float32(255))


def _is_lane(split: str, seed: int, index: Any) -> NDArray[np.bool_]:
    return lanes.lane_mask(index, split, seed) > 0


SCENES = {
    "gestures": Scene(
        gestures.gesture,
        gesture.CLASSES,
        gesture.SIZE,
        layouts.gesture_jobs,
        {"test": 0.2},
        275,
        600_000,
    ),
    "cars": Scene(
        cars.car, ncars.CLASSES, ncars.SIZE, layouts.car_jobs, {"test": 0.3}, 2000, 30_000
    ),
    "lanes": Scene(
        _lane_pixels, (), None, layouts.lane_jobs, {"val": 0.15, "test": 0.25}, 100, 2_050_000
    ),
}


def simulated(scene: str, samples: int, *, split: str = "train", seed: int = 0) -> Dataset:
    """The first `samples` of a split of `gestures`, `cars` or `lanes`, made when they are read."""
    chosen, samples = _scene(scene), _count(samples)
    stream(scene, seed, split, 0)  # refuse a bad seed or split now, and not at the first read
    labels: NDArray[Any] | Masks
    if chosen.class_names:
        labels = np.arange(samples) % len(chosen.class_names)
    else:
        indices: Any = range(samples)
        labels = Masks(indices, det.SIZE[::-1], partial(_is_lane, split, seed))
    title = f"simulated {scene}"
    return Dataset(
        samples,
        partial(_read, chosen, split, seed),
        labels,
        chosen.class_names,
        name=title,
        title=title,
        split=split,
        sensor_size=chosen.sensor_size,
    )


def write_simulated(
    scene: str,
    folder: PathLike,
    samples: int | None = None,
    *,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, int]:
    """Write `samples` in all, laid out as the real data set is. Gives the size of each split."""
    chosen, seed = _scene(scene), check_whole("seed", seed, 0)
    samples = _count(chosen.default_samples if samples is None else samples)
    splits = _split_sizes(scene, samples)
    with atomic_folder(folder) as scratch:
        if (needed := samples * chosen.sample_bytes) > (free := shutil.disk_usage(scratch).free):
            raise OutputError(
                f"cannot write {folder}: {samples:,} samples need about {needed / 1e9:,.1f} GB, "
                f"and {free / 1e9:,.1f} GB is free"
            )
        jobs = [job for split, n in splits.items() for job in chosen.jobs(scratch, split, n, seed)]
        done, step = 0, 8 * thread_count()  # few at a time, which bounds the wait after Ctrl-C
        for first in range(0, len(jobs), step):
            done += sum(thread_map(lambda job: job(), jobs[first : first + step]))
            if progress:
                progress(done, samples)
        marker = {"scene": scene, "seed": seed, "splits": splits, "snnkit": version("snnkit")}
        (scratch / SIMULATED).write_text(json.dumps({"simulated": True, **marker}) + "\n")
    return splits


def _scene(name: str) -> Scene:
    if name not in SCENES:
        raise OptionError(f"the scene must be one of {', '.join(SCENES)}, got {name!r}")
    return SCENES[name]


def _count(samples: int) -> int:
    if check_whole("samples", samples, 1) > MAX_SAMPLES:
        raise OptionError(f"samples must be at most {MAX_SAMPLES:,}, got {samples:,}")
    return int(samples)


def _split_sizes(name: str, samples: int) -> dict[str, int]:
    """Held-out splits get whole rounds of the classes, and `train` gets the rest."""
    scene = SCENES[name]
    unit = len(scene.class_names) or 1
    if samples < (least := unit * (1 + len(scene.held_out))):
        raise OptionError(f"{name} need at least {least} samples to fill each split, got {samples}")
    held_out = {
        split: unit * max(1, round(share * samples / unit))
        for split, share in scene.held_out.items()
    }
    return {"train": samples - sum(held_out.values()), **held_out}


def _read(scene: Scene, split: str, seed: int, indices: Indices) -> Any:
    samples = thread_map(lambda index: scene.sample(index, split, seed), indices.tolist())
    return samples if scene.sensor_size else np.stack(samples)
