"""Encoders of samples that are spikes already, which an imported network starts with."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.encoding.base import Encoder
from snnkit.errors import DataError
from snnkit.network import limits


@dataclass(frozen=True, eq=False)
class RawSpikes(Encoder):
    """Passes on samples `[steps, *shape]` of 0 and 1. A flat `shape` takes any of its size.

    A sample runs for as many steps as it has, so `steps` is only the usual number.
    """

    def __call__(self, samples: ArrayLike) -> NDArray[Any]:
        given = np.asarray(samples)
        step, size = given.shape[2:], math.prod(self.shape)
        if step != self.shape and not (step and len(self.shape) == 1 and math.prod(step) == size):
            raise DataError(
                f"the model takes spikes of shape (steps, {', '.join(map(str, self.shape))}), but "
                f"these samples have shape {given.shape[1:]}; snnkit export --encoder gives it "
                "an encoder"
            )
        field = limits.STATE if self.sends_graded else limits.Bounds(0, 1)
        try:
            spikes = field.array("spikes", given).reshape(*given.shape[:2], *self.shape)
        except ValueError as error:
            raise DataError(str(error)) from None
        return spikes if self.sends_graded else spikes.astype(np.bool_)


@dataclass(frozen=True, eq=False)
class RawGradedSpikes(RawSpikes):
    """`RawSpikes` that carry whole numbers."""

    sends_graded = True
