"""Pools that tile their input: telling one in a `Network`, and writing one as a grouped conv."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.network import Connection, Network
from snnkit.network.connections import Shape


def pool_size(network: Network, link: Connection) -> tuple[int, int] | None:
    """The height and width of the tiles, if the connection sums each with one weight."""
    source, target = network.shapes(link)
    if not (len(source) == len(target) == 3 and source[0] == target[0]):
        return None
    if link.count_synapses(source, target) != math.prod(source) or np.ptp(link.weights):
        return None
    wires = link.synapses(source, target, zeros=True)
    channel, y, x = np.unravel_index(wires.sources, source)
    first = wires.targets == 0
    tall, wide = (int(axis[first].max(initial=0)) + 1 for axis in (y, x))
    reached = np.unravel_index(wires.targets, target)
    tiled = np.array_equal(reached, (channel, y // tall, x // wide))
    covered = target[1:] == (-(-source[1] // tall), -(-source[2] // wide))
    return (tall, wide) if tiled and covered else None


def pool_kernel(
    tile: NDArray[Any], source: Shape, target: Shape
) -> tuple[NDArray[Any], dict[str, Any]]:
    """The weights and geometry of a conv that weighs each tile so, the last ones cut short.

    A conv pads both ends, so the kernel starts with as many zeros as the padding has.
    """
    padding = [max(0, target[1 + a] * tile.shape[a] - source[1 + a]) for a in (0, 1)]
    kernel = np.pad(tile, [(rows, 0) for rows in padding])
    geometry = {"stride": tile.shape, "padding": padding, "dilation": (1, 1), "groups": source[0]}
    return np.tile(kernel, (source[0], 1, 1, 1)), geometry
