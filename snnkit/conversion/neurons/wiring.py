"""What both kinds of neuron share: the evidence on a layer, its units, and its connections."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import Map
from snnkit.conversion.rounding import rerounded
from snnkit.network import Connection, Population, limits
from snnkit.network.quantise import Quantised, quantise

MAX_SUM = 1 << 29
"""The largest sum on the calibration data, which leaves two of the 32 bits spare."""


class Built(NamedTuple):
    """`connections` has one for each of the layer's maps, and then one for each that is `split`."""

    population: Population
    connections: tuple[Connection, ...]
    unit: Tensor
    """For each neuron, the activation that a spike of 1 at every step stands for."""
    split: tuple[int, ...] = ()
    """The maps, by index, whose rounding residue has a connection of its own."""

    def wired(self, layer: Layer) -> list[list[Connection]]:
        """The one or two connections of each of the layer's maps."""
        count = len(layer.maps)
        residues = dict(zip(self.split, self.connections[count:], strict=True))
        return [
            [main, residues[index]] if index in residues else [main]
            for index, main in enumerate(self.connections[:count])
        ]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a layer met on the calibration samples."""

    sources: Mapping[str, Built]
    drive: Tensor
    """Its drive in the DNN, `[samples, size]`."""
    heard: Mapping[str, Tensor]
    """Its sources' activations in the spiking network, at which the weights' rounding is to cancel.

    A max pool has no need of them.
    """
    seen: Mapping[str, Tensor]
    """Under graded coding, its sources' activations in the DNN, which guide that rounding."""
    readers: Sequence[Map] = ()
    """The maps that read it."""


def connect(
    layer: Layer, evidence: Evidence, unit: Tensor, split: Collection[int] = ()
) -> tuple[tuple[Connection, ...], Tensor]:
    """Quantise the maps to sums in `unit`. Give the bias that cancels their mean error too."""
    mains, residues, bias = [], [], layer.bias / unit
    for index, real in enumerate(from_spikes(layer, evidence)):
        real = real.scaled(after=1 / unit)
        source_unit = evidence.sources[real.source].unit
        parts, rest, least_exp = [], real, None
        if index in split:
            parts = [quantise(real.weights.numpy(), least_exp=limits.WEIGHT_EXP.low)]
            rest = replace(real, weights=real.weights - values(parts[0]))
            # The residue has a 32-bit sum of its own, in its far finer steps.
            largest = float(rest(evidence.seen[real.source] / source_unit).abs().max())
            least_exp = math.ceil(math.log2(max(largest, 1) / MAX_SUM))
        parts.append(quantise(rest.weights.numpy(), least_exp=least_exp))
        if not layer.selects and real.source in evidence.seen:
            swings = evidence.seen[real.source] - evidence.heard[real.source]
            parts[-1] = rerounded(layer, rest, parts[-1], swings.div_(source_unit))
        mains.append(real.connection(layer.name, parts[0]))
        residues += [real.connection(layer.name, part) for part in parts[1:]]
        if not layer.selects:
            spikes = evidence.heard[real.source].mean(0) / source_unit
            lost = replace(real, weights=real.weights - sum(map(values, parts)))
            # Each connection's right shift rounds down on its own.
            floored = sum(max(0, 1 - 2.0**part.weight_exp) / 2 for part in parts)
            bias = bias + layer.spread(layer.by_channel(lost(spikes[None])).mean((0, 2))) + floored
    return (*mains, *residues), bias


def values(weights: Connection | Quantised) -> Tensor:
    """The real weights that integers and their exponent stand for."""
    return torch.from_numpy(Quantised(weights.weights, weights.weight_exp).values)


def from_spikes(layer: Layer, evidence: Evidence) -> list[Map]:
    """The layer's maps, taking spikes in place of activations."""
    return [m.scaled(before=evidence.sources[m.source].unit) for m in layer.maps]


def width(real: Map) -> tuple[bool, int]:
    return real.weights.ndim > 1, real.weights.numel()


def peaks(layer: Layer, drive: Tensor) -> Tensor:
    """Each channel's strongest drive, up or down."""
    channels = layer.by_channel(drive)
    return torch.maximum(channels.amax((0, 2)), -channels.amin((0, 2)))


def inherited_unit(layer: Layer, evidence: Evidence) -> Tensor:
    return layer.spread(evidence.sources[layer.sources[0]].unit.reshape(layer.shape[0], -1)[:, 0])


def positive(unit: Tensor) -> Tensor:
    """Give a channel that is always zero the smallest unit of the others, as any will do."""
    known = unit[unit > 1e-20]
    return unit.clamp(min=float(known.min()) if len(known) else 1.0)


def as_field(layer: Layer, numbers: Tensor) -> NDArray[Any]:
    """Shape one number for each neuron, as one for each channel if that is all there is."""
    channels = numbers.reshape(layer.shape[0], -1)
    if (channels == channels[:, :1]).all():
        return channels[:, 0].reshape(-1, *(1,) * (len(layer.shape) - 1)).numpy()
    return numbers.reshape(layer.shape).numpy()
