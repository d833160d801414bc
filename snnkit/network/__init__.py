"""The one integer network that every front end produces and every back end runs."""

from snnkit.network.connections import CONNECTIONS, Connection, Conv, Dense, Sparse, Synapses
from snnkit.network.graph import Network, Population
from snnkit.network.neurons import (
    LIF,
    NEURONS,
    Delta,
    Graded,
    Input,
    Neuron,
    Sigma,
    SigmaDelta,
    SoftResetIF,
)

__all__ = [
    "CONNECTIONS",
    "LIF",
    "NEURONS",
    "Connection",
    "Conv",
    "Delta",
    "Dense",
    "Graded",
    "Input",
    "Network",
    "Neuron",
    "Population",
    "Sigma",
    "SigmaDelta",
    "SoftResetIF",
    "Sparse",
    "Synapses",
]
