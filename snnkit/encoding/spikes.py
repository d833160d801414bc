"""Images as binary spikes: rate (Poisson), inter-spike-interval and first-spike coding."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.encoding.images import ImageEncoder, fit_images
from snnkit.encoding.spike_kernels import DRAWS, fire_at_random, fire_evenly
from snnkit.errors import OptionError
from snnkit.parallel import split, thread_map


@dataclass(frozen=True, eq=False)
class SpikeImage(ImageEncoder):
    """Codes a pixel's intensity, which runs from 0 at `low` to 1 at `high` and is clipped there.

    Both are one number, or one for each channel.
    """

    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(low=self._per_channel("low"), high=self._per_channel("high"))
        if (self._spread(self.high) <= self._spread(self.low)).any():
            raise OptionError(f"high must be above low, got {self.high} and {self.low}")

    def intensities(self, samples: ArrayLike) -> NDArray[np.float32]:
        """Give `[batch, *shape]`, from 0 to 1."""
        low, high = self._spread(self.low), self._spread(self.high)
        clipped = fit_images(samples, self.shape).clip(low, high)
        return np.asarray((clipped - low) / (high - low))

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        low, high = self._spread(self.low), self._spread(self.high)
        return self(rng.uniform(low, high, (count, *self.shape)))


@dataclass(frozen=True, eq=False)
class PoissonImage(SpikeImage):
    """At each step a pixel fires with its intensity as the probability.

    The draw is a hash of `seed`, the sample's intensities, the step and the pixel, so a sample has
    the same spikes in any batch.
    """

    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.seed, int | np.integer) and 0 <= self.seed < 1 << 64):
            raise OptionError(f"seed must be a whole number from 0 to 2**64 - 1, got {self.seed!r}")
        self._set(seed=int(self.seed))

    def __call__(self, samples: ArrayLike) -> NDArray[np.bool_]:
        levels = np.rint(self.intensities(samples) * DRAWS).astype("<u4", order="C")
        spikes = np.empty((len(levels), self.steps, *self.shape), np.bool_)
        seed = self.seed.to_bytes(8, "little")

        def encode(part: slice) -> None:
            for sample, out in zip(levels[part], spikes[part], strict=True):
                key = np.frombuffer(hashlib.sha256(seed + sample.tobytes()).digest(), "<u8")[0]
                fire_at_random(key, sample.ravel(), out.reshape(self.steps, -1))

        thread_map(encode, split(len(levels)))
        return spikes


@dataclass(frozen=True, eq=False)
class IntervalImage(SpikeImage):
    """A pixel fires every `1 / intensity` steps, the first time after half of that.

    Each spike falls in the step that holds its exact time, so rounding does not add up.
    """

    def __call__(self, samples: ArrayLike) -> NDArray[np.bool_]:
        rates = self.intensities(samples)
        spikes = np.empty((len(rates), self.steps, *self.shape), np.bool_)

        def encode(part: slice) -> None:
            for sample, out in zip(rates[part], spikes[part], strict=True):
                fire_evenly(sample.ravel(), out.reshape(self.steps, -1))

        thread_map(encode, split(len(rates)))
        return spikes


@dataclass(frozen=True, eq=False)
class FirstSpikeImage(SpikeImage):
    """A pixel fires once, at step `round((1 - intensity) * steps)`, which for black is never."""

    def __call__(self, samples: ArrayLike) -> NDArray[np.bool_]:
        delays = np.rint((1 - self.intensities(samples)) * self.steps)
        steps = np.arange(self.steps, dtype=np.float32).reshape(-1, *(1,) * len(self.shape))
        return np.asarray(delays[:, None] == steps)
