"""Empties the channels that a large negative bias keeps from ever firing.

Room for such a bias makes a channel's unit huge, and with it the weights that read the channel,
which would leave no bits for the other weights of their connection.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.lowering import Layer, drives

_STRONGER = 32
"""Input this many times the calibration data's is more than any converted network serves."""
_WORST_CASES = 2


def silenced(layers: Sequence[Layer], data: Calibration) -> tuple[Layer, ...]:
    """Give layers that compute the same, with neither weights nor bias in such channels."""
    samples = torch.from_numpy(data.encoder.normalise(data.fitted))
    return tuple(_silenced(*each) for each in drives(layers, samples))


def _silenced(layer: Layer, drive: Tensor, seen: Mapping[str, Tensor]) -> Layer:
    def out_of_reach(reach: Tensor) -> Tensor:
        return layer.by_channel((layer.bias + reach < 0)[None]).all(2)[0]

    swing = torch.maximum(drive.amax(0) - layer.bias, layer.bias - drive.amin(0))
    dead = out_of_reach(_STRONGER * swing)
    if not (layer.relu and dead.any()):
        return layer
    # A channel may wait for sources that these samples leave quiet, so let all be at their peak.
    peaks = {name: seen[name].abs().max().expand_as(seen[name][:1]) for name in layer.sources}
    worst = torch.cat([replace(m, weights=m.weights.abs())(peaks[m.source]) for m in layer.maps])
    kept = layer.spread(~(dead & out_of_reach(_WORST_CASES * worst.sum(0)))).float()
    maps = tuple(m.scaled(after=kept) for m in layer.maps)
    return replace(layer, maps=maps, bias=layer.bias * kept)
