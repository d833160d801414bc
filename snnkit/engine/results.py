"""What a run gives back, on any back end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

PerSample = Mapping[str, NDArray[np.int64]]


@dataclass(frozen=True)
class Counts:
    """For each population by name, one total for each sample."""

    spikes: PerSample
    """The spikes that it sent. A graded spike counts once, whatever its value."""
    synaptic_ops: PerSample
    """The synapses into it that a spike reached, those of weight 0 too."""
    overflows: PerSample
    """The times that a neuron's input or state left its field, once a neuron and step."""


@dataclass(frozen=True)
class Run:
    """Arrays are `[batch, steps, *shape]`: uint8 for binary spikes, and otherwise int32."""

    output: NDArray[Any]
    spikes: Mapping[str, NDArray[Any]]
    """The spikes of each population that was asked for."""
    states: Mapping[str, Mapping[str, NDArray[np.int32]]] = field(default_factory=dict)
    """By population and then by variable, the state at the end of each step."""
    counts: Counts | None = None
    """Only the engine counts."""
