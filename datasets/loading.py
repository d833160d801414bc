"""`load_data`: from whatever a user has to a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from snnkit.datasets.arrays import from_memory
from snnkit.datasets.dataset import Dataset
from snnkit.datasets.idx import read_idx
from snnkit.datasets.images import read_image_folders
from snnkit.datasets.layout import Request
from snnkit.datasets.npz import read_npy, read_npz
from snnkit.errors import DataError, OptionError

LAYOUTS: dict[str, Callable[[Path, Request], Dataset | None]] = {
    "an .npz file": read_npz,
    "an .npy file": read_npy,
    "a folder of IDX files": read_idx,
    "a folder of images": read_image_folders,
}
"""The readers, tried in order. Each gives None for a path that is not laid out its way."""


def load_data(
    data: Any,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    shape: tuple[int, ...] | None = None,
    default_split: str = "test",
) -> Dataset:
    """Open a path, an array, `(x, y)`, or a torch data set or loader.

    With no `split`, data that has several gives `default_split`. `limit` draws a stratified
    sample. Image files are fitted to `shape`, that of the model's input, which also tells a list
    of batches from one of samples. Before comparing labels with a model's decisions, renumber them
    with `Dataset.for_classes`.
    """
    if isinstance(data, str | os.PathLike):
        dataset = _from_path(Path(data), Request(split, default_split, shape))
        dataset = replace(dataset, name=str(data))
    elif split is not None:
        raise OptionError("split needs data that is given as a path")
    else:
        dataset = data if isinstance(data, Dataset) else from_memory(data, shape)
    if not len(dataset):
        raise DataError(f"{dataset.name} has no samples")
    return dataset.limit(limit, seed)


def _from_path(path: Path, request: Request) -> Dataset:
    try:
        path.stat()
        for reader in LAYOUTS.values():
            if (dataset := reader(path, request)) is not None:
                return dataset
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from error
    *others, last = LAYOUTS
    raise DataError(f"{path} is not {', '.join(others)} or {last}")
