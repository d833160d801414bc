"""Builds a model layer by layer, fitting each to the spikes that those before it really send."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion import neurons
from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.dnn import INPUT
from snnkit.conversion.inputs import as_rates, relayed, spike_encoder
from snnkit.conversion.lowering import Layer, drives, still_read
from snnkit.conversion.neurons import MAX_SUM, Built, Evidence
from snnkit.conversion.refit import refit
from snnkit.conversion.widening import widened
from snnkit.encoding import GradedImage
from snnkit.encoding.images import INPUT_PEAK
from snnkit.engine import Engine
from snnkit.errors import ConversionError
from snnkit.model import Last, Model, Sum
from snnkit.network import Input, Network, Population

_RECORDED_VALUES = 1 << 24
_RATE_INPUT_PEAK = 1 << 11
"""From larger spikes, no weight exponent would reach down to a binary neuron's threshold."""
_FEWEST_LEVELS = 32
"""The smallest peak of input spikes that graded coding can follow."""
_GRADED_ROOM = 30
_RATE_ROOM = 8

Place = tuple[str, int]
"""A layer's name, and the index of one of its maps."""


@dataclass(frozen=True, eq=False)
class _Feed:
    """The input as the first layers get it, behind any relays.

    `encoder` gives their units and steps. `binary`, if there is one, gives their spikes.
    """

    encoder: GradedImage
    binary: Callable[[NDArray[np.float32]], NDArray[Any]] | None = None

    def __call__(self, samples: NDArray[np.float32]) -> NDArray[Any]:
        return (self.binary or self.encoder)(samples)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what ties its populations to the layers that they stand for.

    `peak` is the largest input spike.
    """

    model: Model
    feed: _Feed
    layers: Sequence[Layer]
    parts: Mapping[str, Built]
    headroom: float
    peak: float = INPUT_PEAK

    @property
    def split(self) -> list[Place]:
        """The maps that have two connections."""
        return [(name, index) for name, part in self.parts.items() for index in part.split]


def fit(
    layers: Sequence[Layer],
    data: Calibration,
    coding: Coding,
    headroom: float,
    *,
    split: Collection[Place] = (),
    peak: float = INPUT_PEAK,
) -> Fit:
    """Convert `layers` under `coding`, with two connections for the maps in `split`.

    Every neuron can take `headroom` times the strongest drive that the fitted samples give it.
    Input spikes go up to `peak` at most.
    """
    is_rate = coding.kind == "rate"
    if is_rate and coding.reset == "soft":
        layers = widened(layers)
    peak = _RATE_INPUT_PEAK if is_rate else min(peak, INPUT_PEAK * 2 / headroom)
    while True:
        feed = _feed(data, coding, peak)
        parts, largest_sum = _build(layers, data, feed, coding, headroom, peak, split)
        if largest_sum <= MAX_SUM or peak <= _RATE_INPUT_PEAK:
            break
        peak = max(peak / 2 ** math.ceil(math.log2(largest_sum / MAX_SUM)), _RATE_INPUT_PEAK)
    network, unit = network_of(parts), float(parts[layers[-1].name].unit[0])
    readout = Sum(unit / coding.steps) if is_rate or coding.input == "graded" else Last(unit)
    if coding.input == "graded":
        model = Model(network, feed.encoder, readout)
    else:
        model = Model(relayed(network, coding), spike_encoder(data, coding), readout)
    return Fit(model, feed, layers, parts, headroom, peak)


def _feed(data: Calibration, coding: Coding, peak: float) -> _Feed:
    is_rate = coding.kind == "rate"
    if coding.input == "graded":
        serves = (1 / _RATE_ROOM, _RATE_ROOM) if is_rate else (_FEWEST_LEVELS / peak, _GRADED_ROOM)
        scale = np.multiply(data.encoder.scale, peak)
        return _Feed(replace(data.encoder, steps=coding.steps, scale=scale, serves=serves))
    if not is_rate:
        return _Feed(replace(data.encoder, scale=coding.steps))  # the count at the last step
    coder = spike_encoder(data, coding)
    return _Feed(replace(data.encoder, steps=coding.steps), lambda x: as_rates(coder(x), coding))


def _build(
    layers: Sequence[Layer],
    data: Calibration,
    feed: _Feed,
    coding: Coding,
    headroom: float,
    peak: float,
    split: Collection[Place],
) -> tuple[dict[str, Built], float]:
    """Build the populations, for input spikes up to `peak`. Give the largest graded sum too."""
    is_rate, encoder = coding.kind == "rate", feed.encoder
    scales = torch.tensor(encoder.scale).expand(encoder.shape[0])
    unit = 1 / scales.repeat_interleave(math.prod(encoder.shape[1:]))
    source = Population(INPUT, encoder.shape, Input(graded=not feed.binary))
    parts = {INPUT: Built(source, (), unit)}
    # A bias fitted to the data would swamp fainter input. Graded coding needs none, and is made
    # exact at the quietest input, so that its error shrinks with the signal.
    samples = data.fitted if is_rate else data.quiet
    feed = feed if is_rate else _Feed(replace(encoder, mean=0, std=1))
    heard = {INPUT: _mean_input(feed, samples) * unit}
    binary = _binary_layers(layers, steady_input=not feed.binary) if is_rate else set()
    largest_spike, largest_sum = peak * (4 if is_rate else headroom), 0.0

    normalised = torch.from_numpy(encoder.normalise(data.fitted))
    for index, (layer, drive, seen) in enumerate(drives(layers, normalised)):
        if not drive.sum(dtype=torch.float64).isfinite():
            raise ConversionError(f"the DNN's layer {layer.name!r} gives NaN or infinite values")
        is_output = layer is layers[-1]
        heard = still_read(heard, layers[index:])
        if is_rate and not layer.selects:
            heard |= _listen(parts, feed, samples, set(layer.sources) - set(heard))
            layer = refit(layer, heard, drive)
        readers = [m for later in layers[index:] for m in later.maps if m.source == layer.name]
        evidence = Evidence(parts, drive, heard, {} if is_rate else seen, readers)
        if layer.name in binary:
            built = neurons.spiking(layer, evidence, coding, headroom)
        else:
            # With one unit for all outputs, the largest integer on the chip is the decision.
            built = neurons.graded(
                layer,
                evidence,
                headroom,
                largest_spike,
                one_unit=is_output,
                split=[which for name, which in split if name == layer.name],
            )
            largest_sum = max(largest_sum, neurons.largest_sum(layer, drive, built))
        parts[layer.name] = built
        if not is_rate:
            heard[layer.name] = neurons.response(layer, parts, built, heard)
    return parts, largest_sum


def _binary_layers(layers: Sequence[Layer], *, steady_input: bool) -> set[str]:
    """Under rate coding, every rectified layer but those inside a max pool of steady input.

    There the maximum can be taken exactly, on currents, before anything has fired.
    """
    steady, binary = {INPUT} if steady_input else set(), set()
    for layer in layers:
        is_steady = steady.issuperset(layer.sources)
        pooled = all(other.selects for other in layers if layer.name in other.sources)
        if layer.relu and not (is_steady and pooled):
            binary.add(layer.name)
        elif is_steady:
            steady.add(layer.name)
    return binary


def network_of(parts: Mapping[str, Built]) -> Network:
    connections = [c for part in parts.values() for c in part.connections]
    return Network([part.population for part in parts.values()], connections)


def _mean_input(feed: _Feed, samples: NDArray[np.float32]) -> Tensor:
    """The input's mean spike over the steps, `[samples, size]`."""
    if not feed.binary:
        return torch.tensor(feed(samples)[:, 0]).flatten(1)
    batches = np.array_split(samples, -(-samples.size * feed.encoder.steps // _RECORDED_VALUES))
    means = [feed(batch).mean(axis=1, dtype=np.float32) for batch in batches]
    return torch.from_numpy(np.concatenate(means)).flatten(1)


def _listen(
    parts: Mapping[str, Built], feed: _Feed, samples: NDArray[np.float32], names: Collection[str]
) -> dict[str, Tensor]:
    """Run the network so far, and decode the named populations to `[samples, size]`."""
    if not names:
        return {}
    engine, steps = Engine(network_of(parts)), feed.encoder.steps
    heard = {name: torch.empty(len(samples), len(parts[name].unit)) for name in names}
    per_step = sum(values.shape[1] for values in heard.values())
    batch = max(1, _RECORDED_VALUES // (steps * (per_step + samples[0].size * bool(feed.binary))))
    for start in range(0, len(samples), batch):
        run = engine.run(feed(samples[start : start + batch]), record=names)
        for name, sent in run.spikes.items():
            total = sent.sum(axis=1, dtype=np.float32).reshape(len(sent), -1)
            heard[name][start : start + batch] = torch.from_numpy(total)
    return {name: heard[name].mul_(parts[name].unit / steps) for name in names}
