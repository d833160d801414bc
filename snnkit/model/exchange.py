"""`export`: a model as another tool's file, or with another encoder and readout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from snnkit.encoding import Encoder, parse
from snnkit.errors import OptionError
from snnkit.files import PathLike, check_writable
from snnkit.model import formats
from snnkit.model.model import Model, as_model
from snnkit.model.readouts import Last, Readout, Sum, Vote
from snnkit.network import Network

_READOUTS: dict[str, type[Readout]] = {"sum": Sum, "last": Last, "vote": Vote}


def export(
    model: Model | PathLike,
    path: PathLike,
    *,
    encoder: str | Encoder | None = None,
    readout: str | Readout | None = None,
    classes: Sequence[str] | None = None,
) -> Model:
    """Write the network as NetX (`.net`) or NIR (`.nir`), or the whole model as `.h5`.

    Only a `.h5` file holds an `encoder`, a `readout` and the names of `classes`, which take the
    place of the model's. Give the model that was written.
    """
    foreign = formats.is_exchange_file(path)
    if not foreign and Path(path).suffix.lower() != ".h5":
        raise OptionError(f"the output must end in {', '.join(formats.MODULES)} or .h5, got {path}")
    if foreign and (encoder or readout or classes):
        raise OptionError(f"{path} would hold no encoder, readout or classes; write a .h5 file")
    check_writable(path, model)
    made = attached(as_model(model), encoder, readout, classes)
    if foreign:
        formats.format_of(path).write(made.network, path)
    else:
        made.save(path)
    return made


def attached(
    model: Model,
    encoder: str | Encoder | None = None,
    readout: str | Readout | None = None,
    classes: Sequence[str] | None = None,
) -> Model:
    """`model` with these parts in place of its own. A flat input takes spikes in C order."""
    stage = parse(encoder) if isinstance(encoder, str) else encoder or model.encoder
    if not isinstance(stage, Encoder):
        raise OptionError(f"encoder {encoder} makes frames, not spikes; use bins or counts")
    if isinstance(readout, str):
        if readout not in _READOUTS:
            raise OptionError(f"readout must be one of {', '.join(_READOUTS)}, got {readout!r}")
        old = model.readout  # its units belong to the network, so they stay
        units = {"scale": old.scale, "offset": old.offset} if isinstance(old, Sum) else {}
        readout = _READOUTS[readout](**units)
    return replace(
        model,
        network=_taking(model.network, stage.shape),
        encoder=stage,
        readout=readout or model.readout,
        class_names=model.class_names if classes is None else classes,
    )


def _taking(network: Network, shape: tuple[int, ...]) -> Network:
    """Give a flat input this shape, if it is of that size."""
    first = network[network.input]
    if first.shape == shape or first.shape != (math.prod(shape),):
        return network
    populations = [replace(p, shape=shape) if p is first else p for p in network.populations]
    connections = [
        replace(c, axon_delay=c.axon_delay.reshape(shape))
        if c.source == first.name and c.axon_delay.size > 1
        else c
        for c in network.connections
    ]
    return replace(network, populations=populations, connections=connections)
