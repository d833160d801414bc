"""What goes in front of a converted network so that it takes raw data: filters and a framer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from snnkit import encoding
from snnkit.datasets import Dataset, load_data
from snnkit.encoding import Encoder, Framed, Framer
from snnkit.encoding.framed import as_framer
from snnkit.errors import OptionError
from snnkit.events import Size
from snnkit.filters import Filter, Filters
from snnkit.filters.chains import merged
from snnkit.model import Model, intake

_MAX_FRAMES = 8192
"""A few more than calibration fits to and judges on."""
_MIN_FRAMES = 256
_MAX_VALUES = 1 << 27


class Front(NamedTuple):
    """`frames` is the calibration data as it leaves the filters and the framer."""

    filters: tuple[Filter, ...]
    framer: Framer
    frames: Dataset

    def attached(self, model: Model) -> Model:
        return replace(model, encoder=Framed.of(self.framer, model.encoder), filters=self.filters)


def open_front(
    data: Any,
    encoder: str | Encoder | Framer | None,
    filters: Filters,
    *,
    split: str | None,
    limit: int | None,
    seed: int,
    size: Size | None = None,
    time_unit: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Front | None:
    """Settle the front from what is asked and what `data` records. Without an encoder, give None.

    Filters that made the frames are kept, and any others are `merged` with them.
    """
    spec = next(iter(intake.recorded(data, "encoder")), None)
    made_by = encoding.parse(spec) if spec else None
    steps = merged(filters, intake.recorded(data, "filters") if made_by else ())
    if (encoder := made_by if encoder is None else encoder) is None:
        if steps:
            raise OptionError("filters act on events, so they need an encoder that takes them")
        return None

    dataset = load_data(
        data, split=split, default_split="train", size=size, time_unit=time_unit, columns=columns
    ).limit(limit, seed)
    if isinstance(encoder, str):
        sensor = made_by.sensor if made_by else dataset.sensor_size or size
        encoder = encoding.parse(encoder, sensor)
    framer = as_framer(encoder)
    if not isinstance(framer, Framer):
        raise OptionError(f"encoder must be a SPEC or a framer, got {type(encoder).__name__}")
    intake.check_made_by(data, framer)
    if steps and not framer.sensor:
        raise OptionError("filters act on events, but the encoder takes images")

    if dataset.labels is not None and dataset.labels.ndim > 1:
        dataset = replace(dataset, labels=None)  # masks are no classes to score against
    return Front(steps, framer, _frames(intake.admitted(dataset, framer, steps), framer, seed))


def _frames(data: Dataset, framer: Framer, seed: int) -> Dataset:
    """Draw frames evenly from the samples, each with its sample's label."""
    if not intake.is_events(first := data.sample(0)) and first.size == math.prod(framer.shape):
        return data
    most = min(max(_MAX_VALUES // math.prod(framer.shape), _MIN_FRAMES), _MAX_FRAMES)
    data, rng = data.limit(most, seed), np.random.default_rng(seed)
    frames, owners = [], []
    for owner, sample in enumerate(intake.one_by_one(data)):
        pieces = list(intake.cut(data, owner, sample, framer))
        drawn = np.sort(rng.permutation(len(pieces))[: most // len(data)])
        frames.append(framer([pieces[index] for index in drawn]))
        owners += [owner] * len(drawn)
    return replace(data.subset(owners), read=np.concatenate(frames).__getitem__, sensor_size=None)
