"""The facts about a model that need no data: its layers, its size, its provenance."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

import numpy as np

from snnkit.model.model import Model
from snnkit.network import Network, Population, limits
from snnkit.network.record import Record

_CORE_NEURONS = 8192
_CORE_BYTES = limits.MAX_FAN_IN


def summarise(model: Model) -> dict[str, Any]:
    """Describe a model, in values that JSON can hold."""
    network = model.network
    return {
        "neurons": network.neurons,
        "synapses": network.synapses,
        "weight_bytes": network.weight_bytes,
        "cores": fewest_cores(network),
        "cores_method": "lower bound",
        "steps": model.steps,
        "filters": list(map(str, model.filters)),
        "encoder": _settings(model.encoder),
        "readout": _settings(model.readout),
        "class_names": list(model.class_names),
        "populations": [_population(network, p) for p in network.firing_order],
        "provenance": dict(model.provenance),
    }


def fewest_cores(network: Network) -> int:
    """A lower bound on Loihi 2 cores: what the neurons need, or the weights at a byte each.

    Weights of 0, neuron state, axons and copies of a shared kernel are taken to cost nothing.
    """
    weights = sum(int(np.count_nonzero(c.weights)) for c in network.connections)
    return math.ceil(max(network.neurons / _CORE_NEURONS, weights / _CORE_BYTES))


def _population(network: Network, population: Population) -> dict[str, Any]:
    feeds = network.incoming(population.name)
    return {
        "name": population.name,
        "neuron": type(population.neuron).__name__,
        "shape": list(population.shape),
        "synapses": sum(c.count_synapses(*network.shapes(c)) for c in feeds),
        "inputs": [{"source": c.source, "connection": type(c).__name__} for c in feeds],
    }


def _settings(value: Any) -> Any:
    if not isinstance(value, Record):
        return np.asarray(value).tolist()
    settings = {f.name: _settings(getattr(value, f.name)) for f in fields(value)}
    return {"kind": type(value).__name__, **settings}
