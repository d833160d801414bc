"""Folders of IDX files, as MNIST and Fashion-MNIST come, gzipped or not."""

from __future__ import annotations

import gzip
import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.arrays import as_labels
from snnkit.datasets.dataset import Dataset, Indices
from snnkit.datasets.layout import Request, split_within, visible
from snnkit.datasets.rows import Opened, Rows
from snnkit.errors import DataError

_NAME = re.compile(r"(.*?)[-_.]?(images|labels)[-_.]idx\d?([-_.]\w+)?(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BEST_DEFLATE_RATIO = 1032


def read_idx(path: Path, request: Request) -> Dataset | None:
    """Read images, scaled to 0 to 1 if they are bytes, and any labels that lie beside them."""
    files = _idx_files(path if path.is_dir() else path.parent)
    if not path.is_dir():
        files = {key: pair for key, pair in files.items() if pair.get("images") == path}
    if not files:
        return None
    prefixes: dict[str | None, list[str]] = {}
    for prefix in files:
        prefixes.setdefault(split_within(prefix), []).append(prefix)
    prefix, *others = prefixes[split := request.choose(path, prefixes)]
    if others:
        raise DataError(f"{path} holds both {prefix} and {others[0]}; name one file of images")
    pair = files[prefix]
    if "images" not in pair:
        raise DataError(f"{pair['labels']} has no file of images beside it")
    images = Rows(pair["images"], partial(_open, pair["images"]))

    def read(indices: Indices) -> NDArray[Any]:
        batch = images(indices)
        return batch / np.float32(255) if batch.dtype == np.uint8 else batch

    if "labels" not in pair:
        return Dataset(len(images), read, split=split)
    labels = Rows(pair["labels"], partial(_open, pair["labels"]))
    if len(labels) != len(images):
        raise DataError(f"{pair['labels']} has {len(labels)} labels for {len(images)} images")
    return Dataset(len(images), read, as_labels(labels.whole()), split=split)


def _idx_files(folder: Path) -> dict[str, dict[str, Path]]:
    """The files of images and labels by their prefix. Of two copies the unpacked sorts first."""
    files: dict[str, dict[str, Path]] = {}
    for path in visible(folder):
        if (match := _NAME.fullmatch(path.name)) and not path.is_dir():
            files.setdefault(match[1].lower(), {}).setdefault(match[2].lower(), path)
    if not files and (folder / "raw").is_dir():  # as torchvision keeps them
        return _idx_files(folder / "raw")
    return files


def _open(path: Path, files: ExitStack) -> Opened:
    file = files.enter_context(path.open("rb"))
    stream, most_bytes = cast(IO[bytes], file), path.stat().st_size
    if file.peek(2)[:2] == b"\x1f\x8b":  # browsers unpack a download and keep its name
        stream = cast(IO[bytes], files.enter_context(gzip.GzipFile(fileobj=file)))
        most_bytes *= _BEST_DEFLATE_RATIO
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise DataError("it is not an IDX file")
    shape = np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3])
    return Opened(stream, tuple(shape.tolist()), np.dtype(_TYPES[magic[2]]), most_bytes)
