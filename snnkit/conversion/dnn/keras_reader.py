"""Reads a Keras model file as a `Dnn`, by following its layers from the input to the output."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from snnkit.conversion.dnn.arguments import sample_shape
from snnkit.conversion.dnn.builder import Builder, require
from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.keras_config import MODELS, Layer, Port
from snnkit.conversion.dnn.keras_file import is_keras, open_keras
from snnkit.conversion.dnn.keras_layers import Signal, Translator
from snnkit.conversion.dnn.operators import Shape

__all__ = ["is_keras", "read_keras"]

MAX_CALLS = 10_000
"""The most uses of layers. Nested models that each use the next twice would double them."""

_BATCH = 2
"""More than one, so that a reshape that mixes samples shows."""


def read_keras(path: Path, input_shape: Shape | None = None) -> Dnn:
    """Read an `.h5` or `.keras` file. `input_shape` serves only for sizes that it leaves open."""
    file = open_keras(path)
    # Nothing is built here yet: `at` only turns a malformed description into a refusal.
    with Builder(_BATCH, (1,)).at("", str(path)):
        if declared := _declared_shape(file.model):
            input_shape = sample_shape([size or 0 for size in declared], input_shape)
        if input_shape is None:
            raise ValueError("it states no input shape, so it needs the shape of one sample")
        builder = Builder(_BATCH, input_shape)
        translator = Translator(builder, file.theano)
        outputs = _Walk(translator).run(file.model, [builder.input])
        require(len(outputs) == 1, f"it has {len(outputs)} outputs, and only one is supported")
        with builder.at("output", f"the output of {path}"):
            output = translator.output(outputs[0])
        return builder.finish(output)


def _declared_shape(layer: Layer) -> Sequence[int | None] | None:
    """The shape of one sample, as far as the model states it."""
    if layer.kind in ("Functional", "Model"):
        inputs = layer.ports("input_layers")
        require(len(inputs) == 1, f"it has {len(inputs)} inputs, and only one is supported")
        return _declared_shape(next(part for part in layer.layers if part.name == inputs[0].layer))
    stated = _declared_shape(layer.layers[0]) if layer.layers else None
    return stated or (layer.config["batch_shape"] or [None])[1:] or None


@dataclass
class _Walk:
    translator: Translator
    calls: int = 0

    def run(self, layer: Layer, operands: Sequence[Any], training: bool = False) -> list[Signal]:
        """The outputs of one use of a layer or model."""
        self.calls += 1
        require(self.calls <= MAX_CALLS, f"it uses layers over {MAX_CALLS:,} times")
        if layer.kind == "Sequential":
            for part in layer.layers:
                operands = self.run(part, operands, training)
            return list(operands)
        if layer.kind in MODELS:
            return self._functional(layer, operands, training)
        with self.translator.builder.at(layer.name, str(layer)):
            varies = layer.kind == "BatchNormalization" and layer.config.get("trainable", True)
            require(not (training and varies), "training=True makes it use each batch's statistics")
            return [self.translator.apply(layer, operands)]

    def _functional(self, model: Layer, operands: Sequence[Any], training: bool) -> list[Signal]:
        layers = {layer.name: layer for layer in model.layers}
        calls = {(x.name, n): call for x in model.layers for n, call in enumerate(x.calls)}
        reads = {
            key: [x for x in call.operands if isinstance(x, Port)] for key, call in calls.items()
        }
        outputs = [_output_port(layers[port.layer], port) for port in model.ports("output_layers")]
        # Keras 2 may count a nested model's own graph as its first call. Every call that a file
        # lists is read by something, so the lowest number read is that of the first listed.
        first: dict[str, int] = {}
        for port in [*outputs, *(port for ports in reads.values() for port in ports)]:
            first[port.layer] = min(port.call, first.get(port.layer, port.call))

        def source(port: Port) -> tuple[str, int]:
            return port.layer, port.call - first.get(port.layer, port.call)

        inputs = zip(model.ports("input_layers"), operands, strict=True)
        results = {source(port): [x] for port, x in inputs}
        order = graphlib.TopologicalSorter({key: map(source, reads[key]) for key in calls})
        for key in order.static_order():
            if key not in results:
                call = calls[key]
                arguments = [
                    results[source(x)][x.output] if isinstance(x, Port) else x
                    for x in call.operands
                ]
                results[key] = self.run(layers[key[0]], arguments, training or call.training)
        return [results[source(port)][port.output] for port in outputs]


def _output_port(nested: Layer, port: Port) -> Port:
    """Keras 3 counts a nested functional model's calls from 1 here, and from 0 elsewhere."""
    shifted = nested.kind == "Functional" and any(call.keras3 for call in nested.calls)
    return replace(port, call=port.call - 1) if shifted else port
