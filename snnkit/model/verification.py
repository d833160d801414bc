"""`verify`: a model on the engine and on Lava, compared spike for spike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import load_data
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model.evaluation import Progress
from snnkit.model.model import Model, as_model

if TYPE_CHECKING:
    from snnkit.deploy.verification import Verification

RANDOM_SAMPLES = 8
_BATCH = 32
"""Lava is slow, and progress is told after each batch."""


def verify(
    model: Model | PathLike,
    data: Any = None,
    *,
    backend: str = "lava",
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Verification:
    """Compare every neuron at every step, on `data` or else on `limit` random inputs."""
    from snnkit.deploy import verification  # numba takes a while to load

    model = as_model(model)
    size = min(model.batch_size, _BATCH)
    if data is not None:
        dataset = load_data(data, split=split, limit=limit, seed=seed, shape=model.encoder.shape)
        total, inputs = len(dataset), (spikes for spikes, _ in model.encode(dataset, size))
    elif split is not None:
        raise OptionError("split needs data to take it from")
    elif limit is not None and limit < 1:
        raise OptionError(f"limit must be at least 1, got {limit}")
    else:
        total, rng = limit or RANDOM_SAMPLES, np.random.default_rng(seed)
        counts = (min(size, total - start) for start in range(0, total, size))
        inputs = (model.encoder.random_spikes(count, rng) for count in counts)

    def told() -> Iterator[NDArray[Any]]:
        done = 0
        for spikes in inputs:
            yield spikes
            done += len(spikes)
            if progress:
                progress(done, total)

    return verification.verify(model.network, told(), backend)
