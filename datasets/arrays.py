"""Data sets from what is already in Python: arrays, and torch's tensors, loaders and data sets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import Dataset, class_fault, each, is_one_hot
from snnkit.errors import DataError


def from_memory(data: Any, shape: tuple[int, ...] | None = None) -> Dataset:
    """Take `x`, `(x, y)`, a sequence of samples or of `(sample, label)`, or a loader of batches.

    `shape`, that of a sample, settles whether a list of like arrays holds samples or batches.
    """
    if _is_samples_and_labels(data):
        return _from_arrays(*data)
    if hasattr(data, "__array__"):
        return _from_arrays(data, None)
    if not isinstance(data, Mapping):
        indexed = isinstance(data, Sized) and hasattr(data, "__getitem__")
        if indexed and not _holds_batches(data, shape):
            return _from_sequence(data)
        if isinstance(data, Iterable):
            return _from_batches(data)
    raise DataError(
        f"data must be a path, an array, (x, y), a data set or a loader, got {type(data).__name__}"
    )


def from_samples(items: Any, labels: NDArray[Any] | None) -> Dataset:
    """Take a sequence of arrays, or of `(array, label)`, whose labels are already known."""
    return Dataset(len(items), each(partial(_read_item, items), range(len(items)), _joined), labels)


def as_labels(y: Any) -> NDArray[Any]:
    """Class numbers or boolean masks, for the kinds of data that have no other labels."""
    labels = as_targets(y)
    if not (labels.ndim == 3 and labels.dtype == np.bool_) and (fault := class_fault(labels)):
        raise DataError(fault)
    return labels


def as_targets(y: Any, samples: int | None = None) -> NDArray[Any]:
    """Class numbers (from a list, a row, a column or one-hot rows), or else `y` as it is.

    The number of `samples` tells a row of labels from the targets of a lone sample.
    """
    labels = _array(y)
    if labels.dtype.kind not in "biuf":
        raise DataError(f"labels must be class numbers or real values, got {labels.dtype.name}")
    if not (finite := np.isfinite(labels)).all():
        raise DataError(f"labels must be finite, got {labels[~finite].flat[0]}")
    if labels.ndim == 3 and labels.dtype == np.bool_:
        return labels
    if labels.ndim == 2 and labels.shape[1] > 1 and is_one_hot(labels):
        return np.asarray(labels.argmax(axis=1), np.int64)
    is_line = labels.size in (0, max(labels.shape, default=1))
    if is_line and not (samples == 1 and labels.shape[:1] == (1,) and labels.size > 1):
        labels = labels.ravel()
    return labels if class_fault(labels) else labels.astype(np.int64)


def _from_arrays(x: Any, y: Any) -> Dataset:
    samples = _array(x)
    if not samples.ndim:
        raise DataError("data must be a batch of samples, got one value")
    labels = None if y is None else as_targets(y, len(samples))
    return Dataset(len(samples), samples.__getitem__, labels)


def _from_sequence(items: Any) -> Dataset:
    if not len(items) or _pair(items[0])[1] is None:
        return from_samples(items, None)
    labels = _joined(_array(_pair(items[index])[1])[None] for index in range(len(items)))
    return from_samples(items, as_targets(labels, len(items)))


def _read_item(items: Any, index: int) -> NDArray[Any]:
    return _array(_pair(items[index])[0])[None]


def _from_batches(loader: Iterable[Any]) -> Dataset:
    """Go through a loader once and keep it all, since it may shuffle or not start again."""
    batches = [_pair(batch) for batch in loader]
    if not batches:
        raise DataError("the data has no samples")
    x, y = zip(*batches, strict=True)
    return _from_arrays(_joined(x), None if y[0] is None else _joined(y))


def _is_samples_and_labels(data: Any) -> bool:
    """A tuple of two is. A list of two, as a loader gives, is unless they are shaped alike."""
    if isinstance(data, list) and len(data) == 2 and all(hasattr(v, "shape") for v in data):
        x, y = (tuple(v.shape) for v in data)
        return x[:1] == y[:1] and x[1:] != y[1:]
    return isinstance(data, tuple) and len(data) == 2


def _holds_batches(items: Any, shape: tuple[int, ...] | None) -> bool:
    """Whether this is a loader made into a list, or an array split into batches."""
    if not isinstance(items, list | tuple) or not items:
        return False
    x, y = _pair(items[0])
    if not (first := tuple(getattr(x, "shape", ()))):
        return False
    if y is not None:
        # Targets with axes of their own may be a sample's, as a mask has its image's height.
        is_batch = np.ndim(y) == 1 or _is_batch(first, shape) or len(first) > 3
        return len(first) > 1 and np.shape(y)[:1] == first[:1] and is_batch
    if isinstance(items[0], list):  # a loader wraps a batch in a list, a data set in a tuple
        return True
    if shape is not None:
        return _is_batch(first, shape)
    last = np.shape(_pair(items[-1])[0])
    return len(first) > 1 and last[1:] == first[1:] and last[0] < first[0]


def _is_batch(found: tuple[int, ...], sample: tuple[int, ...] | None) -> bool:
    return sample is not None and math.prod(found) != math.prod(sample) == math.prod(found[1:])


def _pair(item: Any) -> tuple[Any, Any]:
    """Tell a `(sample, label)` or `(sample,)`, as torch gives them, from a bare sample."""
    if isinstance(item, tuple | list) and len(item) in (1, 2) and hasattr(item[0], "__array__"):
        return item[0], item[1] if len(item) == 2 else None
    return item, None


def _joined(batches: Iterable[Any]) -> NDArray[Any]:
    arrays = [_array(batch) for batch in batches]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise DataError(f"samples must have one shape, got {min(shapes)} and {max(shapes)}")
    return np.concatenate([np.atleast_1d(array) for array in arrays])


def _array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise DataError(f"the data is not an array: {error}") from error
