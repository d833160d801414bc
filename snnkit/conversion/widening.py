"""Repeats the neurons of a narrow last hidden layer, which in few steps is a bottleneck.

In 8 steps a neuron tells 9 values apart. Wide layers average that error away, but the one that
feeds the output is often small, and its error goes straight into the decision.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import ConvMap, DenseMap

_MAX_COPIES = 4
_BUDGET = 1 / 8
"""The share by which the copies may raise the number of synapses."""


def widened(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Give layers that compute the same, with as many copies as the budget allows."""
    if len(layers) < 2:
        return layers
    *earlier, hidden, output = layers
    match hidden.maps, output.maps:
        case [DenseMap() | ConvMap(groups=1) as into], [DenseMap() as out] if hidden.relu:
            spare = _BUDGET * sum(map(_synapses, layers))
            copies = min(_MAX_COPIES, 1 + int(spare / (_synapses(hidden) + _synapses(output))))
        case _:
            return layers
    channels = hidden.shape[0]
    shares = hidden.by_channel(out.weights).repeat_interleave(copies, 1) / copies
    hidden = replace(
        hidden,
        shape=(channels * copies, *hidden.shape[1:]),
        maps=(replace(into, weights=into.weights.repeat_interleave(copies, 0)),),
        bias=hidden.bias.reshape(channels, -1).repeat_interleave(copies, 0).flatten(),
        copies=copies,
    )
    return *earlier, hidden, replace(output, maps=(replace(out, weights=shares.flatten(1)),))


def _synapses(layer: Layer) -> int:
    places = len(layer.bias) // layer.shape[0]
    return sum(m.weights.numel() * (places if isinstance(m, ConvMap) else 1) for m in layer.maps)
