"""The eight bits in which the chip stores a weight, and models with some of them flipped.

A connection with weights of both signs stores half of each in two's complement, so that bit 7 is
the sign. One whose weights share a sign stores their magnitudes. Of narrow weights only the top
`weight_bits` are stored, and these keep their numbers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.program import as_bytes
from snnkit.errors import OptionError
from snnkit.model import Model
from snnkit.model.provenance import superseded
from snnkit.network import Connection, Network, limits

BITS = 8


class Flip(NamedTuple):
    """A bit, from 0 for the least, of `network.connections[connection].weights.flat[weight]`."""

    connection: int
    weight: int
    bit: int


Flips = Iterable[Flip] | NDArray[np.integer[Any]]
"""Flips, or an array with a row for each."""


def stored(connection: Connection) -> NDArray[np.uint8]:
    """The byte of each weight."""
    return as_bytes(connection.weights)[0].view(np.uint8)


def lowest_bit(connection: Connection) -> int:
    """The least bit that the chip stores. No fault can reach those below it."""
    return BITS - connection.weight_bits


def weights_of(connection: Connection, stored: NDArray[np.uint8]) -> NDArray[np.int32]:
    """What these bytes mean in `connection`."""
    weights = connection.weights
    _, mask, scale = as_bytes(np.array([weights.min(initial=0), weights.max(initial=0)]))
    return (stored.view(np.int8).astype(np.int32) & mask) * scale


def flipped_network(network: Network, flips: Flips) -> Network:
    """A copy with these bits inverted. One that is named twice is inverted twice.

    Give all flips in one call: if they leave a connection with one sign, the copy stores it anew.
    """
    rows = _rows(flips)
    connections = list(network.connections)
    _check("connection", rows[:, 0], len(connections), "the network")
    _check("bit", rows[:, 2], BITS, "a weight")
    for index in np.flatnonzero(np.bincount(rows[:, 0])):
        old, chosen = connections[index], rows[:, 0] == index
        places, bits = rows[:, 1][chosen], rows[:, 2][chosen]
        _check("weight", places, old.weights.size, str(old))
        memory = stored(old)
        np.bitwise_xor.at(memory.reshape(-1), places, (1 << bits).astype(np.uint8))
        connections[index], *more = _holding(old, weights_of(old, memory))
        connections += more
    return replace(network, connections=connections)


def flipped(model: Model, flips: Flips) -> Model:
    """An ordinary model with these bits inverted. The original stays as it is.

    The scores in its provenance no longer hold, so the old provenance moves to `before_flips`.
    """
    rows, old = _rows(flips), model.provenance
    facts = superseded(model, "before_flips") | {"flips": old.get("flips", 0) + len(rows)}
    return replace(model, network=flipped_network(model.network, rows), provenance=facts)


def _holding(old: Connection, weights: NDArray[np.int32]) -> list[Connection]:
    """Connections that deliver `weights` in place of `old`'s.

    Only weights of both signs can hold -256. If no positive one is left they are still all even,
    so their halves deliver the same: with one more bit of exponent, or failing that, twice.
    """
    if weights.min() >= limits.ONE_SIGNED_WEIGHT.low or weights.max() > 0:
        return [replace(old, weights=weights)]
    if old.weight_exp < limits.WEIGHT_EXP.high:
        return [replace(old, weights=weights >> 1, weight_exp=old.weight_exp + 1)]
    return [replace(old, weights=weights >> 1)] * 2


def _rows(flips: Flips) -> NDArray[np.intp]:
    refusal = OptionError("each flip must be three whole numbers: connection, weight and bit")
    try:
        rows = np.asarray(flips if isinstance(flips, np.ndarray) else list(flips))
    except (TypeError, ValueError):
        raise refusal from None
    if rows.size and (rows.dtype.kind not in "iu" or rows.shape[-1:] != (3,)):
        raise refusal
    return rows.astype(np.intp, copy=False).reshape(-1, 3)


def _check(kind: str, indices: NDArray[np.intp], count: int, owner: str) -> None:
    if (wrong := indices[(indices < 0) | (indices >= count)]).size:
        raise OptionError(f"cannot flip {kind} {wrong[0]}: {owner} has {kind}s 0 to {count - 1}")
