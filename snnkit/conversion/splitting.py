"""Which maps are worth a second connection for their rounding residue, and what that costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion.dnn import INPUT
from snnkit.conversion.fitting import Fit, Place, network_of
from snnkit.conversion.lowering import Layer, drives, still_read
from snnkit.conversion.neurons import values
from snnkit.deploy.mapping import map_cores
from snnkit.errors import NetworkError


def harms(
    fitted: Fit, samples: NDArray[np.float32], quiet: NDArray[np.float32]
) -> dict[Place, float]:
    """The squared error at the output that each unsplit map's rounding causes on its own."""
    layers, found = fitted.layers, {}
    # The last sample is the quiet one, at which the biases cancel the rounding.
    batch = torch.from_numpy(np.concatenate([fitted.feed.encoder.normalise(samples), quiet]))
    outputs = _onward(layers, {INPUT: batch.flatten(1)})
    for position, (layer, drive, live) in enumerate(drives(layers, batch)):
        part = fitted.parts[layer.name]
        for index, real in enumerate(layer.maps):
            if layer.selects or index in part.split:
                continue
            rounded = replace(real, weights=values(part.connections[index]))
            rounded = rounded.scaled(1 / fitted.parts[real.source].unit, part.unit)
            error = replace(real, weights=rounded.weights - real.weights)(live[real.source])
            error = error - layer.spread(layer.by_channel(error[-1:]).mean((0, 2)))
            changed = {**live, layer.name: layer.activate(drive + error)}
            moved = _onward(layers[position:], changed, 1) - outputs
            found[layer.name, index] = float(moved[:-1].double().square().sum())
    return found


def cheapest(fitted: Fit, harm: Mapping[Place, float], goal: float) -> list[Place]:
    """Maps whose harms add up to `goal`, for few synapses. If none do, all that do any harm."""
    network = fitted.model.network

    def synapses(place: Place) -> int:
        connection = fitted.parts[place[0]].connections[place[1]]
        return connection.count_synapses(*network.shapes(connection))

    chosen, surplus = [], -goal
    for place in sorted(harm, key=lambda p: harm[p] / max(synapses(p), 1), reverse=True):
        if surplus < 0 < harm[place]:
            chosen.append(place)
            surplus += harm[place]
    # The last one may have made some of the earlier ones needless.
    for place in sorted(chosen, key=synapses, reverse=True):
        if harm[place] <= surplus:
            chosen.remove(place)
            surplus -= harm[place]
    return chosen


def cost(fitted: Fit) -> dict[str, Any]:
    """The split layers and, if there are any and the chip can hold them, their cost in cores."""
    names = list(dict.fromkeys(name for name, _ in fitted.split))
    facts: dict[str, Any] = {"split_layers": names}
    if names:
        graded = network_of(fitted.parts)
        residues = {
            id(connection)
            for part in fitted.parts.values()
            for connection in part.connections[len(part.connections) - len(part.split) :]
        }
        kept = [c for c in graded.connections if id(c) not in residues]
        with suppress(NetworkError):
            cores = map_cores(graded).cores
            extra = cores - map_cores(replace(graded, connections=kept)).cores
            if len(fitted.model.network.populations) > len(graded.populations):  # it has relays
                cores = map_cores(fitted.model.network).cores
            facts |= {"cores": cores, "extra_cores": extra}
    return facts


def _onward(layers: Sequence[Layer], live: Mapping[str, Tensor], start: int = 0) -> Tensor:
    """The last layer's activations, given those that `layers[start:]` read."""
    for index in range(start, len(layers)):
        layer = layers[index]
        live = still_read(live, layers[index:]) | {layer.name: layer.activate(layer.drive(live))}
    return live[layers[-1].name]
