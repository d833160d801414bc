"""Copies of a small network side by side, so that one step of Lava serves several samples.

Each process adds a fixed time to a step of the simulator, and in a small network little else does.
"""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from snnkit.network import Connection, Conv, Network, Population, Sparse

_MOST_COPIES, _FEWEST_COPIES = 32, 4
_MOST_SYNAPSES, _MOST_NEURONS = 2_000_000, 40_000
_FEWEST_ROUNDS = 8
"""With fewer samples for each copy, compiling the larger network is not repaid."""


def copies_for(network: Network, batch: int) -> int:
    """How many copies run a batch soonest."""
    if any(connection.max_delay for connection in network.connections):
        return 1  # Lava's delays cost by the synapse, at every step
    size = sum(population.size for population in network.populations)
    room = min(_MOST_SYNAPSES // max(1, network.synapses), _MOST_NEURONS // size)
    copies = min(_MOST_COPIES, room, batch // _FEWEST_ROUNDS)
    return copies if copies >= _FEWEST_COPIES else 1


def tiled(network: Network, copies: int) -> Network:
    """Each population holds its copies one after another along its first axis. No delays."""
    populations = [_population(population, copies) for population in network.populations]
    connections = [_connection(network, connection, copies) for connection in network.connections]
    return Network(populations, connections, network.output)


def _repeated(values: Any, shape: tuple[int, ...], copies: int) -> Any:
    return np.concatenate([np.broadcast_to(values, shape)] * copies) if np.ndim(values) else values


def _population(population: Population, copies: int) -> Population:
    neuron, (first, *rest) = population.neuron, population.shape
    values = {f.name: getattr(neuron, f.name) for f in fields(neuron)}
    repeated = {name: _repeated(value, population.shape, copies) for name, value in values.items()}
    return Population(population.name, (copies * first, *rest), replace(neuron, **repeated))


def _connection(network: Network, c: Connection, copies: int) -> Connection:
    source, target = network[c.source], network[c.target]
    if isinstance(c, Conv):
        weights = _repeated(c.weights, c.weights.shape, copies)
        return replace(c, weights=weights, groups=copies * c.groups, delay=0, axon_delay=0)
    wires = c.synapses(source.shape, target.shape, zeros=not c.weights.any())
    copy = np.arange(copies)[:, None]
    return Sparse(
        c.source,
        c.target,
        np.tile(wires.weights, copies),
        sources=(copy * source.size + wires.sources).ravel(),
        targets=(copy * target.size + wires.targets).ravel(),
        weight_exp=c.weight_exp,
    )
