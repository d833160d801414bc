"""The kinds of neuron and their parameters. `snnkit.engine.steps` holds their arithmetic.

A field typed `PerNeuron` takes anything that broadcasts to its population's shape, such as one
value for each channel, and reads back as an array. Other fields are one to a population.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from snnkit.errors import NetworkError
from snnkit.network import limits
from snnkit.network.record import Record

PerNeuron = Any


@dataclass(frozen=True, eq=False)
class Neuron(Record):
    """The base of all kinds of neuron."""

    variables: ClassVar[tuple[str, ...]] = ()
    """The names of the state that the neuron keeps from step to step."""

    @property
    def sends_graded(self) -> bool:
        """Whether spikes carry an integer, and not just 1."""
        return True


@dataclass(frozen=True, eq=False)
class Input(Neuron):
    """Sends what the encoder gives it: 0 or 1, or if `graded` a signed 24-bit integer."""

    graded: bool = False

    def __post_init__(self) -> None:
        self._set(graded=bool(self.graded))

    @property
    def sends_graded(self) -> bool:
        return self.graded


@dataclass(frozen=True, eq=False)
class LIF(Neuron):
    """Loihi's leaky integrate-and-fire neuron, with current `u`, voltage `v` and a hard reset.

    Each step `u` loses `(du + 1) / 4096` of itself and `v` loses `dv / 4096`, so the defaults
    make an integrate-and-fire neuron. `threshold` is in units of weight. The bias,
    `bias_mant << bias_exp`, is in units of voltage, which are 64 times finer.
    """

    threshold: int
    du: int = limits.DECAY.high
    dv: int = 0
    bias_mant: PerNeuron = 0
    bias_exp: PerNeuron = 0

    variables = ("u", "v")

    def __post_init__(self) -> None:
        self._set(
            threshold=limits.THRESHOLD.scalar("LIF threshold", self.threshold),
            du=limits.CURRENT_DECAY.scalar("LIF du", self.du),
            dv=limits.VOLTAGE_DECAY.scalar("LIF dv", self.dv),
            bias_mant=limits.BIAS_MANT.array("LIF bias_mant", self.bias_mant),
            bias_exp=limits.BIAS_EXP.array("LIF bias_exp", self.bias_exp),
        )

    @property
    def sends_graded(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class SoftResetIF(Neuron):
    """Integrate-and-fire that fires on reaching `threshold`, then subtracts it.

    Loihi has no such neuron, so this one is defined by what the chip runs in its place: a LIF
    with `du=0, dv=4095` and a threshold one lower, which keeps its membrane in `u` and inhibits
    itself through a synapse. `threshold` must therefore be a weight: at most 255, times a power
    of two. `bias` is added to the input at every step. `head_start` is the membrane's starting
    value; half the threshold makes the spike count round to nearest. All are in units of weight.
    """

    threshold: int
    bias: PerNeuron = 0
    head_start: PerNeuron = 0

    variables = ("u", "v", "spiked")
    du: ClassVar[int] = 0
    dv: ClassVar[int] = limits.DECAY.high

    def __post_init__(self) -> None:
        weight = limits.Bounds(1, limits.ONE_SIGNED_WEIGHT.high << limits.WEIGHT_EXP.high)
        self._set(
            threshold=weight.scalar("SoftResetIF threshold", self.threshold),
            bias=limits.LIF_INPUT.array("SoftResetIF bias", self.bias),
            head_start=limits.BIAS_MANT.array("SoftResetIF head_start", self.head_start),
        )
        if self.threshold % (1 << self.threshold_exp):
            raise NetworkError(
                "SoftResetIF threshold must be at most 255 times a power of two, "
                f"got {self.threshold}"
            )

    @property
    def threshold_exp(self) -> int:
        """The exponent of the synapse that subtracts the threshold."""
        return max(0, self.threshold.bit_length() - 8)

    @property
    def sends_graded(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Graded(Neuron):
    """Sends its input plus `bias` where that is above `threshold`, and keeps no state.

    Without `relu` it is the magnitude that must be above `threshold`.
    """

    relu: bool = True
    threshold: int = 0
    bias: PerNeuron = 0

    def __post_init__(self) -> None:
        self._set(
            relu=bool(self.relu),
            threshold=limits.GRADED_THRESHOLD.scalar("Graded threshold", self.threshold),
            bias=limits.STATE.array("Graded bias", self.bias),
        )


@dataclass(frozen=True, eq=False)
class Sigma(Neuron):
    """Sends the running sum of its input."""

    variables = ("sigma",)


@dataclass(frozen=True, eq=False)
class _DeltaCoder(Neuron):
    """Sends a change once it reaches `threshold`, and keeps smaller ones as a residue.

    With `cum_error` it is the residue's sum over time that must reach `threshold`. The threshold
    is scaled up by `spike_exp + state_exp` bits, and spikes are scaled down by `state_exp`.
    """

    threshold: int = 1
    cum_error: bool = False
    spike_exp: int = 0
    state_exp: int = 0

    def __post_init__(self) -> None:
        kind = type(self).__name__
        self._set(
            cum_error=bool(self.cum_error),
            spike_exp=limits.SPIKE_EXP.scalar(f"{kind} spike_exp", self.spike_exp),
            state_exp=limits.SPIKE_EXP.scalar(f"{kind} state_exp", self.state_exp),
        )
        threshold = self._before_scaling(limits.GRADED_THRESHOLD)
        self._set(threshold=threshold.scalar(f"{kind} threshold", self.threshold))

    @property
    def scale_exp(self) -> int:
        return self.spike_exp + self.state_exp

    def _before_scaling(self, field: limits.Bounds) -> limits.Bounds:
        return limits.Bounds(field.low >> self.scale_exp, field.high >> self.scale_exp)


@dataclass(frozen=True, eq=False)
class Delta(_DeltaCoder):
    """Sends the changes of its input, which it scales like its threshold."""

    variables = ("act", "residue", "error")


@dataclass(frozen=True, eq=False)
class SigmaDelta(_DeltaCoder):
    """Lava's stock unit: sums its input, adds `bias` (scaled like the threshold), sends changes."""

    relu: bool = True
    bias: PerNeuron = 0

    variables = ("act", "residue", "error", "sigma")

    def __post_init__(self) -> None:
        super().__post_init__()
        bias = self._before_scaling(limits.SIGMA_DELTA_BIAS)
        self._set(relu=bool(self.relu), bias=bias.array("SigmaDelta bias", self.bias))


NEURONS: tuple[type[Neuron], ...] = (Input, LIF, SoftResetIF, Graded, Sigma, Delta, SigmaDelta)
