"""The facts about a model that need no data: its layers, its size, its provenance."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from snnkit.deploy.chips import chip_named
from snnkit.deploy.neurobench import static_metrics
from snnkit.errors import NetworkError
from snnkit.model.model import Model
from snnkit.network import Network, Population
from snnkit.network.record import Record

if TYPE_CHECKING:
    from snnkit.deploy.mapping import CoreMap


def summarise(
    model: Model, chip: str = "loihi2", mapping: CoreMap | str | None = None
) -> dict[str, Any]:
    """Describe a model, in values that JSON can hold. `mapping` is `try_mapping`'s, if at hand."""
    network = model.network
    mapping = mapping or try_mapping(network, chip)
    return {
        "neurons": network.neurons,
        "synapses": network.synapses,
        "weight_bytes": network.weight_bytes,
        "cores": None if isinstance(mapping, str) else mapping.cores,
        "cores_method": "mapping",
        "chip": chip_named(chip).title,
        "mapping": {"refused": mapping} if isinstance(mapping, str) else _mapping(mapping),
        "neurobench": static_metrics(network),
        "steps": model.steps,
        "filters": list(map(str, model.filters)),
        "encoder": _settings(model.encoder),
        "readout": _settings(model.readout),
        "class_names": list(model.class_names),
        "populations": [_population(network, p) for p in network.firing_order],
        "provenance": dict(model.provenance),
    }


def try_mapping(network: Network, chip: str = "loihi2") -> CoreMap | str:
    """The mapping, or else the reason why the chip cannot hold the network."""
    from snnkit.deploy.mapping import map_cores  # SciPy is slow to load

    try:
        return map_cores(network, chip)
    except NetworkError as error:
        return str(error)


def _mapping(mapping: CoreMap) -> dict[str, Any]:
    from snnkit.deploy.mapping import RESOURCES

    def row(name: str) -> dict[str, int]:
        usage = mapping.usage(name)
        totals = dict(zip(RESOURCES, usage.sum(axis=0).tolist(), strict=True))
        return {"cores": int(usage.any(axis=1).sum()), **totals}

    names = dict.fromkeys(layer.owner for layer in mapping.placed)
    return {
        "chips": -(-mapping.cores // mapping.chip.cores),
        "populations": {name: row(name) for name in names},
    }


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
