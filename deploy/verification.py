"""Checks a back end against the engine, spike for spike."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from snnkit.deploy.backends import open_backend
from snnkit.deploy.loihi import Measurement
from snnkit.deploy.simulator import measure
from snnkit.errors import BackendError, SnnkitWarning
from snnkit.network import Network

STEP_BUDGET = 1 << 24
"""How many neurons' steps are compared at a time, unless a single sample has more."""


@dataclass(frozen=True)
class Mismatch:
    """What one neuron sent in one step: `expected` on the engine, and `got` on the back end."""

    sample: int
    step: int
    population: str
    neuron: tuple[int, ...]
    expected: int
    got: int

    def __str__(self) -> str:
        return (
            f"sample {self.sample}, step {self.step}: neuron {list(self.neuron)} of "
            f"{self.population!r} sent {self.got}, and on the engine {self.expected}"
        )


@dataclass(frozen=True)
class Verification:
    samples: int
    spikes: int
    """How many spikes the engine gave, over all populations but the input."""
    mismatches: int
    """How often a neuron sent something else in a step than it did on the engine."""
    first: Mismatch | None
    """The earliest mismatch, which is the cause of any that follow in its sample."""
    measured: Measurement | None = None
    """On a chip: what its probes read in a run of their own, on the last samples."""


def verify(network: Network, batches: Iterable[ArrayLike], backend: str = "lava") -> Verification:
    """Compare every population on each of `batches`, which are `[batch, steps, *input_shape]`."""
    names = [p.name for p in network.firing_order if p.name != network.input]
    samples = spikes = mismatches = 0
    first = None
    with (
        open_backend(network, "engine", names) as engine,
        open_backend(network, backend, names) as other,
    ):
        for batch in batches:
            inputs = network.check_input(batch)
            size = max(1, STEP_BUDGET // max(1, network.neurons * inputs.shape[1]))
            for part in (inputs[start : start + size] for start in range(0, len(inputs), size)):
                expected, got = engine.run(part).spikes, other.run(part).spikes
                found = []
                for name in names:
                    wrong = expected[name] != got[name]
                    spikes += int(np.count_nonzero(expected[name]))
                    mismatches += int(np.count_nonzero(wrong))
                    if wrong.any():
                        at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                        values = int(expected[name][at]), int(got[name][at])
                        found.append(Mismatch(samples + at[0], at[1], name, at[2:], *values))
                first = first or min(found, key=lambda m: (m.sample, m.step), default=None)
                samples += len(part)
    measured = _probe(network, part) if backend == "loihi2" and samples else None
    return Verification(samples, spikes, mismatches, first, measured)


def _probe(network: Network, spikes: ArrayLike) -> Measurement | None:
    """A board without working probes must not cost the comparison its result."""
    try:
        return measure(network, spikes)
    except BackendError as error:
        warnings.warn(f"time and power were not measured: {error}", SnnkitWarning, stacklevel=3)
        return None
