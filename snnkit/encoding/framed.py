"""`Framed`: a framer, then an image encoder, so that a DNN's network takes raw samples."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.encoding.base import Encoder, Framer
from snnkit.encoding.bins import TimeBins
from snnkit.errors import OptionError
from snnkit.events import Size


@dataclass(frozen=True, eq=False)
class Framed(Encoder):
    """Gives `coder(framer(pieces))`. Frames that are ready made go straight to `coder`."""

    framer: Framer
    coder: Encoder

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shape, self.steps) != (self.coder.shape, self.coder.steps) or self.coder.sensor:
            raise OptionError("coder must be an image encoder of the same shape and steps")
        # A DNN may take its frames flat.
        if np.prod(self.framer.shape) != np.prod(self.shape):
            raise OptionError(
                f"the encoder makes frames of shape {self.framer.shape}, "
                f"but the network takes {self.shape}"
            )

    @classmethod
    def of(cls, framer: Framer, coder: Encoder) -> Framed:
        return cls(coder.shape, coder.steps, framer, coder)

    @property
    def sends_graded(self) -> bool:  # type: ignore[override]
        return self.coder.sends_graded

    @property
    def sensor(self) -> Size | None:
        return self.framer.sensor

    def windows(self, sample: Any) -> Iterable[Any]:
        return self.framer.windows(sample)

    def __call__(self, samples: Any) -> NDArray[Any]:
        return self.coder(_frames(self.framer, samples))

    def random_spikes(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.coder.random_spikes(count, rng)

    def doubt(self, samples: Any) -> str | None:
        return self.coder.doubt(_frames(self.framer, samples))

    def check_units(self, samples: Any) -> None:
        self.coder.check_units(_frames(self.framer, samples))


@dataclass(frozen=True, eq=False)
class BinFrames(Framer):
    """Time bins as a DNN's input: a window's bins together, or a held bin just once."""

    bins: TimeBins

    @property
    def sensor(self) -> Size:
        return self.bins.size

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bins.shape if self.bins.held else (self.bins.steps, *self.bins.shape)

    def windows(self, sample: Any) -> Iterable[Any]:
        return self.bins.windows(sample)

    def __call__(self, pieces: Any) -> NDArray[Any]:
        spikes = self.bins(pieces)
        return spikes[:, 0] if self.bins.held else spikes


def as_framer(stage: Encoder | Framer) -> Encoder | Framer:
    """Time bins as the frames that a DNN takes, and anything else as it is."""
    return BinFrames(stage) if isinstance(stage, TimeBins) else stage


def _frames(framer: Framer, pieces: Any) -> NDArray[Any]:
    """Frame a batch, unless it is frames already."""
    is_array = len(pieces) and isinstance(pieces[0], np.ndarray) and not pieces[0].dtype.names
    if is_array and (framer.sensor or pieces[0].size == np.prod(framer.shape)):
        return np.asarray(pieces)
    return framer(pieces)
