"""N-MNIST: `{Train,Test}/<digit>/NNNNN.bin`, and SLAYER's `NMNISTsmall/N.bs2` with its lists."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np

from snnkit.datasets.dataset import Dataset
from snnkit.datasets.folders import Samples
from snnkit.datasets.layout import (
    Request,
    split_folders,
    split_named,
    split_within,
    subfolders,
    visible,
)
from snnkit.datasets.lists import read_table
from snnkit.datasets.recordings import from_files, read_clip, share_of
from snnkit.errors import DataError

SIZE = (34, 34)
DURATION_US = 300_000
"""Three saccades. Most recordings run a little longer."""
CLASSES = tuple("0123456789")
_PUBLISHED = {"train": 60_000, "test": 10_000}


def read_nmnist(path: Path, request: Request) -> Dataset | None:
    """Read either layout. The official one may be given by one split's own folder."""
    found = _official(path, request) or _small(path, request)
    if found is None:
        return None
    dataset = from_files(found, partial(read_clip, SIZE, DURATION_US), SIZE, "N-MNIST")
    return share_of(dataset, _PUBLISHED)


def _official(path: Path, request: Request) -> Samples | None:
    splits = split_folders(path) or {split_within(path.resolve().name): path}
    if None in splits or not any(map(_is_split, splits.values())):
        return None
    split = request.choose(path, splits)
    if not _is_split(splits[split]):
        raise DataError(f"{splits[split]} must hold a folder of .bin files for each digit")
    files = [f for digit in subfolders(splits[split]) for f in visible(digit) if f.suffix == ".bin"]
    return Samples(files, np.array([int(file.parent.name) for file in files]), CLASSES, split)


def _is_split(folder: Path) -> bool:
    digits = subfolders(folder)
    return all(digit.name in CLASSES for digit in digits) and any(
        any(digit.glob("[0-9]" * 5 + ".bin")) for digit in digits
    )


def _small(path: Path, request: Request) -> Samples | None:
    if not any(path.glob("*.bs2")):
        return None
    lists = {
        split_named(match[1]): file
        for file in visible(path)
        if (match := re.fullmatch(r"(train|test)\d+k?\.txt", file.name.lower()))
    }
    if not lists:
        if path.resolve().name == "NMNISTsmall":
            raise DataError(f"{path} lacks its list of labels, train1K.txt or test100.txt")
        return None
    split = request.choose(path, lists)
    labels: dict[Path, int] = {}
    for row in read_table(lists[split], ("sample", "class")):
        file = path / f"{row.whole('sample')}.bs2"
        if not file.is_file():
            raise row.error(f"{file} is missing")
        if file in labels:
            raise row.error(f"{file.name} is listed twice")
        if (digit := row.whole("class")) >= len(CLASSES):
            raise row.error(f"class must be a digit, got {digit}")
        labels[file] = digit
    return Samples(list(labels), np.array(list(labels.values())), CLASSES, split)
