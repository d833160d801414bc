"""Finding sample files in a folder for each class, whatever they hold."""

from __future__ import annotations

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.layout import Request, split_named, visible
from snnkit.errors import DataError


class Samples(NamedTuple):
    files: list[Path]
    labels: NDArray[np.int64] | None = None
    class_names: tuple[str, ...] = ()


def find_samples(path: Path, request: Request, suffixes: Container[str]) -> Samples:
    """List the files with these suffixes. Files that lie in no class folder have no labels."""
    if not _files(path, suffixes, most=1):
        return Samples([])
    splits = {split_named(folder.name): folder for folder in _folders(path)}
    # `train` may be a class. As a split it has only splits beside it, or no own files.
    if None in splits:
        splits = {name: p for name, p in splits.items() if name and not _loose(p, suffixes)}
    root = request.pick(path, splits or {None: path})
    classes = {folder.name: _files(folder, suffixes) for folder in _folders(root)}
    loose = _loose(root, suffixes)
    if not any(classes.values()):
        return Samples(loose)
    if loose:
        raise DataError(f"{loose[0]} lies beside the class folders, so its class is not known")
    names = sorted(classes, key=int if all(map(str.isdecimal, classes)) else str)
    labels = np.repeat(np.arange(len(names)), [len(classes[name]) for name in names])
    return Samples([file for name in names for file in classes[name]], labels, tuple(names))


def _folders(path: Path) -> list[Path]:
    return [entry for entry in visible(path) if entry.is_dir()] if path.is_dir() else []


def _loose(path: Path, suffixes: Container[str]) -> list[Path]:
    return [p for p in (visible(path) if path.is_dir() else [path]) if p.suffix.lower() in suffixes]


def _files(path: Path, suffixes: Container[str], most: int | None = None) -> list[Path]:
    """The files at or under `path`, at any depth. A folder that is linked twice counts once."""
    found: list[Path] = []
    pending, seen = [path], set()
    while pending and len(found) != most:
        entry = pending.pop()
        if not entry.is_dir():
            if entry.suffix.lower() in suffixes:
                found.append(entry)
        elif (real := entry.resolve()) not in seen:
            seen.add(real)
            pending.extend(reversed(visible(entry)))
    return found
