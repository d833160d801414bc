"""Time bins: events go into the network as they come, one bin a step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding.base import STEPS, Encoder
from snnkit.encoding.counting import MAX_WINDOW_US, EventGrid, whole
from snnkit.encoding.pieces import Piece, by_time
from snnkit.errors import DataError, OptionError
from snnkit.events import MAX_TIME_US, Recording
from snnkit.network import limits


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeBins(EventGrid, Encoder):
    """Spikes `[steps, 2, height, width]`, OFF first, where a pixel has any event in a bin.

    The bins last `bin_us`, and the first starts `offset_us` into the recording. With `nearest`,
    an event goes to the bin whose start is nearest (halves go up), as in SLAYER and CarSNN.
    With `held`, there are that many bins, and each is a run of its own, repeated for `steps`.
    `shape` follows from the other fields.
    """

    shape: tuple[int, ...] = ()
    steps: int
    bin_us: int = 1000
    offset_us: int = 0
    nearest: bool = False
    held: int = 0

    def __post_init__(self) -> None:
        self._set(
            steps=whole("steps", self.steps, 1, STEPS.high),
            bin_us=whole("bin_us", self.bin_us, 1, MAX_WINDOW_US),
            offset_us=whole("offset_us", self.offset_us, 0, MAX_TIME_US),
            nearest=bool(self.nearest),
            held=whole("held", self.held, 0, STEPS.high),
        )
        shape = 2, *self._check_grid(2 * (self.held or self.steps))
        if tuple(self.shape) not in ((), shape):
            raise OptionError(f"size, crop and resize give the shape {shape}, not {self.shape}")
        self._set(shape=shape)
        whole("steps x bin_us", self._bins * self.bin_us, 1, MAX_WINDOW_US)
        super().__post_init__()

    def __call__(self, samples: Iterable[Any]) -> NDArray[Any]:
        pieces = self._pieces(samples)
        dtype = np.int32 if self.sends_graded else np.bool_
        spikes: NDArray[Any] = np.zeros((len(pieces), self._bins, *self.shape), dtype)
        for piece, out in zip(pieces, spikes, strict=True):
            self._add(piece, out.reshape(self._bins, 2, -1))
            if len(piece) > limits.STATE.high and (most := out.max()) > limits.STATE.high:
                raise DataError(f"{most} events in one bin of one pixel do not fit a graded spike")
        if self.held:
            return np.broadcast_to(spikes, (len(pieces), self.steps, *self.shape))
        return spikes

    @property
    def _bins(self) -> int:
        """The bins in one piece."""
        return 1 if self.held else self.steps

    @property
    def first_us(self) -> int:
        """When the first bin opens, from the start of the recording."""
        return self.offset_us - (self.bin_us // 2 if self.nearest else 0)

    def _cut(self, chunks: Iterable[Recording]) -> Iterator[Piece]:
        return by_time(chunks, self._bins * self.bin_us, 1, self.first_us, self.held or 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedBins(TimeBins):
    """`TimeBins` that send the number of events in each bin, as a graded spike."""

    sends_graded = True

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        return rng.poisson(0.2, (count, self.steps, *self.shape)).astype(np.int32)
