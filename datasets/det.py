"""DET: `<split>/images` and `<split>/labels`, frames of a road and masks of its lanes."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import Dataset, Masks, each
from snnkit.datasets.images import is_image, read_image, read_mask
from snnkit.datasets.layout import (
    Request,
    number_order,
    split_folders,
    split_within,
    subfolders,
    visible,
)
from snnkit.datasets.recordings import share_of
from snnkit.errors import DataError

SIZE = (1280, 800)
_PUBLISHED = {"train": 2_716, "val": 873, "test": 1_835}


def read_det(path: Path, request: Request) -> Dataset | None:
    """Give grey images `[1, height, width]` from 0 to 1, and masks `[height, width]` of lanes."""
    notes = []
    # The download has raw and filtered images, each with two kinds of label that give one mask.
    if versions := [folder for folder in subfolders(path) if "images_and" in folder.name.lower()]:
        path = min(versions, key=lambda folder: "raw" not in folder.name.lower())
        notes.append(f"read from {path.name}")
    splits = split_folders(path) or {split_within(path.resolve().name): path}
    if not any(_is_split(folder) for folder in splits.values()):
        if all(map(_lacks_labels, splits.values())):
            folder = request.pick(path, splits)
            raise DataError(
                f"{folder / 'labels'} is missing or empty; "
                f"for images with no labels, give {folder / 'images'}"
            )
        return None
    split = request.choose(path, splits)
    images, masks = _pairs(splits[split] / "images", splits[split] / "labels")
    _, height, width = read_image(images[0]).shape
    if (width, height) != SIZE:
        notes.append(f"images are {width} x {height}, where DET's are {SIZE[0]} x {SIZE[1]}")
    dataset = Dataset(
        len(images),
        each(partial(read_image, shape=(1, height, width)), images, np.stack),
        Masks(masks, (height, width), partial(_read_lanes, (height, width))),
        title="DET",
        split=split,
        notes=(*notes, "any label above 0 is lane"),
    )
    return share_of(dataset, _PUBLISHED)


def _is_split(folder: Path) -> bool:
    labels = folder / "labels"
    return (folder / "images").is_dir() and labels.is_dir() and any(map(is_image, visible(labels)))


def _lacks_labels(folder: Path) -> bool:
    """Whether all it holds is `images`, which is no name of a class."""
    filled = [inner.name for inner in subfolders(folder) if visible(inner)]
    return filled == ["images"] and any(map(is_image, visible(folder / "images")))


def _pairs(images: Path, labels: Path) -> tuple[list[Path], list[Path]]:
    pictures, masks = _by_stem(images), _by_stem(labels)
    for own, others, folder in ((pictures, masks, labels), (masks, pictures, images)):
        if alone := sorted(own.keys() - others.keys()):
            raise DataError(f"{folder / own[alone[0]].name} is missing, to go with {own[alone[0]]}")
    if not pictures:
        raise DataError(f"{images} has no images")
    stems = sorted(pictures, key=number_order)
    return [pictures[stem] for stem in stems], [masks[stem] for stem in stems]


def _by_stem(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in filter(is_image, visible(folder)):
        if (first := files.setdefault(file.stem, file)) != file:
            raise DataError(f"{first} and {file.name} have one name, so they cannot be paired")
    return files


def _read_lanes(shape: tuple[int, int], path: Path) -> NDArray[np.bool_]:
    mask = read_mask(path)
    if mask.shape != shape:
        sizes = [f"{width} x {height}" for height, width in (mask.shape, shape)]
        raise DataError(f"cannot read {path}: it is {sizes[0]}, and the images are {sizes[1]}")
    return mask
