"""Finding sample files in a folder for each class, whatever they hold."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.layout import Request, split_named, subfolders, visible
from snnkit.errors import DataError


class Samples(NamedTuple):
    files: list[Path]
    labels: NDArray[np.int64] | None = None
    class_names: tuple[str, ...] = ()
    split: str | None = None


def find_samples(path: Path, request: Request, wanted: Callable[[Path], bool]) -> Samples:
    """List the files that are `wanted`. Files that lie in no class folder have no labels."""
    if not files_under(path, wanted, most=1):
        return Samples([])
    splits = {split_named(folder.name): folder for folder in subfolders(path)}
    # `train` may be a class. As a split it has only splits beside it, or no own files.
    if None in splits:
        splits = {name: p for name, p in splits.items() if name and not _loose(p, wanted)}
    splits = splits or {split_named(path.resolve().name): path}
    root = splits[split := request.choose(path, splits)]
    classes = {folder.name: files_under(folder, wanted) for folder in subfolders(root)}
    loose = _loose(root, wanted)
    if not any(classes.values()):
        return Samples(loose, split=split)
    if loose:
        raise DataError(f"{loose[0]} lies beside the class folders, so its class is not known")
    names = sorted(classes, key=int if all(map(str.isdecimal, classes)) else str)
    labels = np.repeat(np.arange(len(names)), [len(classes[name]) for name in names])
    files = [file for name in names for file in classes[name]]
    return Samples(files, labels, tuple(names), split)


def _loose(path: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    return [p for p in (visible(path) if path.is_dir() else [path]) if wanted(p)]


def files_under(path: Path, wanted: Callable[[Path], bool], most: int | None = None) -> list[Path]:
    """The files at or under `path`, at any depth. A folder that is linked twice counts once."""
    found: list[Path] = []
    pending, seen = [path], set()
    while pending and len(found) != most:
        entry = pending.pop()
        if not entry.is_dir():
            if wanted(entry):
                found.append(entry)
        elif (real := entry.resolve()) not in seen:
            seen.add(real)
            pending.extend(reversed(visible(entry)))
    return found
