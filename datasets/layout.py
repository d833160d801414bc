"""What the readers of data set layouts share: the request, and finding a split."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from snnkit.errors import DataError

T = TypeVar("T")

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
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in litter)


@dataclass(frozen=True)
class Request:
    """What a caller wants of a data set. `shape` is that of the model's input, if known."""

    split: str | None = None
    default_split: str = "test"
    shape: tuple[int, ...] | None = None

    def pick(self, path: Path, splits: Mapping[str | None, T]) -> T:
        """Take the split asked for, else the default or the only one. Unsplit data has key None."""
        wanted = self.split or self.default_split
        for name in (split_named(wanted), wanted):
            if name and name in splits:
                return splits[name]
        if self.split is None and len(splits) == 1:
            return next(iter(splits.values()))
        if self.split is None and wanted == "test" and "val" in splits:
            return splits["val"]
        found = ", ".join(sorted(filter(None, splits)))
        raise DataError(
            f"{path} has no split {wanted!r}; "
            + (f"it has {found}" if found else "it is not split")
        )
