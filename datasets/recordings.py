"""Data sets with one recording in each file: a folder for each class, or a single file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from snnkit.datasets.dataset import Dataset, each
from snnkit.datasets.folders import Samples, files_under, find_samples
from snnkit.datasets.formats import SUFFIXES, read_recording, stated_size
from snnkit.datasets.formats.reading import check_tables
from snnkit.datasets.images import is_image
from snnkit.datasets.layout import Request, number_order
from snnkit.datasets.npz import holds_events
from snnkit.errors import DataError
from snnkit.events import Recording, Size

_AMBIGUOUS = (".txt", ".csv", ".tsv", ".npy", ".h5", ".hdf5", ".bin")
"""Suffixes of files that also lie among images, holding anything but events."""
_SURVEYED_FILES = 64


def read_recordings(path: Path, request: Request) -> Dataset | None:
    """Find the recordings, and the one sensor that they are of."""
    if not _holds_recordings(path):
        return None
    found = find_samples(path, request, is_sample)
    if not found.files:
        return None
    if request.time_unit or request.columns:  # splits may differ in format
        check_tables(files_under(path, is_sample), request.time_unit, request.columns, path)
    size, notes = (request.size, ()) if request.size else _sensor(path, request)
    read = partial(
        read_recording,
        size=None if not request.size and size == request.default_size else size,
        default_size=request.default_size,
        time_unit=request.time_unit,
        columns=request.columns,
    )
    return replace(from_files(found, read, size, "recordings"), notes=notes)


def is_recording(path: Path) -> bool:
    """Whether `path` is one file of events, and not a folder or an array of samples."""
    suffix = path.suffix.lower()
    return suffix in SUFFIXES and path.is_file() and (suffix != ".npy" or holds_events(path))


def from_files(
    found: Samples, read: Callable[[Path], Recording], size: Size, title: str
) -> Dataset:
    """Make a data set of files, in order of class and then of the numbers in their names."""
    files, labels = found.files, found.labels
    classes = [0] * len(files) if labels is None else labels.tolist()
    order = sorted(range(len(files)), key=lambda i: (classes[i], number_order(str(files[i]))))
    return Dataset(
        len(files),
        each(read, [files[index] for index in order]),
        None if labels is None else labels[order],
        found.class_names,
        title=title,
        split=found.split,
        sensor_size=size,
    )


def read_clip(size: Size, duration_us: int, path: Path) -> Recording:
    """Read a sample whose clock starts at 0, and which lasts at least `duration_us`."""
    clip = read_recording(path, size=size)
    return Recording(clip.events, size, min(0, clip.start_us), max(duration_us, clip.stop_us))


def enclosing(sizes: Iterable[Size]) -> Size:
    """The smallest sensor that holds all of these."""
    widths, heights = zip(*sizes, strict=True)
    return max(widths), max(heights)


def share_of(dataset: Dataset, published: dict[str, int]) -> Dataset:
    """Note that a split has other than its published number of samples."""
    whole = published.get(dataset.split or "", len(dataset))
    if whole == len(dataset):
        return dataset
    samples = "1 sample" if len(dataset) == 1 else f"{len(dataset):,} samples"
    note = f"{samples}, where the published {dataset.split} split has {whole:,}"
    return replace(dataset, notes=(*dataset.notes, note))


def _sensor(path: Path, request: Request) -> tuple[Size, tuple[str, ...]]:
    """Look at every split, so that a model trained on one fits the others."""
    files = files_under(path, is_sample)
    options: dict[str, Any] = {"time_unit": request.time_unit, "columns": request.columns}
    stated = {size: file for file in files if (size := stated_size(file, **options))}
    if len(stated) > 1:
        sensors = (f"{file} is {width} x {height}" for (width, height), file in stated.items())
        raise DataError(f"a data set must be of one sensor, but {' and '.join(islice(sensors, 2))}")
    if size := next(iter(stated), request.default_size):
        return size, ()
    size = enclosing(read_recording(file, **options).size for file in files)
    return size, ("no file states the sensor's size, so it is the smallest that holds every event",)


def is_sample(path: Path) -> bool:
    about = path.name.lower().startswith(("readme", "license", "licence"))
    return path.suffix.lower() in SUFFIXES and not about


def _holds_recordings(path: Path) -> bool:
    """Tell recordings with previews from images with notes, by the first few files."""
    files = files_under(path, lambda p: is_sample(p) or is_image(p), _SURVEYED_FILES)
    recordings = [file for file in files if is_sample(file)]
    if any(file.suffix.lower() not in _AMBIGUOUS for file in recordings):
        return True
    return 2 * len(recordings) > len(files)
