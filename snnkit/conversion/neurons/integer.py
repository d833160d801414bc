"""Builds a layer of neurons that send graded spikes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from snnkit.conversion import equalising
from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import Map
from snnkit.conversion.neurons.wiring import (
    Built,
    Evidence,
    as_field,
    connect,
    from_spikes,
    inherited_unit,
    peaks,
    positive,
    values,
    width,
)
from snnkit.network import Graded, Population, limits
from snnkit.network.quantise import best_step

_MAX_BIAS = 0.9 * limits.STATE.high
"""The largest graded bias, which leaves room to correct it for the weights' rounding."""
Activations = Mapping[str, Tensor]


def graded(
    layer: Layer,
    evidence: Evidence,
    headroom: float,
    largest: float,
    *,
    one_unit: bool = False,
    split: Collection[int] = (),
) -> Built:
    """Build integer neurons. Each channel gets the unit at which its weights fill eight bits.

    At `headroom` times its strongest drive, a typical channel sends a spike of at most `largest`.
    The maps whose index is in `split` get two connections each.
    """
    if layer.selects:
        unit = inherited_unit(layer, evidence)
    else:
        maps = sorted(from_spikes(layer, evidence), key=width, reverse=True)
        peak = peaks(layer, evidence.drive) * headroom
        # A bias that cancels an offset in the sources can be far larger than any drive.
        least = peaks(layer, layer.bias[None]) / _MAX_BIAS
        if one_unit:
            unit, _ = _units(torch.tensor(best_step(maps[0].weights.numpy())), peak.max(), largest)
            least = least.max()
        else:
            unit = _channel_units(layer, evidence, maps, peak, largest)
        # Doubling keeps the weights on their grid.
        unit = unit * (least / unit).clamp(min=1).log2().ceil().exp2()
        unit = layer.spread(unit.expand(layer.shape[0]))
    connections, bias = connect(layer, evidence, unit, split)
    neuron = Graded(relu=layer.relu, bias=as_field(layer, bias.round()))
    return Built(Population(layer.name, layer.shape, neuron), connections, unit, (*sorted(split),))


def _channel_units(
    layer: Layer, evidence: Evidence, maps: list[Map], peak: Tensor, largest: float
) -> Tensor:
    """Start from the widest map's steps, and make room for the other maps and for the readers."""
    step, *others = (torch.tensor(best_step(m.rows(len(peak)).numpy(), per_row=True)) for m in maps)
    noises = []
    if evidence.seen:
        for real in maps:
            power = evidence.seen[real.source].square().mean(0)
            power /= evidence.sources[real.source].unit.square()
            noises.append(equalising.noise(layer, real, power))
        for other, noise in zip(others, noises[1:], strict=True):
            step = equalising.shared(step, noises[0], other, noise, peak)
    for other in others:
        step = torch.where(step > 0, step, other)
    unit, shift = _units(step, peak, largest)
    if noises:
        size = layer.by_channel(layer.activate(evidence.drive)).square().mean((0, 2)).sqrt()
        # The rounding of the weights, and then that of the spike itself.
        error = torch.stack(noises).amax(0) / 2**shift + 1 / 2
        unit = equalising.lifted(unit, error, size, evidence.readers)
    return equalising.snapped(layer, maps, unit)


def _units(step: Tensor, peak: Tensor, largest: float) -> tuple[Tensor, int]:
    """The units, and the right shift that leaves a typical channel's `peak` within `largest`."""
    ratios = (peak / step)[step > 0]
    typical = float(ratios.median()) if len(ratios) else 0
    shift = math.ceil(math.log2(max(typical / largest, 1)))
    # The floor holds a channel that is nearly all bias within its field.
    return positive(torch.maximum(step * 2**shift, peak / (8 * largest))), shift


def response(
    layer: Layer, sources: Mapping[str, Built], built: Built, heard: Activations
) -> Tensor:
    """A graded population's activations when it hears `heard`, without building an engine."""
    neuron = built.population.neuron
    assert isinstance(neuron, Graded)
    total = torch.tensor(neuron.bias).expand(layer.shape).flatten().float()
    for real, connections in zip(layer.maps, built.wired(layer), strict=True):
        spikes = (heard[real.source] / sources[real.source].unit).round()
        for connection in connections:
            total = total + replace(real, weights=values(connection))(spikes).floor()
    return layer.activate(total) * built.unit


def largest_sum(layer: Layer, drive: Tensor, built: Built) -> float:
    """About the most that the layer's main connection adds up, before its exponent applies."""
    main = max(built.connections, key=lambda c: c.weights.size)
    swing = torch.maximum(drive.amax(0) - layer.bias, layer.bias - drive.amin(0))
    return float((swing / built.unit).max() / 2.0**main.weight_exp)
