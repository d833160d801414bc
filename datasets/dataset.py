"""`Dataset`: samples that are read when they are needed, with their labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import DataError, OptionError
from snnkit.events import Size

Indices = NDArray[np.intp]


def each(
    read: Callable[[Any], Any], items: Sequence[Any], join: Callable[[list[Any]], Any] = list
) -> Callable[[Indices], Any]:
    """A `Dataset.read` that reads `items` one by one. It can be pickled if its arguments can."""
    return partial(_read_each, read, items, join)


def is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool((values == np.floor(values)).all())


def is_one_hot(values: NDArray[Any]) -> bool:
    """Whether a batch has a single 1 along its second axis, and is otherwise 0."""
    return bool(((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all())


def class_fault(labels: NDArray[Any] | Masks) -> str | None:
    """Why labels are not a class number for each sample, if they are not."""
    if isinstance(labels, Masks) or labels.ndim > 1:
        return f"labels must be class numbers or one-hot rows, got shape {labels.shape}"
    wrong = ~((labels >= 0) & (labels < 2**31) & (labels == np.floor(labels * 1.0)))
    return f"labels must be whole numbers from 0, got {labels[wrong][0]}" if wrong.any() else None


@dataclass(frozen=True, eq=False)
class Masks:
    """Labels too large to hold: it is indexed as an array is, and reads the files asked for."""

    files: Sequence[Path]
    mask_shape: tuple[int, int]
    read: Callable[[Path], NDArray[np.bool_]]
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), *self.mask_shape

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> NDArray[np.bool_]:
        chosen = np.arange(len(self))[index]
        masks = [self.read(self.files[place]) for place in chosen.flat]
        return np.array(masks, np.bool_).reshape(*chosen.shape, *self.mask_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def take(self, indices: Indices, axis: int = 0) -> Masks:
        """Choose masks without reading them."""
        return replace(self, files=[self.files[index] for index in indices])


@dataclass(frozen=True, eq=False)
class Dataset:
    """`size` samples, of which `read(indices)` gives a batch. It also serves as a torch data set.

    A batch is an array, or for events a list of `Recording`, from a sensor of `sensor_size`.
    `labels` is None for unlabelled data. `class_names`, if there are any, is what they index.
    `name` is what errors call the data, and `title` what it was recognised as. `notes` say what
    rules were applied in reading it.
    """

    size: int
    read: Callable[[Indices], Any]
    labels: NDArray[Any] | Masks | None = None
    class_names: tuple[str, ...] = ()
    name: str = "the data"
    title: str = "arrays"
    split: str | None = None
    sensor_size: Size | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != self.size:
            raise DataError(f"there are {self.size} samples but {len(self.labels)} labels")

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: SupportsIndex) -> Any:
        sample = self.sample(index)
        return sample if self.labels is None else (sample, self.labels[index])

    @property
    def label_kind(self) -> Literal["classes", "masks", "values"] | None:
        """Masks are images of whole numbers, and values are all that is neither."""
        if (labels := self.labels) is None:
            return None
        if isinstance(labels, Masks) or (labels.ndim > 2 and is_whole(labels)):
            return "masks"
        return "values" if class_fault(labels) else "classes"

    def sample(self, index: SupportsIndex) -> Any:
        """Read one sample, without its label."""
        return self.read(np.array([range(self.size)[index]]))[0]

    def samples(self) -> Any:
        """Read all the samples, as one batch."""
        return self.read(np.arange(self.size))

    def batches(self, size: int) -> Iterator[tuple[Any, NDArray[Any] | None]]:
        """Give samples and their labels, in order."""
        for start in range(0, self.size, size):
            indices = np.arange(start, min(start + size, self.size))
            yield self.read(indices), None if self.labels is None else self.labels[indices]

    def subset(self, indices: ArrayLike) -> Dataset:
        chosen = np.asarray(indices, np.intp)
        labels = None if self.labels is None else self.labels.take(chosen, axis=0)
        read = partial(_read_chosen, self.read, chosen)
        return replace(self, size=len(chosen), read=read, labels=labels)

    def mapped(self, function: Callable[[Any], Any]) -> Dataset:
        """Pass each batch through `function`. If it refuses one, the error names the data."""
        return replace(self, read=partial(_read_mapped, self, function))

    def limit(self, count: int | None, seed: int = 0) -> Dataset:
        """Draw at most `count` samples, each class in proportion, and keep their order."""
        drawn = self.draw(count, seed)
        return self if len(drawn) == self.size else self.subset(drawn)

    def draw(self, count: int | None, seed: int = 0) -> Indices:
        """The indices, in order, of the samples that `limit` keeps."""
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise OptionError(f"limit must be a whole number of at least 1, got {count!r}")
        if not (isinstance(seed, Integral) and seed >= 0):
            raise OptionError(f"seed must be a whole number of at least 0, got {seed!r}")
        if count is None or count >= self.size:
            return np.arange(self.size)
        rng = np.random.default_rng(seed)
        order = rng.permutation(self.size)
        if self.labels is not None and self.labels.ndim == 1:
            order = order[np.argsort(self.labels[order], kind="stable")]
        # Even strides through the classes, laid end to end, give each its share to within one.
        strides = (np.arange(count) * self.size + rng.integers(self.size)) // count
        return np.sort(order[strides])

    def for_classes(self, count: int, names: Sequence[str] = ()) -> Dataset:
        """Renumber the labels as a model with `count` classes, perhaps named, numbers them.

        Names are matched to the model's. Failing that, a name that is a number is that class.
        Names in no other way known stand in their order, if the model has none and as many classes.
        """
        if self.labels is None:
            return self
        if isinstance(self.labels, Masks) or self.label_kind == "masks":
            raise DataError(f"{self.name} is labelled with masks, but the model gives classes")
        if fault := class_fault(self.labels):
            raise DataError(f"the model gives classes, so {fault}")
        if not self.class_names:
            if (top := self.labels.max(initial=0)) >= count:
                raise DataError(f"the data has label {top}, but the model has {count} classes")
            return replace(self, class_names=tuple(names))
        numbers = _class_numbers(self.class_names, count, names)
        if not names and len(numbers) == count:
            names = [self.class_names[index] for index in np.argsort(numbers)]
        return replace(self, labels=np.array(numbers)[self.labels], class_names=tuple(names))


def _read_each(
    read: Callable[[Any], Any],
    items: Sequence[Any],
    join: Callable[[list[Any]], Any],
    indices: Indices,
) -> Any:
    return join([read(items[index]) for index in indices])


def _read_chosen(read: Callable[[Indices], Any], chosen: Indices, indices: Indices) -> Any:
    return read(chosen[indices])


def _read_mapped(dataset: Dataset, function: Callable[[Any], Any], indices: Indices) -> Any:
    samples = dataset.read(indices)
    try:
        return function(samples)
    except DataError as error:
        raise DataError(f"cannot use {dataset.name}: {error}") from error


def _class_numbers(found: Sequence[str], count: int, names: Sequence[str]) -> list[int]:
    for spelling in (str, str.casefold):
        known = {spelling(name): number for number, name in enumerate(names)}
        if len(known) == len(names) and all(spelling(name) in known for name in found):
            return [known[spelling(name)] for name in found]
    # A model whose own names are numbers, such as 1 to 10, does not count them from 0.
    renumbered = any(name.isdecimal() and int(name) != i for i, name in enumerate(names))
    if not renumbered and all(name.isdecimal() and int(name) < count for name in found):
        return [int(name) for name in found]
    if names:
        stray = next(name for name in found if name not in names)
        raise DataError(f"the model has no class {stray!r}; it has {', '.join(names)}")
    if len(found) != count:
        raise DataError(
            f"the data has {len(found)} named classes and the model {count} unnamed ones, so they "
            "cannot be matched; name each folder by its class number"
        )
    return list(range(count))
