"""The kinds of connection: dense, convolutional and sparse.

Neurons are numbered as NumPy and torch flatten their population's shape.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.errors import NetworkError
from snnkit.network import limits
from snnkit.network.limits import Ints
from snnkit.network.record import Record

Shape = tuple[int, ...]
Indices = NDArray[np.intp]

WEIGHT_BITS = 8
"""The widest weight that the chip stores, its sign included."""


class Synapses(NamedTuple):
    """A connection written out, with one entry in each array for each synapse."""

    sources: Indices
    targets: Indices
    weights: Ints
    delays: Ints
    entries: Indices
    """Where each one's weight lies in the connection's flattened `weights`."""


@dataclass(frozen=True, eq=False)
class Connection(Record, ABC):
    """Synapses from the population named `source` to the one named `target`.

    A spike sent at step `t` arrives at `t + delay + axon_delay`. `delay` is one number, or one
    for each weight; `axon_delay` is one number, or an array that broadcasts to the source's
    shape. For each target, the weighted spikes that share a delay are summed, and the sum is
    shifted left by `weight_exp` bits, rounding down if that is negative.
    """

    source: str
    target: str
    weights: Ints
    _: KW_ONLY
    weight_exp: int = 0
    delay: Any = 0
    axon_delay: Any = 0

    def __post_init__(self) -> None:
        self._set(
            weights=self._checked_weights(),
            weight_exp=limits.WEIGHT_EXP.scalar(f"{self}: weight_exp", self.weight_exp),
            delay=limits.DELAY.array(f"{self}: delay", self.delay),
            axon_delay=limits.DELAY.array(f"{self}: axon_delay", self.axon_delay),
        )
        if self.delay.shape not in ((), self.weights.shape):
            raise NetworkError(
                f"{self}: delay must be one number or have the weights' shape "
                f"{self.weights.shape}, got {self.delay.shape}"
            )
        if not self.delay.size or not self.axon_delay.size:
            raise NetworkError(f"{self}: a delay is an empty array")
        limits.DELAY.scalar(f"{self}: delay plus axon_delay", self.max_delay)
        spread = self.max_delay - self.min_delay
        limits.SYNAPSE_DELAY.scalar(f"{self}: longest delay minus shortest", spread)

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.source!r} -> {self.target!r}"

    @property
    def min_delay(self) -> int:
        return int(self.delay.min() + self.axon_delay.min())

    @property
    def max_delay(self) -> int:
        return int(self.delay.max() + self.axon_delay.max())

    @property
    def is_mixed(self) -> bool:
        """Whether the weights have both signs, so that one of their bits is the sign."""
        return bool(self.weights.min(initial=0) < 0 < self.weights.max(initial=0))

    @cached_property
    def weight_bits(self) -> int:
        """The bits that the chip stores of each weight: the top ones, down to the last in use."""
        used = int(np.bitwise_or.reduce(self.weights, axis=None))
        unused = (used & -used).bit_length() - 1
        return WEIGHT_BITS + self.is_mixed - unused if used else WEIGHT_BITS

    @property
    def weight_bytes(self) -> int:
        return -(-self.weights.size * self.weight_bits // 8)

    def synapses(self, source: Shape, target: Shape, *, zeros: bool = False) -> Synapses:
        """Write the connection out; synapses of weight 0 only with `zeros`."""
        sources, targets, entries = self._wiring(source, target)
        weights = self.weights.ravel()[entries]
        delays = np.broadcast_to(self.delay, self.weights.shape).ravel()[entries]
        delays += np.broadcast_to(self.axon_delay, source).ravel()[sources]
        kept = slice(None) if zeros else weights != 0
        return Synapses(sources[kept], targets[kept], weights[kept], delays[kept], entries[kept])

    @abstractmethod
    def check_shapes(self, source: Shape, target: Shape) -> None:
        """Raise unless the connection fits between populations of these shapes."""

    @abstractmethod
    def count_synapses(self, source: Shape, target: Shape) -> int:
        """Count the synapses, a shared weight once for each place where it is used."""

    @abstractmethod
    def sum_by_target(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """Sum one value a weight, for each target; for a conv, for each of its channels."""

    @abstractmethod
    def _wiring(self, source: Shape, target: Shape) -> tuple[Indices, Indices, Indices]:
        """The source, target and flat index into `weights` of each synapse."""

    def _checked_weights(self) -> Ints:
        field = f"{self}: weights"
        either = limits.Bounds(limits.MIXED_WEIGHT.low, limits.ONE_SIGNED_WEIGHT.high)
        weights = either.array(field, self.weights)
        if weights.min(initial=0) < 0 < weights.max(initial=0):
            if (odd := weights & 1 == 1).any():
                raise NetworkError(f"{field} of both signs must be even, got {weights[odd][0]}")
        else:
            limits.ONE_SIGNED_WEIGHT.scalar(f"{field} of one sign", weights.min(initial=0))
        return weights


@dataclass(frozen=True, eq=False)
class Dense(Connection):
    """All to all, with `weights[target, source]`."""

    def check_shapes(self, source: Shape, target: Shape) -> None:
        expected = (math.prod(target), math.prod(source))
        if self.weights.shape != expected:
            raise NetworkError(
                f"{self}: weights must have shape {expected}, got {self.weights.shape}"
            )

    def count_synapses(self, source: Shape, target: Shape) -> int:
        return self.weights.size

    def sum_by_target(self, values: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(values.sum(axis=1, dtype=np.int64))

    def _wiring(self, source: Shape, target: Shape) -> tuple[Indices, Indices, Indices]:
        entries = np.arange(self.weights.size)
        targets, sources = np.divmod(entries, self.weights.shape[1])
        return sources, targets, entries


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Connection):
    """A convolution as in torch, with `weights[out channel, in channel of its group, y, x]`.

    Both populations are shaped `(channels, height, width)`. `stride`, `padding` and `dilation`
    take one number or `(y, x)`, and read back as a pair.
    """

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights.ndim != 4:
            raise NetworkError(f"{self}: weights must have 4 axes, got shape {self.weights.shape}")
        self._pair("kernel size", self.weights.shape[2:], limits.CONV_GEOMETRY)
        self._set(
            stride=self._pair("stride", self.stride, limits.CONV_GEOMETRY),
            padding=self._pair("padding", self.padding, limits.CONV_PADDING),
            dilation=self._pair("dilation", self.dilation, limits.CONV_GEOMETRY),
            groups=limits.COUNT.scalar(f"{self}: groups", self.groups),
        )
        if len(self.weights) % self.groups:
            raise NetworkError(
                f"{self}: groups must divide the {len(self.weights)} output channels, "
                f"got {self.groups}"
            )

    def output_shape(self, source: Shape) -> Shape:
        spans = (
            d * (k - 1) + 1 for d, k in zip(self.dilation, self.weights.shape[2:], strict=True)
        )
        sizes = zip(source[1:], spans, self.padding, self.stride, strict=True)
        return (len(self.weights), *((n + 2 * pad - span) // s + 1 for n, span, pad, s in sizes))

    def taps(self, source: Shape, target: Shape) -> tuple[Indices, Indices, Indices]:
        """Each source pixel, target pixel and kernel position that meet, as flat indices."""
        (y_in, y_out, ky), (x_in, x_out, kx) = (self._axis_taps(source, target, a) for a in (0, 1))
        return (
            np.add.outer(y_in * source[2], x_in).ravel(),
            np.add.outer(y_out * target[2], x_out).ravel(),
            np.add.outer(ky * self.weights.shape[3], kx).ravel(),
        )

    def check_shapes(self, source: Shape, target: Shape) -> None:
        channels = self.weights.shape[1] * self.groups
        if len(source) != 3 or source[0] != channels:
            raise NetworkError(f"{self}: needs a source of shape ({channels}, H, W), got {source}")
        if target != self.output_shape(source):
            raise NetworkError(
                f"{self}: gives shape {self.output_shape(source)}, but the target's is {target}"
            )

    def count_synapses(self, source: Shape, target: Shape) -> int:
        taps = math.prod(len(self._axis_taps(source, target, axis)[0]) for axis in (0, 1))
        return taps * math.prod(self.weights.shape[:2])

    def sum_by_target(self, values: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(values.sum(axis=(1, 2, 3), dtype=np.int64))

    def _wiring(self, source: Shape, target: Shape) -> tuple[Indices, Indices, Indices]:
        pixel_in, pixel_out, tap = self.taps(source, target)
        channels_out, per_group, height, width = self.weights.shape
        pair = np.arange(channels_out * per_group)
        out, within = np.divmod(pair, per_group)
        channel_in = out // (channels_out // self.groups) * per_group + within
        return (
            np.add.outer(channel_in * math.prod(source[1:]), pixel_in).ravel(),
            np.add.outer(out * math.prod(target[1:]), pixel_out).ravel(),
            np.add.outer(pair * height * width, tap).ravel(),
        )

    def _axis_taps(
        self, source: Shape, target: Shape, axis: int
    ) -> tuple[Indices, Indices, Indices]:
        out, tap = np.indices((target[1 + axis], self.weights.shape[2 + axis]))
        read = out * self.stride[axis] + tap * self.dilation[axis] - self.padding[axis]
        inside = (read >= 0) & (read < source[1 + axis])
        return read[inside], out[inside], tap[inside]

    def _pair(self, field: str, value: Any, bounds: limits.Bounds) -> tuple[int, int]:
        checked = bounds.array(f"{self}: {field}", value)
        if checked.shape not in ((), (2,)):
            raise NetworkError(f"{self}: {field} must be one number or two, got {value}")
        y, x = np.broadcast_to(checked, 2)
        return int(y), int(x)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sparse(Connection):
    """A list of synapses: `weights[i]` joins neuron `sources[i]` to neuron `targets[i]`."""

    sources: Ints
    targets: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            sources=limits.INDEX.array(f"{self}: sources", self.sources),
            targets=limits.INDEX.array(f"{self}: targets", self.targets),
        )
        shapes = [self.weights.shape, self.sources.shape, self.targets.shape]
        if self.weights.ndim != 1 or len(set(shapes)) != 1:
            raise NetworkError(
                f"{self}: weights, sources and targets must be lists of one length, got {shapes}"
            )
        pairs = np.sort(self.sources.astype(np.int64) << 32 | self.targets)
        if (twice := pairs[1:][pairs[1:] == pairs[:-1]]).size:
            source, target = divmod(int(twice[0]), 1 << 32)
            raise NetworkError(f"{self}: joins neuron {source} to neuron {target} twice")

    def check_shapes(self, source: Shape, target: Shape) -> None:
        for field, shape in (("sources", source), ("targets", target)):
            neurons = limits.Bounds(0, math.prod(shape) - 1)
            neurons.scalar(f"{self}: {field}", getattr(self, field).max(initial=0))

    def count_synapses(self, source: Shape, target: Shape) -> int:
        return self.weights.size

    def sum_by_target(self, values: NDArray[Any]) -> NDArray[np.int64]:
        return np.bincount(self.targets, values, minlength=1).astype(np.int64)

    def _wiring(self, source: Shape, target: Shape) -> tuple[Indices, Indices, Indices]:
        entries = np.arange(self.weights.size)
        return self.sources.astype(np.intp), self.targets.astype(np.intp), entries


CONNECTIONS: tuple[type[Connection], ...] = (Dense, Conv, Sparse)
