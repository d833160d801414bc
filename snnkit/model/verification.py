"""`verify`: a model on the engine and on Lava, compared spike for spike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.deploy import verification
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.filters import Filters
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
    filters: Filters = (),
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **file_options: Any,
) -> Verification:
    """Compare every neuron at every step, on `data` or else on `limit` random inputs.

    `filters` and `file_options` are as in `Model.open`. Every window of a recording is compared.
    A model that sends changes then runs the first batch again as one stream, a frame a step.
    """
    model = as_model(model)
    size = min(model.batch_size, _BATCH)
    if data is not None:
        dataset = model.open(data, split=split, filters=filters, **file_options).limit(limit, seed)
        total = len(dataset)
        inputs = ((spikes, batch.done) for spikes, batch in model.encode(dataset, size))
    elif split is not None:
        raise OptionError("split needs data to take it from")
    elif filters:
        raise OptionError("filters need recordings to act on")
    elif limit is not None and limit < 1:
        raise OptionError(f"limit must be at least 1, got {limit}")
    else:
        total, rng = limit or RANDOM_SAMPLES, np.random.default_rng(seed)
        spans = ((start, min(start + size, total)) for start in range(0, total, size))
        inputs = ((model.encoder.random_spikes(stop - start, rng), stop) for start, stop in spans)

    def told() -> Iterator[NDArray[Any]]:
        first = None
        for spikes, done in inputs:
            first = spikes if first is None else first
            yield spikes
            if progress:
                progress(done, total)
        if model.sends_changes and first is not None:
            # A fade back to the start has changes that wait in a dead band, even in random input.
            fade = (first[-1] + (first[0] - first[-1]) // (1 << k) for k in range(8, 0, -1))
            yield np.concatenate([first, list(fade)]).swapaxes(0, 1)

    return replace(verification.verify(model.network, told(), backend), samples=total)
