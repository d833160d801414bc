"""Data sets from events that are already in Python: recordings, lists of them, tonic's sets."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import gesture, nmnist
from snnkit.datasets.arrays import as_labels, from_samples
from snnkit.datasets.dataset import Dataset, each
from snnkit.datasets.layout import Request
from snnkit.datasets.recordings import enclosing
from snnkit.errors import DataError
from snnkit.events import Recording, Size, as_recording, check_size

_KNOWN = {"DVSGesture": ("DvsGesture", gesture.CLASSES), "NMNIST": ("N-MNIST", nmnist.CLASSES)}
"""tonic spells these classes its own way. One spelling lets a model be used on either copy."""


def from_events(data: Any, request: Request) -> Dataset | None:
    """Take one or more of `Recording` or `Events`, with or without labels, or any tonic data set.

    Bare events are seen by the first sensor there is of: the request's `size`, the data set's own,
    the request's `default_size`, and the smallest that holds them all. Other data gives None.
    """
    labels, names, title = None, tuple[str, ...](), "recordings"
    if _is_events(data):
        data = [data]
    elif isinstance(data, tuple) and len(data) == 2 and not _is_events(data[1]):
        samples = [data[0]] if _is_events(data[0]) else data[0]
        if _starts_with_events(samples) and not _is_pair(data[1]):
            data, labels = samples, as_labels(data[1])
    if is_tonic := hasattr(data, "sensor_size") and hasattr(data, "targets"):
        title, names = _KNOWN.get(type(data).__name__, (type(data).__name__, _class_names(data)))
        labels, names = _targets(data, names)
    if not _starts_with_events(data):
        if not (is_tonic and len(data)):
            return None
        return replace(from_samples(data, labels), class_names=names, title=title)
    if labels is None and _is_pair(data[0]):
        labels = as_labels([data[index][1] for index in range(len(data))])
    size = _sensor(data, request)
    read = each(partial(_recording, data, size), range(len(data)))
    return Dataset(len(data), read, labels, names, title=title, sensor_size=size)


def _is_events(value: Any) -> bool:
    is_table = isinstance(value, np.ndarray) and value.ndim == 1 and bool(value.dtype.names)
    return is_table or isinstance(value, Recording)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and _is_events(item[0])


def _sample(item: Any) -> Any:
    return item[0] if _is_pair(item) else item


def _starts_with_events(data: Any) -> bool:
    indexed = isinstance(data, Sized) and hasattr(data, "__getitem__")
    if not indexed or isinstance(data, Mapping) or getattr(data, "ndim", 1) == 0 or not len(data):
        return False
    return _is_events(_sample(data[0]))


def _recording(data: Any, size: Size, index: int) -> Recording:
    try:
        return as_recording(_sample(data[index]), size)
    except DataError as error:
        raise DataError(f"sample {index}: {error}") from error


def _sensor(data: Any, request: Request) -> Size:
    if isinstance(first := _sample(data[0]), Recording):
        return first.size
    size, holder = request.size, data
    while size is None and holder is not None:  # torch's Subset and tonic's caches wrap a set
        size, holder = getattr(holder, "sensor_size", None), getattr(holder, "dataset", None)
    if (size := request.default_size if size is None else size) is not None:
        return check_size(size)
    samples = (_sample(data[index]) for index in range(len(data)))
    return enclosing((s if isinstance(s, Recording) else Recording.of(s)).size for s in samples)


def _class_names(data: Any) -> tuple[str, ...]:
    classes = getattr(data, "classes", ())
    if isinstance(classes, Mapping):
        classes = sorted(classes, key=classes.__getitem__)
    return tuple(name.decode() if isinstance(name, bytes) else str(name) for name in classes)


def _targets(data: Any, names: tuple[str, ...]) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """The labels of a tonic data set, if possible without reading it, and the names they index."""
    transform, joint = (getattr(data, key, None) for key in ("target_transform", "transforms"))
    targets = data.targets
    if joint or targets is None or len(targets) != len(data):
        targets = [data[index][1] for index in range(len(data))]
    elif transform:
        targets = list(map(transform, targets))
    if len(targets) and isinstance(targets[0], str):  # as in N-Caltech101
        found, labels = np.unique(targets, return_inverse=True)
        return labels.astype(np.int64), tuple(map(str, found))
    labels = as_labels(targets)
    renumbered = (transform or joint) and not np.array_equal(labels, data.targets)
    return labels, () if renumbered or labels.max(initial=0) >= len(names) else names
