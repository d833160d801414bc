"""The counter-based random numbers of Poisson coding."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import inlined, kernel

DRAWS = 1 << 24
"""A draw is a whole number below this."""


@inlined
def _draw(key: np.uint64, counter: int) -> np.uint64:
    """The top 24 bits of output number `counter`, from 0, of SplitMix64 seeded with `key`."""
    z = key + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z >> np.uint64(40)


@kernel
def fire_at_random(key: np.uint64, levels: NDArray[np.uint32], out: NDArray[np.bool_]) -> None:
    """Fill `out[step, pixel]` with spikes of probability `levels[pixel] / DRAWS`."""
    for step in range(len(out)):
        first, row = step * len(levels), out[step]
        for pixel in range(len(levels)):
            row[pixel] = _draw(key, first + pixel) < levels[pixel]


@kernel
def fire_evenly(rates: NDArray[np.float32], out: NDArray[np.bool_]) -> None:
    """Fill `out[step, pixel]` where a pixel's count of spikes, rounded to nearest, goes up."""
    for step in range(len(out)):
        fired = out[step]
        for pixel in range(len(rates)):
            rate = np.float64(rates[pixel])
            fired[pixel] = np.floor(rate * (step + 1) + 0.5) > np.floor(rate * step + 0.5)
