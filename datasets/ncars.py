"""N-CARS: `n-cars_{train,test}/{background,cars}/obj_NNNNNN_td.dat`, 100 ms crops of a street."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np

from snnkit.datasets.dataset import Dataset
from snnkit.datasets.folders import Samples
from snnkit.datasets.layout import Request, split_folders, split_within, subfolders, visible
from snnkit.datasets.recordings import from_files, read_clip, share_of
from snnkit.errors import DataError

SIZE = (120, 100)
"""The files state no size, and each is a crop of its own size that this holds."""
DURATION_US = 100_000
CLASSES = ("background", "cars")
_PUBLISHED = {"train": 15_422, "test": 8_607}


def read_ncars(path: Path, request: Request) -> Dataset | None:
    """Read the folder that holds the splits, or one split's own."""
    splits = split_folders(path) or {split_within(path.resolve().name): path}
    if not any(map(_is_split, splits.values())):
        return None
    split = request.choose(path, splits)
    files = [_files(_nested(splits[split]) / name) for name in CLASSES]
    labels = np.repeat(np.arange(len(CLASSES)), list(map(len, files)))
    found = Samples([file for of_class in files for file in of_class], labels, CLASSES, split)
    dataset = from_files(found, partial(read_clip, SIZE, DURATION_US), SIZE, "N-CARS")
    return share_of(dataset, _PUBLISHED)


def _nested(folder: Path) -> Path:
    """Some copies have one more level, as in `n-cars_train/train/cars`."""
    inner = subfolders(folder)
    return inner[0] if len(inner) == 1 and split_within(inner[0].name) else folder


def _is_split(folder: Path) -> bool:
    classes = subfolders(_nested(folder))
    if not classes or not {entry.name for entry in classes} <= set(CLASSES):
        return False
    first = next((file.name for entry in classes for file in entry.glob("[!.]*.dat")), None)
    named = re.match(r"n[-_]?cars", folder.resolve().name, re.IGNORECASE)
    return bool(first and (named or re.fullmatch(r"obj_\d+_td\.dat", first)))


def _files(folder: Path) -> list[Path]:
    files = [file for file in visible(folder) if file.name.lower().endswith(".dat")]
    if not files:
        raise DataError(f"{folder} has no .dat files")
    return files
