"""The float operators of a DNN graph: frozen data, each with its function in torch.

Parameters are float32 arrays. Activations carry the batch on axis 0, and images are [C, H, W].
A signal is an image of one row.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]
Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair]
"""((top, bottom), (left, right)), as `numpy.pad` takes it."""

NO_PADDING: Padding = ((0, 0), (0, 0))


@dataclass(frozen=True, eq=False)
class Dense:
    """`weight @ x + bias` on a flat sample; `weight` is [outputs, inputs]."""

    weight: Floats
    bias: Floats

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, _like(x, self.weight), _like(x, self.bias))


@dataclass(frozen=True, eq=False)
class Conv:
    """A 2-D cross-correlation with zero padding; `weight` is [outputs, inputs / groups, H, W]."""

    weight: Floats
    bias: Floats
    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    groups: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = _like(x, self.weight), _like(x, self.bias)
        padded = _pad(x, self.padding, 0.0)
        return F.conv2d(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


@dataclass(frozen=True, eq=False)
class Affine:
    """`x * scale + shift`. Both have a sample's rank and broadcast to it: often [C, 1, 1]."""

    scale: Floats
    shift: Floats

    def __call__(self, x: Tensor) -> Tensor:
        return x * _like(x, self.scale) + _like(x, self.shift)


@dataclass(frozen=True, eq=False)
class AvgPool:
    """The sum of each zero-padded window, over `divisor`.

    `divisor` is [1, 1] if all windows share it, else [output H, output W]. A framework's ceil
    mode shows here as more padding at the bottom and right.
    """

    kernel: Pair
    stride: Pair
    padding: Padding
    divisor: Floats

    def __call__(self, x: Tensor) -> Tensor:
        sums = F.avg_pool2d(_pad(x, self.padding, 0.0), self.kernel, self.stride, 0, False, True, 1)
        return sums / _like(x, self.divisor)


@dataclass(frozen=True)
class AdaptiveAvgPool:
    """Average pooling to a `size` that does not divide the input's, so that windows differ."""

    size: Pair

    def __call__(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, self.size)


@dataclass(frozen=True)
class MaxPool:
    """The maximum of each window. Padding never wins, and includes a framework's ceil mode."""

    kernel: Pair
    stride: Pair
    padding: Padding = NO_PADDING

    def __call__(self, x: Tensor) -> Tensor:
        return F.max_pool2d(_pad(x, self.padding, -torch.inf), self.kernel, self.stride)


@dataclass(frozen=True)
class Relu:
    """`max(x, 0)`."""

    def __call__(self, x: Tensor) -> Tensor:
        return torch.relu(x)


@dataclass(frozen=True)
class Clip:
    """`min(max(x, low), high)`. Either bound may be infinite."""

    low: float
    high: float

    def __call__(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)


@dataclass(frozen=True, eq=False)
class LeakyRelu:
    """`x` where it is positive, else `slope * x`. `slope` broadcasts as an `Affine`'s scale."""

    slope: Floats

    def __call__(self, x: Tensor) -> Tensor:
        return torch.where(x > 0, x, x * _like(x, self.slope))


@dataclass(frozen=True, eq=False)
class Gather:
    """The values at the flat positions `order`, in its shape: a transposition, or upsampling."""

    order: Indices

    def __call__(self, x: Tensor) -> Tensor:
        return x.flatten(1)[:, torch.as_tensor(self.order, device=x.device)]


@dataclass(frozen=True)
class Concat:
    """Activations joined along an `axis` of the sample."""

    axis: int

    def __call__(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, self.axis + 1)


@dataclass(frozen=True)
class Reshape:
    """The same values in the same row-major order, under another per-sample `shape`."""

    shape: Shape

    def __call__(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self.shape)


@dataclass(frozen=True)
class Add:
    """The sum of two activations of one shape."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y


Operator: TypeAlias = (
    Dense
    | Conv
    | Affine
    | AvgPool
    | AdaptiveAvgPool
    | MaxPool
    | Relu
    | Clip
    | LeakyRelu
    | Gather
    | Concat
    | Reshape
    | Add
)


def numbered(shape: Shape) -> Indices:
    """Each place's flat position."""
    return np.arange(math.prod(shape)).reshape(shape)


def joined(shapes: list[Shape], axis: int) -> list[Indices]:
    """For each part of a concatenation, the flat positions that its values take in the whole."""
    ends = np.cumsum([shape[axis] for shape in shapes])
    whole = numbered((*shapes[0][:axis], ends[-1], *shapes[0][axis + 1 :]))
    return [part.ravel() for part in np.split(whole, ends[:-1], axis)]


def compact(array: Floats) -> Floats:
    """A copy that broadcasts back to `array`, with length 1 on each axis along which it repeats."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array.copy()


def _like(x: Tensor, array: Floats) -> Tensor:
    return torch.as_tensor(array, dtype=x.dtype, device=x.device)


def _pad(x: Tensor, padding: Padding, value: float) -> Tensor:
    rows, columns = padding
    return x if padding == NO_PADDING else F.pad(x, (*columns, *rows), value=value)
