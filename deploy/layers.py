"""What a network puts on the chip: its own neurons and synapses, and those that the plan adds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.deploy.plan import Plan, has_synaptic_bias
from snnkit.network import Connection, Graded, Network, Population, SoftResetIF, Sparse

_BIAS_BYTES = 3


@dataclass(eq=False)
class Layer:
    """A population, a relay of one, or the source of a bias."""

    owner: str
    """The population that it is counted with."""
    shape: tuple[int, ...]
    """Channels, rows and columns. A population of any other shape is all channels."""
    repeats: str | None
    """The population whose spikes it sends. With None it fires at every step."""
    level: int
    on_chip: bool = True
    feeds: list[tuple[Layer, Connection]] = field(default_factory=list, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def layers(network: Network) -> list[Layer]:
    """The layers in firing order, each population after its relays and bias."""
    plan = Plan(network)
    own = {
        p.name: Layer(p.name, _box(p), p.name, plan.levels[p.name], p.name != network.input)
        for p in network.firing_order
    }
    found = []
    for name, layer in own.items():
        for connection in network.incoming(name):
            source = own[connection.source]
            for steps in plan.relays(connection):
                relay = Layer(name, source.shape, connection.source, source.level + steps)
                relay.feeds.append(_one_to_one(source))
                found.append(source := relay)
            layer.feeds.append((source, connection))
        neuron = network[name].neuron
        if isinstance(neuron, SoftResetIF):
            layer.feeds.append(_one_to_one(layer))
        if isinstance(neuron, Graded | SoftResetIF) and has_synaptic_bias(neuron):
            constant = Layer(name, (2 * _BIAS_BYTES, 1, 1), None, 0, on_chip=False)
            bias = np.broadcast_to(neuron.bias, network[name].shape).ravel()
            layer.feeds.append((constant, _bias_synapses(bias)))
            found.append(constant)
        found.append(layer)
    return found


def _box(population: Population) -> tuple[int, ...]:
    return population.shape if len(population.shape) == 3 else (population.size, 1, 1)


def _one_to_one(source: Layer) -> tuple[Layer, Connection]:
    return source, _wires(np.arange(source.size), np.arange(source.size))


def _bias_synapses(bias: NDArray[Any]) -> Connection:
    """One synapse for each byte of a bias that is not 0, from a source of that place and sign."""
    targets, places = np.nonzero(np.abs(bias)[:, None] >> 8 * np.arange(_BIAS_BYTES) & 255)
    return _wires(places + _BIAS_BYTES * (bias[targets] < 0), targets)


def _wires(sources: NDArray[Any], targets: NDArray[Any]) -> Connection:
    return Sparse("", "", np.ones(len(sources), np.int32), sources=sources, targets=targets)
