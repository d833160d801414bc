"""What a core of each Loihi holds, and what its operations cost. docs/cost.md has the sources."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from snnkit.errors import OptionError


@dataclass(frozen=True)
class Chip:
    """The limits of one core, and the bytes of its `memory` that each thing takes."""

    title: str
    neurons: int
    memory: int
    axons_in: float
    axons_out: float
    graded: bool
    synapse_bytes: int = 2
    neuron_bytes: int = 0
    axon_bytes: int = 0
    cores: int = 128


CHIPS = {
    # Davies et al., IEEE Micro 38(1), 2018. The memory is the synapses' alone.
    "loihi1": Chip("Loihi 1", 1024, 128 << 10, 4096, 4096, graded=False),
    # Intel's Loihi 2 technology brief, 2021: one memory for everything. The sizes are our guesses.
    "loihi2": Chip(
        "Loihi 2", 8192, 192 << 10, math.inf, math.inf, graded=True, neuron_bytes=8, axon_bytes=4
    ),
}


def chip_named(name: str) -> Chip:
    if name not in CHIPS:
        raise OptionError(f"chip must be one of {', '.join(CHIPS)}, got {name!r}")
    return CHIPS[name]


class Price(NamedTuple):
    pj: float
    ns: float


# Loihi 1, from SANA-FE's loihi.yaml. They stand in for Loihi 2's, which are unpublished.
SYNAPSE = {"Dense": Price(35.5, 3.8), "Sparse": Price(33.6, 4.7), "Conv": Price(24.0, 3.1)}
NEURON = Price(51.2 + 21.6, 6.0 + 3.7)
"""An access and an update."""
SPIKE = Price(69.3, 30.0)
MESSAGE_OUT = Price(111.0, 5.1)
MESSAGE_IN = Price(0.0, 16.0)
BARRIER_NS = {1: 600, 2: 1000, 4: 1400, 29: 1800}
"""The end of a step, by the least number of routers in use."""
CORES_A_ROUTER = 4
