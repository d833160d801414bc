"""Folders of image files: one folder for each class, perhaps under a folder for each split."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from snnkit.datasets.dataset import Dataset, each
from snnkit.datasets.folders import find_samples
from snnkit.datasets.layout import Request
from snnkit.datasets.rows import reading
from snnkit.errors import DataError

_FORMATS = {
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "PPM": (".pbm", ".pgm", ".pnm", ".ppm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_SUFFIXES = frozenset(suffix for suffixes in _FORMATS.values() for suffix in suffixes)


def read_image_folders(path: Path, request: Request) -> Dataset | None:
    """Find the images. With no model to fit them to, all are fitted to the first."""
    files, labels, class_names, split = find_samples(path, request, is_image)
    if not files:
        return None
    shape = request.shape or read_image(files[0]).shape
    read = each(partial(read_image, shape=shape), files, np.stack)
    return Dataset(len(files), read, labels, class_names, title="images", split=split)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_image(path: Path, shape: tuple[int, ...] | None = None) -> NDArray[np.float32]:
    """Read an image as `[channels, height, width]` from 0 to 1, or in the `shape` of a model.

    Grey is repeated for three channels, and colour becomes its luma for one. As in torchvision,
    alpha is dropped unless there are four. An image of another size is refused.
    """
    with _opened(path) as image:
        channels, arrange = _fit(image, shape)
        return arrange(_pixels(image, channels))


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Where an image is not black, `[height, width]`. A value of 1 in any colour counts."""
    with _opened(path) as image:
        if Image.getmodebase(image.mode) == "L" and image.mode not in ("LA", "P"):
            return np.asarray(image) > 0
        colours = np.asarray(image.convert("RGBA"))
        return np.asarray((colours[..., 0] | colours[..., 1] | colours[..., 2]) > 0)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reading(path):
        try:
            with Image.open(path, formats=list(_FORMATS)) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise DataError(str(error)) from error


Arrange = Callable[[NDArray[np.float32]], NDArray[np.float32]]


def _fit(image: Image.Image, shape: tuple[int, ...] | None) -> tuple[int, Arrange]:
    """Choose the channels, and how to lay out `[height, width, channels]` as `shape`."""
    ImageOps.exif_transpose(image, in_place=True)
    width, height = image.size
    if shape is None:
        shape = (1 if Image.getmodebase(image.mode) == "L" else 3, height, width)
    axes = [n for n in shape if n != 1]
    for channels in (1, 3, 4):
        first, last = (
            [n for n in layout if n != 1]
            for layout in ((channels, height, width), (height, width, channels))
        )
        if axes in (first, [math.prod(first)]):
            return channels, lambda pixels: np.moveaxis(pixels, 2, 0).reshape(shape)
        if axes == last:
            return channels, lambda pixels: pixels.reshape(shape)
    raise DataError(f"it is {width} wide and {height} high, which does not fit shape {shape}")


def _pixels(image: Image.Image, channels: int) -> NDArray[np.float32]:
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip at 255
        grey = np.asarray(image, np.float32) / np.float32(1 if image.mode == "F" else 65535)
        if not 0 <= grey.min() <= grey.max() <= 1:
            raise DataError("its pixels are neither 16-bit nor real values from 0 to 1")
        return np.stack([grey, grey, grey, np.ones_like(grey)][:channels], axis=2)
    if image.mode == "P":  # Pillow warns if a transparent palette goes straight to RGB
        image = image.convert("RGBA")
    converted = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    return np.atleast_3d(np.asarray(converted, np.float32) / np.float32(255))
