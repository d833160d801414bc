"""`convert` for a module of lava-dl's SLAYER blocks, which is a spiking network already."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from snnkit.datasets import load_data
from snnkit.encoding import Encoder, Framer, parse
from snnkit.errors import DataError, OptionError
from snnkit.filters import Filters, chain
from snnkit.model import Model, intake
from snnkit.model.model import bare

_CHECKED = 4
"""The samples on which the network is held to the module, which is slow."""


def is_slayer(dnn: Any) -> bool:
    if "lava.lib.dl.slayer" not in sys.modules or not hasattr(dnn, "modules"):
        return False
    from snnkit.deploy.netx.blocks import blocks

    return bool(blocks(dnn))


def convert_slayer(
    module: Any, data: Any, encoder: str | Encoder | Framer | None, filters: Filters, **options: Any
) -> Model:
    """`data` is spikes as the module takes them, or with an `encoder` the samples that it takes.

    `options` are `load_data`'s.
    """
    from snnkit.deploy.netx.blocks import from_slayer

    stage = parse(encoder, options.get("size")) if isinstance(encoder, str) else encoder
    if isinstance(stage, Framer):
        raise OptionError(f"encoder {encoder} makes frames, not spikes; use bins or counts")
    dataset = load_data(data, default_size=stage.sensor if stage else None, **options)
    if stage:
        admitted = intake.admitted(dataset, stage, chain(filters))
        spikes = stage(next(intake.windows(admitted, stage, _CHECKED)).pieces)
    else:
        given = np.asarray(dataset.read(np.arange(min(_CHECKED, len(dataset)))))
        if given.ndim < 3 or given.dtype.kind not in "biuf" or not np.isin(given, (0, 1)).all():
            raise DataError("give spikes of 0 and 1 as [batch, *shape, steps], or an encoder")
        spikes = np.moveaxis(given, -1, 1).astype(bool)
    facts = {"format": "SLAYER", "dnn": type(module).__name__, "steps": spikes.shape[1]}
    model = bare(from_slayer(module, spikes), facts | {"checked_samples": len(spikes)})
    names = dataset.class_names if len(dataset.class_names) == model.classes else ()
    return replace(model, encoder=stage or model.encoder, filters=chain(filters), class_names=names)
