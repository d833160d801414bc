"""NeuroBench's complexity metrics, under its names. They describe the network, not a chip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.network import Connection, Conv, Network, Sparse

_STATE_BYTES = 3


def static_metrics(network: Network) -> dict[str, Any]:
    weights = sum(c.weights.size for c in network.connections)
    zeros = sum(int((c.weights == 0).sum()) for c in network.connections)
    state = sum(p.size * len(p.neuron.variables) for p in network.populations)
    return {
        "Footprint": network.weight_bytes + _STATE_BYTES * state,
        "ConnectionSparsity": zeros / max(1, weights),
    }


def workload_metrics(
    network: Network, fired: Mapping[str, NDArray[np.int64]], runs: int, steps: int
) -> dict[str, Any]:
    """`fired` has each neuron's spikes, over `runs` of `steps`. Operations are for one run."""
    spikes = sum(int(counts.sum()) for name, counts in fired.items() if name != network.input)
    ops = {"Effective_MACs": 0.0, "Effective_ACs": 0.0}
    for c in network.connections:
        kind = "Effective_MACs" if network[c.source].neuron.sends_graded else "Effective_ACs"
        ops[kind] += _effective_ops(network, c, fired[c.source]) / runs
    return {
        "ActivationSparsity": 1 - spikes / (network.neurons * steps * runs),
        "SynapticOperations": {"Dense": network.synapses * steps, **ops},
    }


def _effective_ops(network: Network, connection: Connection, fired: NDArray[np.int64]) -> int:
    """The times that a spike met a weight other than 0."""
    live = connection.weights != 0
    if isinstance(connection, Sparse):
        return int(fired[connection.sources[live]].sum())
    if not isinstance(connection, Conv):
        return int(live.sum(axis=0) @ fired)
    source, target = network.shapes(connection)
    pixels, _, taps = connection.taps(source, target)
    by_tap = live.reshape(connection.groups, -1, *live.shape[1:]).sum(axis=1).reshape(source[0], -1)
    channels = zip(by_tap, fired.reshape(source[0], -1), strict=True)
    return sum(int(weights[taps] @ spikes[pixels]) for weights, spikes in channels)
