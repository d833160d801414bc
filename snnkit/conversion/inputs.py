"""What lets a network work from binary input spikes: intensities, a latch and a counter."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import INPUTS, Coding
from snnkit.conversion.dnn import INPUT, Affine, Dnn, Node
from snnkit.encoding import GradedImage, PoissonImage, SpikeImage
from snnkit.network import LIF, Input, Network, Neuron, Population, Sigma, Sparse, limits

_RESCALED = "input range"
_SERVES = (1 / 8, 4)
"""A spike code has few levels to spare for fainter input, and clips stronger input."""


def on_intensities(dnn: Dnn, data: Calibration) -> tuple[Dnn, Calibration]:
    """Give a DNN that does the same on intensities from 0 to 1, and the data as it sees them.

    The way back to the DNN's own units then folds into its first weights and biases.
    """
    plain, (low, high) = data.encoder, data.bounds
    spread = (-1, *(1,) * (len(plain.shape) - 1))
    width = np.where(high > low, high - low, np.maximum(np.abs(low), 1))
    scale = (width / plain.std).astype(np.float32).reshape(spread)
    shift = ((low - plain.mean) / plain.std).astype(np.float32).reshape(spread)
    first = Node(_RESCALED, Affine(scale, shift), (INPUT,), dnn.input_shape)
    others = (
        replace(node, inputs=tuple(_RESCALED if name == INPUT else name for name in node.inputs))
        for node in dnn.nodes
    )
    encoder = GradedImage(plain.shape, 1, 1, low, width, span=plain.span)
    data = replace(data, encoder=encoder, quiet=(data.quiet - shift) / scale)
    return replace(dnn, nodes=(first, *others)), data


def spike_encoder(data: Calibration, coding: Coding) -> SpikeImage:
    """The encoder of the intensities that `on_intensities` has left in `data`."""
    plain, kind = data.encoder, INPUTS[coding.input]
    assert issubclass(kind, SpikeImage)
    ends = plain.mean, np.add(plain.mean, plain.std)
    encoder = kind(plain.shape, coding.steps, *ends, span=plain.span, serves=_SERVES)
    return replace(encoder, seed=data.seed) if isinstance(encoder, PoissonImage) else encoder


def as_rates(spikes: NDArray[Any], coding: Coding) -> NDArray[Any]:
    """Input spikes as they leave the latch, if there is one."""
    return np.logical_or.accumulate(spikes, axis=1) if coding.input == "first-spike" else spikes


def relayed(network: Network, coding: Coding) -> Network:
    """Give a network that was built for rates or counts the relays that make them from spikes.

    A latch fires from its first input on, so an early spike becomes a high rate. A counter sends
    the number of spikes so far, which at the last step is the graded input.
    """
    shape = network.input_shape
    relays: list[tuple[str, Neuron, int]] = []
    if coding.input == "first-spike":
        # The current keeps the spike, and decays too slowly to fall to the threshold in any run.
        relays.append(("input latch", LIF(1, du=0, dv=limits.DECAY.high), 255))
    if coding.kind == "graded":
        relays.append(("input count", Sigma(), 1))
    populations, wires = [Population(INPUT, shape, Input())], []
    each = np.arange(math.prod(shape), dtype=np.int32)
    for name, neuron, weight in relays:
        weights = np.full(len(each), weight)
        wires.append(Sparse(populations[-1].name, name, weights, sources=each, targets=each))
        populations.append(Population(name, shape, neuron))
    last = populations[-1].name
    return Network(
        [*populations, *(p for p in network.populations if p.name != INPUT)],
        [
            *wires,
            *(replace(c, source=last) if c.source == INPUT else c for c in network.connections),
        ],
    )
