"""NumPy's `.npz` with `x` and, if labelled, `y`, and its `.npy`. Nothing in them is unpickled."""

from __future__ import annotations

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from numpy.lib import format as npy

from snnkit.datasets.arrays import as_targets
from snnkit.datasets.dataset import Dataset
from snnkit.datasets.formats.npy import past_header
from snnkit.datasets.layout import Request, split_named
from snnkit.datasets.rows import Opened, Rows, reading
from snnkit.errors import DataError

_SAMPLES = r"x(?:_(\w+))?"


def read_npy(path: Path, request: Request) -> Dataset | None:
    """Read one array of unlabelled samples."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return None
    if request.time_unit or request.columns or holds_events(path):
        return None

    def opener(files: ExitStack) -> Opened:
        return past_header(files.enter_context(path.open("rb")), path.stat().st_size)

    samples = Rows(path, request.pick(path, {None: opener}))
    return Dataset(len(samples), samples)


def holds_events(path: Path) -> bool:
    """Whether an `.npy` has named fields, as events have and samples do not."""
    with reading(path), path.open("rb") as file:
        return bool(past_header(file, 0).dtype.names)


def read_npz(path: Path, request: Request) -> Dataset | None:
    """Read `x` and `y`, or a split of them, named as Keras does: `x_train`, `y_test`."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    with reading(path), ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
    if len(members) == 1 and not re.fullmatch(_SAMPLES, only := next(iter(members))):
        members = {"x": members[only]}
    found = [match for key in members if (match := re.fullmatch(_SAMPLES, key))]
    if not found:
        raise DataError(f"{path} has no array named x; it has {', '.join(members) or 'none'}")
    splits = {m[1] and (split_named(m[1]) or m[1]): m[0] for m in found}
    x = splits[split := request.choose(path, splits)]
    samples = Rows(path, partial(_open, path, members[x]))
    if (y := "y" + x[1:]) in members:
        labels = as_targets(Rows(path, partial(_open, path, members[y])).whole(), len(samples))
        names = texts(path, "class_names")
        if names and labels.ndim == 1 and labels.max(initial=0) >= len(names):
            raise DataError(f"{path} has label {labels.max()}, but {len(names)} class_names")
        return Dataset(len(samples), samples, labels, names, split=split)
    # Labels under another name would else be dropped without a word.
    if others := [key for key in members if key in ("label", "labels", "target", "targets")]:
        raise DataError(f"{path} must have its labels under the name y, not {others[0]}")
    return Dataset(len(samples), samples, split=split)


def texts(path: Path, name: str) -> tuple[str, ...]:
    """The strings in an `.npz`'s array `name`, if it has one."""
    with reading(path), ZipFile(path) as archive:
        if f"{name}.npy" not in archive.namelist():
            return ()
        with archive.open(f"{name}.npy") as stream:
            if past_header(stream, 0).dtype.kind != "U":
                return ()
            stream.seek(0)
            return tuple(npy.read_array(stream).ravel().tolist())


def _open(path: Path, name: str, files: ExitStack) -> Opened:
    archive = files.enter_context(ZipFile(path))
    return past_header(files.enter_context(archive.open(name)), archive.getinfo(name).file_size)
