"""Builds a model layer by layer, fitting each to the spikes that those before it really send."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion import neurons
from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.dnn import INPUT
from snnkit.conversion.lowering import Layer, drives, still_read
from snnkit.conversion.neurons import Built, Evidence
from snnkit.conversion.refit import refit
from snnkit.conversion.widening import widened
from snnkit.encoding import GradedImage
from snnkit.encoding.images import INPUT_PEAK
from snnkit.engine import Engine
from snnkit.errors import ConversionError
from snnkit.model import Model, Sum
from snnkit.network import Input, Network, Population

_RECORDED_VALUES = 1 << 24
_RATE_INPUT_PEAK = 1 << 11
"""From larger spikes, no weight exponent would reach down to a binary neuron's threshold."""
_MAX_SUM = 1 << 29
"""The largest sum on the calibration data, which leaves two of the 32 bits spare."""
_FEWEST_LEVELS = 32
"""The smallest peak of input spikes that graded coding can follow."""
_GRADED_ROOM = 30
_RATE_ROOM = 8


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what ties its populations to the layers that they stand for."""

    model: Model
    encoder: GradedImage
    layers: Sequence[Layer]
    parts: Mapping[str, Built]
    headroom: float

    def layer_errors(self, samples: NDArray[np.float32]) -> Iterator[tuple[str, float]]:
        """Yield the name and relative RMS error of each layer that is no part of a max pool."""
        normalised = torch.from_numpy(self.encoder.normalise(samples))
        for layer, drive, _ in drives(self.layers, normalised):
            if not layer.selects:
                wanted = layer.activate(drive)
                got = _listen(self.parts, self.encoder(samples), [layer.name])[layer.name]
                yield layer.name, float((got - wanted).norm() / wanted.norm().clamp(min=1e-20))


def fit(layers: Sequence[Layer], data: Calibration, coding: Coding, headroom: float) -> Fit:
    """Convert `layers` under `coding`.

    Every neuron can take `headroom` times the strongest drive that the fitted samples give it.
    """
    is_rate = coding.kind == "rate"
    if is_rate and coding.reset == "soft":
        layers = widened(layers)
    peak = _RATE_INPUT_PEAK if is_rate else INPUT_PEAK * 2 / headroom
    while True:
        serves = (1 / _RATE_ROOM, _RATE_ROOM) if is_rate else (_FEWEST_LEVELS / peak, _GRADED_ROOM)
        scale = np.multiply(data.encoder.scale, peak)
        encoder = replace(data.encoder, steps=coding.steps, scale=scale, serves=serves)
        parts, largest_sum = _build(layers, data, encoder, coding, headroom, peak)
        if largest_sum <= _MAX_SUM or peak <= _RATE_INPUT_PEAK:
            break
        peak = max(peak / 2 ** math.ceil(math.log2(largest_sum / _MAX_SUM)), _RATE_INPUT_PEAK)
    readout = Sum(scale=float(parts[layers[-1].name].unit[0]) / coding.steps)
    return Fit(Model(_network(parts), encoder, readout), encoder, layers, parts, headroom)


def _build(
    layers: Sequence[Layer],
    data: Calibration,
    encoder: GradedImage,
    coding: Coding,
    headroom: float,
    peak: float,
) -> tuple[dict[str, Built], float]:
    """Build the populations, for input spikes up to `peak`. Give the largest graded sum too."""
    is_rate = coding.kind == "rate"
    unit = 1 / torch.tensor(encoder.scale).repeat_interleave(math.prod(encoder.shape[1:]))
    parts = {INPUT: Built(Population(INPUT, encoder.shape, Input(graded=True)), (), unit)}
    # A bias fitted to the data would swamp fainter input. Graded coding needs none, and is made
    # exact at the quietest input, so that its error shrinks with the signal.
    quiet = replace(encoder, mean=0, std=1)(data.quiet)
    spikes = encoder(data.fitted) if is_rate else quiet
    heard = {INPUT: torch.tensor(spikes[:, 0]).flatten(1) * unit}
    binary = _binary_layers(layers) if is_rate else set()
    largest_spike, largest_sum = peak * (4 if is_rate else headroom), 0.0

    normalised = torch.from_numpy(encoder.normalise(data.fitted))
    for index, (layer, drive, seen) in enumerate(drives(layers, normalised)):
        if not drive.sum(dtype=torch.float64).isfinite():
            raise ConversionError(f"the DNN's layer {layer.name!r} gives NaN or infinite values")
        is_output = layer is layers[-1]
        heard = still_read(heard, layers[index:])
        if not layer.selects:
            heard |= _listen(parts, spikes, set(layer.sources) - set(heard))
            layer = refit(layer, heard, drive) if is_rate else layer
        evidence = Evidence(parts, drive, heard, {} if is_rate else seen)
        if layer.name in binary:
            built = neurons.spiking(layer, evidence, coding, headroom)
        else:
            # With one unit for all outputs, the largest integer on the chip is the decision.
            built = neurons.graded(layer, evidence, headroom, largest_spike, one_unit=is_output)
            largest_sum = max(largest_sum, neurons.largest_sum(layer, drive, built))
        parts[layer.name] = built
    return parts, largest_sum


def _binary_layers(layers: Sequence[Layer]) -> set[str]:
    """Under rate coding, every rectified layer but those inside a max pool of steady input.

    There the maximum can be taken exactly, on currents, before anything has fired.
    """
    steady, binary = {INPUT}, set()
    for layer in layers:
        is_steady = steady.issuperset(layer.sources)
        pooled = all(other.selects for other in layers if layer.name in other.sources)
        if layer.relu and not (is_steady and pooled):
            binary.add(layer.name)
        elif is_steady:
            steady.add(layer.name)
    return binary


def _network(parts: Mapping[str, Built]) -> Network:
    connections = [c for part in parts.values() for c in part.connections]
    return Network([part.population for part in parts.values()], connections)


def _listen(
    parts: Mapping[str, Built], spikes: NDArray[np.int32], names: Collection[str]
) -> dict[str, Tensor]:
    """Run the network so far, and decode the named populations to `[samples, size]`."""
    if not names:
        return {}
    engine = Engine(_network(parts))
    heard = {name: torch.empty(len(spikes), len(parts[name].unit)) for name in names}
    per_sample = spikes.shape[1] * sum(values.shape[1] for values in heard.values())
    batch = max(1, _RECORDED_VALUES // per_sample)
    for start in range(0, len(spikes), batch):
        for name, sent in engine.run(spikes[start : start + batch], record=names).spikes.items():
            total = sent.sum(axis=1, dtype=np.float32).reshape(len(sent), -1)
            heard[name][start : start + batch] = torch.from_numpy(total)
    return {name: heard[name].mul_(parts[name].unit / spikes.shape[1]) for name in names}
