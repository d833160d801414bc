"""DvsGesture: IBM's trials in AEDAT 3.1 with their label files, and tonic's pre-cut copy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snnkit.datasets.dataset import Dataset, each
from snnkit.datasets.folders import Samples
from snnkit.datasets.formats import stated_size
from snnkit.datasets.layout import Request, number_order, split_named, subfolders, visible
from snnkit.datasets.lists import read_names, read_table
from snnkit.datasets.recordings import from_files, share_of
from snnkit.datasets.rows import reading
from snnkit.datasets.trial import Trial
from snnkit.errors import DataError
from snnkit.events import Recording, make_events

SIZE = (128, 128)
CLASSES = (
    "hand_clapping",
    "right_hand_wave",
    "left_hand_wave",
    "right_arm_clockwise",
    "right_arm_counter_clockwise",
    "left_arm_clockwise",
    "left_arm_counter_clockwise",
    "arm_roll",
    "air_drums",
    "air_guitar",
    "other_gestures",
)
_LABELS = "_labels.csv"
_LAST_TRAINING_SUBJECT = 23
_PUBLISHED_TRIALS = {"train": 98, "test": 24}
_PUBLISHED_PRECUT = {"train": 1_077, "test": 264}
_NEVER_RECORDED = ("user02_lab", "0.npy")


class Gesture(NamedTuple):
    """One row of a label file. `label` counts from 0, and the times are on the trial's clock."""

    label: int
    start_us: int
    stop_us: int


def read_labels(path: Path, classes: int = len(CLASSES)) -> list[Gesture]:
    """Read a trial's `_labels.csv`, in which classes count from 1."""
    gestures = []
    for row in read_table(path, ("class", "startTime_usec", "endTime_usec")):
        number, start_us, stop_us = map(row.whole, row.cells)
        if not 1 <= number <= classes:
            raise row.error(f"class must be from 1 to {classes}, got {number}")
        if stop_us <= start_us:
            raise row.error(f"the gesture ends at {stop_us}, not after its start at {start_us}")
        gestures.append(Gesture(number - 1, start_us, stop_us))
    return gestures


def read_gestures(path: Path, request: Request, repeats: bool = True) -> Dataset | None:
    """Read either layout. Without `repeats`, a trial gives only its first gesture of each class."""
    trials = _read_trials(path, request, repeats)
    return _read_precut(path, request) if trials is None else trials


def _read_trials(path: Path, request: Request, repeats: bool) -> Dataset | None:
    lists = {split: path / f"trials_to_{split}.txt" for split in _PUBLISHED_TRIALS}
    listed = any(file.exists() for file in lists.values())
    paired = any(path.glob(f"*{_LABELS}")) and any(path.glob("*.aedat"))
    if not (listed or paired or any(path.glob(f"user[0-9][0-9]_*{_LABELS}"))):
        return None
    present = {
        file.name.removesuffix(".aedat").removesuffix(_LABELS)
        for file in visible(path)
        if file.name.endswith((".aedat", _LABELS))
    }
    splits = _by_lists(lists, present) if listed else _by_subject(present)
    split = request.choose(path, splits)
    if listed and not lists[str(split)].exists():
        raise DataError(f"{lists[str(split)]} is missing")
    trials = splits[split]
    for trial in trials:
        for file in (path / f"{trial}.aedat", path / f"{trial}{_LABELS}"):
            if not file.is_file():
                raise DataError(f"{file} is missing")
    names = _class_names(path / "gesture_mapping.csv")
    rows = {trial: read_labels(path / f"{trial}{_LABELS}", len(names)) for trial in trials}
    notes = _label_notes(rows, names, repeats)
    if not listed and split:
        notes.append(f"with no trial lists, subjects 1 to {_LAST_TRAINING_SUBJECT} train")
    if unlisted := sorted(present.difference(*splits.values())):
        notes.append(f"in neither trial list, so not used: {_few(unlisted)}")
    if (whole := _PUBLISHED_TRIALS.get(split or "", len(trials))) != len(trials):
        notes.append(f"{len(trials)} of the {whole} trials that the published {split} split has")
    size = (trials and stated_size(path / f"{trials[0]}.aedat")) or SIZE
    cuts, labels = [], []
    for name, gestures in rows.items():
        recording = Trial(path / f"{name}.aedat", size, [gesture[1:] for gesture in gestures])
        for index, gesture in enumerate(gestures):
            if repeats or all(earlier.label != gesture.label for earlier in gestures[:index]):
                cuts.append((recording, gesture[1:]))
                labels.append(gesture.label)
    return Dataset(
        len(cuts),
        each(_cut, cuts),
        np.array(labels, np.int64),
        names,
        title="DvsGesture",
        split=split,
        sensor_size=size,
        notes=tuple(notes),
    )


def _by_lists(lists: dict[str, Path], present: set[str]) -> dict[str | None, list[str]]:
    splits: dict[str | None, list[str]] = {
        split: [name.removesuffix(".aedat") for name in read_names(file)]
        for split, file in lists.items()
        if file.exists()
    }
    for name, count in Counter(name for names in splits.values() for name in names).items():
        if count > 1 or Path(name).name != name:
            fault = "is there more than once" if count > 1 else "is not a file's name"
            raise DataError(f"in the trial lists of {lists['train'].parent}, {name!r} {fault}")
    # Trials that the only list leaves out show that the other list is lost, not a split absent.
    return {split: [] for split in lists if present.difference(*splits.values())} | splits


def _by_subject(trials: set[str]) -> dict[str | None, list[str]]:
    names = sorted(trials, key=number_order)
    splits: dict[str | None, list[str]] = {}
    for name in names:
        if not (subject := re.match(r"user(\d+)_", name)):
            return {None: names}
        split = "train" if int(subject[1]) <= _LAST_TRAINING_SUBJECT else "test"
        splits.setdefault(split, []).append(name)
    return splits


def _class_names(mapping: Path) -> tuple[str, ...]:
    if not mapping.exists():
        return CLASSES
    rows = read_table(mapping, ("action", "label"))
    rows.sort(key=lambda row: row.whole("label"))
    for number, row in enumerate(rows, 1):
        if row.whole("label") != number:
            raise row.error(f"labels must count from 1, each once, so {number} was expected")
    names = tuple(row.cells["action"] for row in rows)
    if not all(names) or len(set(names)) < len(names):
        raise DataError(f"cannot read {mapping}: each action needs a name of its own")
    return names


def _label_notes(rows: dict[str, list[Gesture]], names: Sequence[str], repeats: bool) -> list[str]:
    counts = {trial: Counter(gesture.label for gesture in rows[trial]) for trial in rows}
    notes = []
    for label, name in enumerate(names):
        if extra := sum(max(0, count[label] - 1) for count in counts.values()):
            rule = "each row is a sample" if repeats else "only a trial's first is a sample"
            notes.append(f"{name} is repeated within trials ({extra} more in all); {rule}")
    lacking = [
        f"{name} in {trial}"
        for trial, count in counts.items()
        for label, name in enumerate(names)
        if not count[label]
    ]
    return notes + [f"no row, so no sample, for {_few(lacking)}"] * bool(lacking)


def _few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _cut(cut: tuple[Trial, tuple[int, int]]) -> Recording:
    trial, span = cut
    return trial.read(span)


def _read_precut(path: Path, request: Request) -> Dataset | None:
    splits = {
        split_named(match[1]): folder
        for folder in (path, *subfolders(path))
        if (match := re.fullmatch(r"ibmGesture(Train|Test)", folder.resolve().name))
    }
    if not splits:
        return None
    split = request.choose(path, splits)
    trials = subfolders(splits[split])
    files = [f for trial in trials for f in visible(trial) if f.suffix == ".npy"]
    for file in files:
        if file.stem not in map(str, range(len(CLASSES))):
            raise DataError(f"{file} is not named for a class from 0 to {len(CLASSES) - 1}")
    notes = ["tonic's pre-cut copy, with one gesture of each class from a trial"]
    # A class that every trial lacks was left out on purpose, and one that some lack was lost.
    names = [f"{label}.npy" for label in range(len(CLASSES))]
    present = {file.name for file in files} or set(names)
    for file in (trial / name for trial in trials for name in names if name in present):
        if not file.is_file() and file.parts[-2:] != _NEVER_RECORDED:
            raise DataError(f"{file} is missing")
    if absent := [name for name in names if name not in present]:
        notes.append(f"no trial has {_few(absent)}")
    found = Samples(files, np.array([int(file.stem) for file in files], np.int64), CLASSES, split)
    dataset = from_files(found, _read_precut_file, SIZE, "DvsGesture")
    return share_of(replace(dataset, notes=tuple(notes)), _PUBLISHED_PRECUT)


def _read_precut_file(path: Path) -> Recording:
    with reading(path):
        rows = np.lib.format.open_memmap(path, "r")  # which holds the header to the file's length
        if rows.ndim != 2 or rows.shape[1] != 4 or rows.dtype.kind not in "iuf":
            raise DataError(f"it must hold rows of x, y, p and t, got shape {rows.shape}")
        x, y, p, t_ms = rows.T
        return Recording.of(make_events(x, y, np.rint(t_ms.astype(float) * 1000), p), SIZE, 0)
