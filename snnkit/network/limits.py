"""Loihi's field widths, declared once. Lava's simulator enforces none of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import NetworkError

Ints = NDArray[np.int32]


@dataclass(frozen=True)
class Bounds:
    """The whole numbers from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def signed(cls, bits: int) -> Bounds:
        return cls(-(1 << bits - 1), (1 << bits - 1) - 1)

    @classmethod
    def unsigned(cls, bits: int) -> Bounds:
        return cls(0, (1 << bits) - 1)

    def array(self, field: str, values: ArrayLike) -> Ints:
        """Check `values`, and return them as a read-only copy."""
        given = np.asarray(values)
        if given.dtype.kind not in "biuf":
            raise NetworkError(f"{field} must hold whole numbers, got {given.dtype.name}")
        wrong = (given < self.low) | (given > self.high)
        if given.dtype.kind == "f":
            wrong |= given != np.round(given)
        if wrong.any():
            raise NetworkError(
                f"{field} must be whole and from {self.low} to {self.high}, got {given[wrong][0]}"
            )
        checked = given.astype(np.int32, order="C")
        checked.flags.writeable = False
        return checked

    def scalar(self, field: str, value: ArrayLike) -> int:
        """Check a field that holds one number."""
        if np.ndim(value):
            raise NetworkError(f"{field} must be one number, got shape {np.shape(value)}")
        return int(self.array(field, value))


LIF_INPUT = Bounds.signed(16)
"""The summed input of a LIF or soft-reset neuron in one step."""
STATE = Bounds.signed(24)
"""Neuron state, graded spikes, and the summed input of the neurons that send them."""
DECAY = Bounds.unsigned(12)
CURRENT_DECAY = Bounds(DECAY.low - 1, DECAY.high)
VOLTAGE_DECAY = Bounds(DECAY.low, DECAY.high + 1)
"""Each has one value beyond the chip's `DECAY`: netx emits it, and nothing in range equals it."""
THRESHOLD = Bounds.unsigned(17)
GRADED_THRESHOLD = Bounds.unsigned(23)
BIAS_MANT = Bounds.signed(13)
BIAS_EXP = Bounds.unsigned(3)
SIGMA_DELTA_BIAS = Bounds.signed(16)
SPIKE_EXP = Bounds.unsigned(3)

MIXED_WEIGHT = Bounds(-256, 254)
"""Weights of both signs. The sign takes one of the eight bits, so they are also even."""
ONE_SIGNED_WEIGHT = Bounds(-255, 255)
WEIGHT_EXP = Bounds(-16, 7)
CONV_GEOMETRY = Bounds(1, 127)
"""Kernel size, stride and dilation, which Lava keeps in a signed byte."""
CONV_PADDING = Bounds(0, 127)

SYNAPSE_DELAY = Bounds(0, 62)
"""The steps that the chip can hold a spike back, beyond the one that every hop takes."""
DELAY = Bounds(0, SYNAPSE_DELAY.high + 1)
"""A connection's delay in aligned time, in which the hop's own step can count."""

MAX_FAN_IN = 192 * 1024
"""A neuron's synapses lie on its own core, which has this many bytes."""
MAX_NEURONS = 32 * 128 * 8192
"""Thirty-two chips of 128 full cores."""
COUNT = Bounds(1, MAX_NEURONS)
INDEX = Bounds(0, MAX_NEURONS - 1)

VOLTAGE_SHIFT = 6
"""One unit of weight or threshold is 2**6 units of a LIF neuron's current and voltage."""
