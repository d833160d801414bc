"""Writing simulated samples as the real data sets' publishers lay theirs out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from snnkit.datasets import gesture, ncars
from snnkit.datasets.formats import write_recording
from snnkit.datasets.simulator import cars, gestures, lanes
from snnkit.events import Recording

_USERS = {"train": range(1, 24), "test": range(24, 30)}
_PAUSE_US = 500_000
"""The silence before each gesture of a trial."""


Job = Callable[[], int]
"""Writes some samples, and gives their number. Jobs may run side by side."""


def gesture_jobs(folder: Path, split: str, count: int, seed: int) -> Iterator[Job]:
    """IBM's layout: an AEDAT 3.1 file and its labels for each trial, and a list of the trials."""
    names = []
    for trial, first in enumerate(range(0, count, gestures.CLASSES)):
        names.append(f"user{_user(split, trial):02d}_{gestures.light(trial)}.aedat")
        indices = range(first, min(first + gestures.CLASSES, count))
        yield partial(_write_trial, folder / names[-1], indices, split, seed)
    _write_lines(folder / f"trials_to_{split}.txt", names)


def car_jobs(folder: Path, split: str, count: int, seed: int) -> Iterator[Job]:
    """Prophesee's layout: a folder of DAT files for each split and class."""

    def write(path: Path, index: int) -> int:
        write_recording(path, cars.car(index, split, seed))
        return 1

    for label, name in enumerate(ncars.CLASSES):
        (place := folder / f"n-cars_{split}" / name).mkdir(parents=True)
        for index in range(label, count, 2):
            yield partial(write, place / f"obj_{index // 2:06d}_td.dat", index)


def lane_jobs(folder: Path, split: str, count: int, seed: int) -> Iterator[Job]:
    """DET's layout: for each split, folders of images and of labels, with equal names."""
    drawers = {"images": lanes.lane_image, "labels": lanes.lane_mask}

    def write(index: int) -> int:
        for kind, draw in drawers.items():
            Image.fromarray(draw(index, split, seed)).save(
                folder / split / kind / f"{index:06d}.bmp"
            )
        return 1

    for kind in drawers:
        (folder / split / kind).mkdir(parents=True)
    return (partial(write, index) for index in range(count))


def _user(split: str, trial: int) -> int:
    """IBM's subject numbers, each with every light, and then the same again from 30 on."""
    users = _USERS[split]
    lap, place = divmod(trial // len(gestures.LIGHTS), len(users))
    return users[place] + lap * _USERS["test"][-1]


def _write_trial(path: Path, indices: range, split: str, seed: int) -> int:
    clips, rows = [], ["class,startTime_usec,endTime_usec"]
    for label, index in enumerate(indices):
        start_us = _PAUSE_US + label * (_PAUSE_US + gestures.DURATION_US)
        stop_us = start_us + gestures.DURATION_US
        events = gestures.gesture(index, split, seed).events
        events["t"] += start_us
        clips.append(Recording(events, gesture.SIZE, start_us, stop_us))
        rows.append(f"{label + 1},{start_us},{stop_us}")
    write_recording(path, clips)
    _write_lines(path.with_name(f"{path.stem}_labels.csv"), rows)
    return len(indices)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="ascii")
