"""The layers that a recipe lists, each written as a SPEC such as `conv:channels=16,kernel=5`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Literal

from snnkit.errors import NetworkError, OptionError

Shape = tuple[int, ...]
_MAX_WEIGHTS = 1 << 28

NeuronKind = Literal["lif", "graded", "linear"]
"""Binary spikes, a graded ReLU, or graded spikes of either sign."""


@dataclass(frozen=True)
class Layer:
    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.name != "padding")
            if isinstance(value, int) and value < least:
                raise OptionError(f"a layer's {field.name} must be at least {least}, got {value}")
            if isinstance(value, float) and value <= 0:
                raise OptionError(f"a layer's {field.name} must be above 0, got {value}")

    def output_shape(self, shape: Shape, outputs: Shape) -> Shape:
        """What it makes of `shape`, where the labels need `outputs`. Refuses a misfit."""
        return shape


@dataclass(frozen=True)
class Conv(Layer):
    """By default the padding keeps the size, and the neurons are the recipe's."""

    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int | None = None
    groups: int = 1
    neuron: NeuronKind | None = None

    @property
    def margin(self) -> int:
        return self.kernel // 2 if self.padding is None else self.padding

    def output_shape(self, shape: Shape, outputs: Shape) -> Shape:
        channels, *sides = _image(shape)
        if self.kernel > min(sides) + 2 * self.margin:
            raise OptionError(f"its kernel is larger than its input, of shape {shape}")
        if channels % self.groups or self.channels % self.groups:
            raise OptionError(f"groups must divide both {channels} and {self.channels} channels")
        _check_weights(self.channels * channels // self.groups * self.kernel**2)
        spare = 2 * self.margin - self.kernel
        return self.channels, *((side + spare) // self.stride + 1 for side in sides)


@dataclass(frozen=True)
class Dense(Layer):
    """With no `units`, one for each class or for each pixel of the mask.

    `width` replaces that of the rule's surrogate.
    """

    units: int | None = None
    neuron: NeuronKind | None = None
    width: float | None = None

    def output_shape(self, shape: Shape, outputs: Shape) -> Shape:
        own = (self.units,) if self.units else outputs
        _check_weights(math.prod(shape) * math.prod(own))
        return own


@dataclass(frozen=True)
class Pool(Layer):
    """Pools squares of `size`, rounding the output's size up; with no size, the whole image.

    A spiking pool has fixed weights of `weight` thresholds, and any other takes the mean.
    """

    size: int | None = None
    weight: float = 1.1
    neuron: NeuronKind | None = None

    def output_shape(self, shape: Shape, outputs: Shape) -> Shape:
        channels, *sides = _image(shape)
        return channels, *(-(-side // (self.size or side)) for side in sides)


@dataclass(frozen=True)
class MaxPool(Layer):
    """The largest of each square of `size`, leaving out those that overhang. For DNNs only."""

    size: int = 2

    def output_shape(self, shape: Shape, outputs: Shape) -> Shape:
        channels, *sides = _image(shape)
        if self.size > min(sides):
            raise OptionError(f"its size is larger than its input, of shape {shape}")
        return channels, *(side // self.size for side in sides)


@dataclass(frozen=True)
class Dropout(Layer):
    p: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= self.p < 1:
            raise OptionError(f"dropout's p must be at least 0 and below 1, got {self.p}")


@contextmanager
def blamed_on(index: int, spec: str) -> Iterator[None]:
    """Name the layer in any refusal."""
    try:
        yield
    except (NetworkError, OptionError) as error:
        raise OptionError(f"layers.{index} ({spec}): {error}") from None


def _image(shape: Shape) -> Shape:
    if len(shape) != 3:
        raise OptionError(f"it needs images, but its input has shape {shape}")
    return shape


def _check_weights(count: int) -> None:
    """Refuse a layer that is too large, before its memory is asked for."""
    if count > _MAX_WEIGHTS:
        raise OptionError(f"it would have {count:,} weights; the most is {_MAX_WEIGHTS:,}")


LAYERS: dict[str, type[Layer]] = {
    "conv": Conv,
    "dense": Dense,
    "pool": Pool,
    "maxpool": MaxPool,
    "dropout": Dropout,
}
