"""Parts of the data: samples to choose something on, kept apart from those that score it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.datasets.layout import split_named
from snnkit.errors import MissingSplitError

KEPT_OUT = "a part that is kept out of the score"


def open_apart(
    opener: Callable[..., Dataset], data: Any, split: str | None, *wanted: str
) -> tuple[Dataset, dict[str, Dataset]]:
    """The split to score, and those of the `wanted` splits that the data has besides it.

    Splits are asked of `opener(data, split=)` by name.
    """
    if isinstance(data, str | PathLike):
        for name in [split] if split else ["test", "val"]:
            with suppress(MissingSplitError):
                scored, others = opener(data, split=name), {}
                for other in wanted:
                    if other != (split_named(name) or name):
                        with suppress(MissingSplitError):
                            others[other] = opener(data, split=other)
                return scored, others
    return opener(data, split=split), {}


def parted(data: Dataset, count: int, seed: int) -> tuple[Dataset, Dataset]:
    """A stratified draw of `count` samples, and the rest."""
    drawn = data.draw(count, seed)
    return data.subset(drawn), data.subset(np.delete(np.arange(len(data)), drawn))


def in_memory(data: Dataset) -> Dataset:
    """The same samples, read once. The result can be pickled."""
    return replace(data, read=partial(_picked, data.samples()))


def _picked(samples: Any, indices: NDArray[np.intp]) -> Any:
    return samples[indices] if isinstance(samples, np.ndarray) else [samples[i] for i in indices]
