"""What the readers of data set layouts share: the request, and finding a split."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from snnkit.datasets.archives import is_archive, still_packed
from snnkit.errors import MissingSplitError
from snnkit.events import Size

T = TypeVar("T")

SIMULATED = "simulated.json"
"""The file that marks a folder as written by the simulator."""

_SPELLINGS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "t10k"),
    "val": ("val", "valid", "validation"),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}


def split_named(name: str) -> str | None:
    """The split that a name such as `Training` stands for."""
    return _SPLITS.get(name.lower())


def split_within(name: str) -> str | None:
    """The split that a word of a name such as `t10k-images` stands for."""
    return next(filter(None, map(split_named, re.split(r"[-_. ]", name))), None)


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, less those that are hidden or an operating system's own."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    names = sorted(os.listdir(folder))  # noqa: PTH208, as paths are slow to sort
    return [folder / name for name in names if name[0] != "." and name.lower() not in litter]


def subfolders(path: Path) -> list[Path]:
    """The visible folders in `path`, which may be a file."""
    return [entry for entry in visible(path) if entry.is_dir()] if path.is_dir() else []


def split_folders(path: Path) -> dict[str | None, Path]:
    """The folders in `path` that have a split in their names, as `n-cars_train` has."""
    folders = sorted(subfolders(path), key=lambda folder: bool(split_named(folder.name)))
    return {split: folder for folder in folders if (split := split_within(folder.name))}


def number_order(name: str) -> list[str | int]:
    """A key that sorts `2.bs2` before `10.bs2`."""
    parts: list[str | int] = list(re.split(r"(\d+)", name))
    parts[1::2] = map(int, parts[1::2])
    return parts


@dataclass(frozen=True)
class Request:
    """What a caller wants of a data set. The fields are options of `load_data`."""

    split: str | None = None
    default_split: str = "test"
    shape: tuple[int, ...] | None = None
    size: Size | None = None
    default_size: Size | None = None
    time_unit: str | None = None
    columns: str | Sequence[str] | None = None

    def pick(self, path: Path, splits: Mapping[str | None, T]) -> T:
        """What `splits` holds for the split that `choose` names."""
        return splits[self.choose(path, splits)]

    def choose(self, path: Path, splits: Collection[str | None]) -> str | None:
        """Name the split asked for, else the default or the only one. Unsplit data has None."""
        wanted = self.split or self.default_split
        for name in (split_named(wanted), wanted):
            if name and name in splits:
                return name
        # Another split must not stand in for one that has only not been unpacked.
        for entry in visible(path) if path.is_dir() and None not in splits else ():
            if split_within(entry.name) == (split_named(wanted) or wanted) and is_archive(entry):
                raise still_packed(entry)
        if self.split is None and len(splits) == 1:
            return next(iter(splits))
        if self.split is None and wanted == "test" and "val" in splits:
            return "val"
        found = ", ".join(sorted(filter(None, splits)))
        raise MissingSplitError(
            f"{path} has no split {wanted!r}; "
            + (f"it has {found}" if found else "it is not split")
        )
