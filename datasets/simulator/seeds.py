"""Random streams, so that a sample depends on nothing but the seed, its split and its number."""

from __future__ import annotations

import numpy as np

from snnkit.datasets.simulator.camera import check_whole
from snnkit.errors import OptionError

SPLITS = ("train", "val", "test")


def stream(subject: str, seed: int, split: str, index: int) -> np.random.Generator:
    """The random numbers of the `index`th `subject`, such as a car."""
    if split not in SPLITS:
        raise OptionError(f"split must be train, val or test, got {split!r}")
    key = (*subject.encode(), SPLITS.index(split), check_whole("index", index, 0))
    return np.random.default_rng(
        np.random.SeedSequence(check_whole("seed", seed, 0), spawn_key=key)
    )
