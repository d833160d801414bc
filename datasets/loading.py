"""`load_data`: from whatever a user has to a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any

from snnkit.datasets.archives import is_archive, still_packed
from snnkit.datasets.arrays import from_memory
from snnkit.datasets.dataset import Dataset
from snnkit.datasets.det import read_det
from snnkit.datasets.formats.reading import check_tables
from snnkit.datasets.gesture import read_gestures
from snnkit.datasets.idx import read_idx
from snnkit.datasets.images import read_image_folders
from snnkit.datasets.layout import SIMULATED, Request, split_within, subfolders, visible
from snnkit.datasets.ncars import read_ncars
from snnkit.datasets.nmnist import read_nmnist
from snnkit.datasets.npz import read_npy, read_npz
from snnkit.datasets.recordings import read_recordings
from snnkit.datasets.streams import from_events
from snnkit.datasets.transformed import Transformed
from snnkit.errors import DataError, OptionError
from snnkit.events import Size, check_size
from snnkit.files import PathLike

Reader = Callable[[Path, Request], Dataset | None]
"""Gives None for a path that is not laid out its way."""

PUBLISHED: dict[str, Reader] = {
    "DvsGesture": read_gestures,
    "N-CARS": read_ncars,
    "N-MNIST": read_nmnist,
    "DET": read_det,
}
"""Layouts so distinct that they are also looked for inside the folders that a download adds."""
LAYOUTS: dict[str, Reader] = {
    "an .npz file": read_npz,
    "an .npy file": read_npy,
    **PUBLISHED,
    "a folder of IDX files": read_idx,
    "a folder of recordings": read_recordings,
    "a folder of images": read_image_folders,
}
"""The readers, tried in order."""
_MOST_WRAPPERS = 2


def load_data(
    data: Any,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    shape: tuple[int, ...] | None = None,
    default_split: str = "test",
    size: Size | None = None,
    default_size: Size | None = None,
    time_unit: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Dataset:
    """Open a path, an array, `(x, y)`, events, or a torch or tonic data set or loader.

    With no `split`, data that has several gives `default_split`. `limit` draws a stratified
    sample. Image files are fitted to `shape`, that of the model's input, which also tells a list
    of batches from one of samples. Before comparing labels with a model's decisions, renumber them
    with `Dataset.for_classes`. The last four options are as in `read_recording`, for events that
    are not of a published data set.
    """
    size, default_size = (sides and check_size(sides) for sides in (size, default_size))
    request = Request(split, default_split, shape, size, default_size, time_unit, columns)
    if isinstance(data, str | os.PathLike):
        dataset = open_path(data, request, LAYOUTS)
    elif split is not None:
        raise OptionError("split needs data that is given as a path")
    else:
        dataset = _from_object(data, request)
    if not len(dataset):
        raise DataError(f"{dataset.name} has no samples")
    return dataset.limit(limit, seed)


def open_path(path: PathLike, request: Request, layouts: Mapping[str, Reader]) -> Dataset:
    """Open `path` as the first of `layouts` that it fits."""
    try:
        root = Path(path)
        if not (S_ISREG(mode := root.stat().st_mode) or S_ISDIR(mode)):  # a pipe would hang
            raise DataError(f"cannot read {path}: it is neither a regular file nor a folder")
        for name, reader in layouts.items():
            for folder in _unwrapped(root) if name in PUBLISHED else [root]:
                if (dataset := reader(folder, request)) is not None:
                    if name in PUBLISHED and request.size not in (None, dataset.sensor_size):
                        raise OptionError(f"size cannot be changed for {path}, which is {name}")
                    if reader is not read_recordings:
                        check_tables((), request.time_unit, request.columns, path)
                    return _marked(replace(dataset, name=str(path)), folder)
        for folder in _unwrapped(root):
            for archive in filter(is_archive, visible(folder) if folder.is_dir() else [folder]):
                raise still_packed(archive)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from error
    *others, last = layouts
    raise DataError(f"{path} is not {', '.join(others)}{' or ' if others else ''}{last}")


def _marked(dataset: Dataset, folder: Path) -> Dataset:
    """Say so if `folder`, or the one whose split it is, was written by the simulator."""
    if not any((place / SIMULATED).is_file() for place in (folder, folder.resolve().parent)):
        return dataset
    note = f"simulated scenes, laid out as {dataset.title} is"
    return replace(dataset, title=f"simulated {dataset.title}", notes=(note,))


def _unwrapped(path: Path) -> Iterator[Path]:
    """`path`, and then the only folder in it, which is where unpacking puts a data set."""
    yield path
    for _ in range(_MOST_WRAPPERS):
        if len(inner := subfolders(path)) != 1 or split_within(inner[0].name):
            return
        yield (path := inner[0])


def _from_object(data: Any, request: Request) -> Dataset:
    if isinstance(data, Transformed) and not (
        data.transform or data.target_transform or data.transforms
    ):
        data = data.plain
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Iterator):  # to look at its first item and not lose it
        items = list(data)
        return from_events(items, request) or from_memory(iter(items), request.shape)
    dataset = from_events(data, request)
    return from_memory(data, request.shape) if dataset is None else dataset
