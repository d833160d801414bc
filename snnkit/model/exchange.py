"""`export`: a model as another tool's file, or with another encoder and readout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from snnkit import specs
from snnkit.encoding import SPIKE_CODES, Encoder, Framed, Framer, LaneFrames, parse
from snnkit.errors import OptionError
from snnkit.files import PathLike, check_writable
from snnkit.model import formats
from snnkit.model.model import Model, as_model
from snnkit.model.readouts import Last, PixelMask, Readout, Sum, Vote
from snnkit.network import Input, Network, Population

_READOUTS: dict[str, type[Readout]] = {"sum": Sum, "last": Last, "vote": Vote, "mask": PixelMask}


def export(
    model: Model | PathLike,
    path: PathLike,
    *,
    encoder: str | Encoder | None = None,
    readout: str | Readout | None = None,
    classes: Sequence[str] | None = None,
    input: str | None = None,
) -> Model:
    """Write the network as NetX (`.net`) or NIR (`.nir`), or the whole model as `.h5`.

    Only a `.h5` file holds an `encoder`, a `readout` and the names of `classes`, which take the
    place of the model's. `input` codes images, or an encoder's frames, as spikes. Give the model
    that was written.
    """
    foreign = formats.is_exchange_file(path)
    if not foreign and Path(path).suffix.lower() != ".h5":
        raise OptionError(f"the output must end in {', '.join(formats.MODULES)} or .h5, got {path}")
    if foreign and (encoder or readout or classes or input):
        raise OptionError(f"{path} would hold no encoder, readout or classes; write a .h5 file")
    if classes is not None and not all(map(str, classes)):
        raise OptionError(f"a class's name cannot be empty, got {list(classes)}")
    check_writable(path, model)
    made = attached(as_model(model), encoder, readout, classes, input)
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
    input: str | None = None,
) -> Model:
    """`model` with these parts in place of its own. A flat input takes spikes in C order."""
    stage, network = _encoder(model, encoder, input), model.network
    network = _reshaped(network, network.input, stage.shape)
    if (encoder or input) and not stage.sends_graded:  # which NetX and Loihi 1 need to know
        first = replace(network[network.input], neuron=Input())
        others = [first if p.name == first.name else p for p in network.populations]
        network = replace(network, populations=others)
    if isinstance(readout, str):
        readout = _readout(readout, model.readout, stage)
    if isinstance(readout, PixelMask) and readout.labels:
        network = _reshaped(network, network.output, readout.labels.mask_size[::-1])
    return replace(
        model,
        network=network,
        encoder=stage,
        readout=readout or model.readout,
        class_names=model.class_names if classes is None else classes,
    )


def _encoder(model: Model, encoder: str | Encoder | None, code: str | None) -> Encoder:
    stage = parse(encoder) if isinstance(encoder, str) else encoder
    if code is None:
        if isinstance(stage, Framer):
            raise OptionError(
                f"encoder {encoder} makes frames, not spikes; give their code too, "
                "as in --input poisson:steps=30"
            )
        return stage or model.encoder
    if isinstance(stage, Encoder):
        raise OptionError(f"input {code} codes images, but encoder {encoder} gives spikes")
    shape = stage.shape if stage else model.network.input_shape
    coder = specs.parse(code, SPIKE_CODES, "input", shape=shape)
    return Framed.of(stage, coder) if stage else coder


def _readout(spec: str, old: Readout, encoder: Encoder) -> Readout:
    if spec.partition(":")[0].strip().casefold() == "mask":
        if not (isinstance(encoder, Framed) and isinstance(encoder.framer, LaneFrames)):
            raise OptionError("readout mask needs the encoder det")
        rates = {"scale": 1 / encoder.steps, "labels": encoder.framer}
        return specs.parse(spec, _READOUTS, "readout", **rates)
    # The old readout's units belong to the network, so they stay.
    units = {"scale": old.scale, "offset": old.offset} if isinstance(old, Sum) else {}
    return specs.parse(spec, _READOUTS, "readout", **units)


def _reshaped(network: Network, name: str, shape: tuple[int, ...]) -> Network:
    """Give a flat population this shape, if it is of that size."""
    flat = network[name]
    if flat.shape == shape or flat.shape != (math.prod(shape),):
        return network

    def shaped(values: Any) -> Any:
        return values.reshape(shape) if np.size(values) > 1 else values

    own = {field.name: shaped(getattr(flat.neuron, field.name)) for field in fields(flat.neuron)}
    new = Population(name, shape, replace(flat.neuron, **own))
    connections = [
        replace(c, axon_delay=shaped(c.axon_delay)) if c.source == name else c
        for c in network.connections
    ]
    populations = [new if p is flat else p for p in network.populations]
    return replace(network, populations=populations, connections=connections)
