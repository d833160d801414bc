"""The eight bits in which the chip stores a weight, and models with some of them flipped.

A connection with weights of both signs stores half of each in two's complement, so that bit 7 is
the sign. One whose weights share a sign stores their magnitudes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.model import Model
from snnkit.network import Connection, Network

BITS = 8


class Flip(NamedTuple):
    """Bit `bit`, from 0 for the least, of `network.connections[connection].weights.flat[weight]`."""

    connection: int
    weight: int
    bit: int


Flips = Iterable[Flip] | NDArray[np.integer[Any]]
"""Flips, or an array with a row for each."""


def stored(connection: Connection) -> NDArray[np.uint8]:
    """The byte of each weight."""
    weights = connection.weights
    return (np.abs(weights) if _sign(connection) else weights >> 1).astype(np.uint8)


def weights_of(connection: Connection, stored: NDArray[np.uint8]) -> NDArray[np.int32]:
    """What these bytes mean in `connection`."""
    sign = _sign(connection)
    return stored.astype(np.int32) * sign if sign else stored.view(np.int8).astype(np.int32) * 2


def flipped_network(network: Network, flips: Flips) -> Network:
    """A copy with these bits inverted. One that is named twice is inverted twice."""
    rows = np.array(flips if isinstance(flips, np.ndarray) else list(flips), np.intp).reshape(-1, 3)
    connections = list(network.connections)
    for index in np.unique(rows[:, 0]):
        _, places, bits = rows[rows[:, 0] == index].T
        memory = stored(old := connections[index])
        np.bitwise_xor.at(memory.reshape(-1), places, (1 << bits).astype(np.uint8))
        connections[index] = replace(old, weights=weights_of(old, memory))
    return replace(network, connections=connections)


def flipped(model: Model, flips: Flips) -> Model:
    """An ordinary model with these bits inverted. The original stays as it is."""
    return replace(model, network=flipped_network(model.network, flips))


def _sign(connection: Connection) -> int:
    """The sign that all its weights share, or 0."""
    weights = connection.weights
    return 1 if weights.min(initial=0) >= 0 else -1 if weights.max() <= 0 else 0
