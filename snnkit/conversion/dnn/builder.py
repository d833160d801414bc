"""Builds a `Dnn` from a framework's operations. What the readers have in common lives here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from snnkit.conversion.dnn import operators as ops
from snnkit.conversion.dnn.graph import INPUT, Dnn, Head, Node
from snnkit.conversion.dnn.operands import (
    MAX_VALUES,
    Operand,
    Value,
    activation,
    check_size,
    first_line,
    floats,
    image_size,
    pair,
    require,
)
from snnkit.conversion.dnn.operators import NO_PADDING, Floats, Shape
from snnkit.conversion.dnn.simplify import simplify
from snnkit.conversion.dnn.windows import (
    Margins,
    Sizes,
    explicit_padding,
    planar,
    pool_padding,
    window_counts,
)
from snnkit.errors import ConversionError

__all__ = [
    "MAX_VALUES",
    "Builder",
    "Operand",
    "Value",
    "activation",
    "first_line",
    "floats",
    "image_size",
    "pair",
    "require",
]

_UNBOUNDED = 1e30
"""Exporters write a missing bound of a clip as the largest float."""


class Builder:
    """Collects nodes while a reader walks a model that runs on one batch of a fixed size."""

    def __init__(self, batch: int, input_shape: Shape) -> None:
        check_size(input_shape)
        self.batch = batch
        self.input = Value(INPUT, (batch, *input_shape))
        self._shapes = {INPUT: input_shape}
        self._nodes: list[Node] = []
        self._name = ""

    @contextmanager
    def at(self, name: str, description: str) -> Iterator[None]:
        """Name the nodes added inside, and turn any failure into a refusal of that operation."""
        self._name = name
        try:
            with np.errstate(all="ignore"):  # `_append` refuses what is not finite.
                yield
        except ConversionError:
            raise
        except Exception as error:  # A malformed model can trip any check in NumPy, torch or onnx.
            message = f"cannot convert {description}: {first_line(error)}"
            raise ConversionError(" ".join(message.split())) from error

    def finish(self, output: Value) -> Dnn:
        """The simplified graph of all that leads to `output`."""
        dnn = simplify(Dnn(self._shapes[INPUT], tuple(self._nodes), output.head), output.name)
        if not dnn.nodes:
            raise ConversionError("the DNN has no layers: its output is its input")
        return dnn

    def dense(self, x: Value, weight: Operand, bias: Operand | None = None) -> Value:
        """A dense layer on the last axis; `weight` is [outputs, inputs]."""
        weight = floats(weight)
        require(weight.ndim == 2, f"its weights have shape {weight.shape}, not two axes")
        outputs, inputs = weight.shape
        require(
            x.shape[-1] == inputs == math.prod(self._shapes[x.name]),
            f"it needs a flat sample of {inputs} values, and gets shape {self._shapes[x.name]}",
        )
        flat = self.reshape(x, (self.batch, inputs))
        y = self._append(ops.Dense(weight, _bias(bias, outputs)), flat)
        return self.reshape(y, (*x.shape[:-1], outputs))

    def conv(
        self,
        x: Value,
        weight: Operand,
        bias: Operand | None,
        stride: Sizes,
        padding: Margins,
        dilation: Sizes,
        groups: int,
    ) -> Value:
        """A 1-D or 2-D convolution."""
        weight = floats(weight)
        require(weight.ndim in (3, 4), "only 1-D and 2-D convolution is supported")
        image, kernel = self._image(x, weight.shape[2:]), planar(weight.shape[2:])
        stride, dilation = planar(stride), planar(dilation)
        span = pair([(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)])
        padding = explicit_padding(padding, image_size(image), span, stride)
        channels = weight.shape[1] * groups
        require(channels == x.shape[1], f"it needs {channels} channels, and gets {x.shape[1]}")
        weight, bias = weight.reshape(*weight.shape[:2], *kernel), _bias(bias, len(weight))
        return self._slide(ops.Conv(weight, bias, stride, padding, dilation, groups), x)

    def batch_norm(
        self, x: Value, mean: Operand, variance: Operand, gain: Operand, bias: Operand, eps: float
    ) -> Value:
        """Batch normalisation with fixed statistics, over axis 1."""
        scale = floats(gain) / np.sqrt(floats(variance) + eps)
        shift = floats(bias) - floats(mean) * scale
        channels = (-1,) + (1,) * (len(x.shape) - 2)
        return self.affine(x, scale.reshape(channels), shift.reshape(channels))

    def affine(self, x: Value, scale: Operand, shift: Operand) -> Value:
        """`x * scale + shift`, for constants that broadcast to `x`."""
        arrays = [floats(scale), floats(shift)]
        shape = np.broadcast_shapes(x.shape, *(array.shape for array in arrays))
        require(math.prod(shape) == math.prod(x.shape), "its constant is larger than its input")
        x = self.reshape(x, shape)
        return replace(
            self._append(ops.Affine(*(self._per_sample(a, x) for a in arrays)), x), shape=shape
        )

    def add(self, x: Operand, y: Operand) -> Value:
        if isinstance(x, Value) and isinstance(y, Value):
            require(x.shape == y.shape, f"it broadcasts activations: {x.shape} and {y.shape}")
            return replace(self._append(ops.Add(), x, y), shape=x.shape)
        return self.affine(x, 1, y) if isinstance(x, Value) else self.add(activation(y), x)

    def subtract(self, x: Operand, y: Operand) -> Value:
        return self.add(x, self.affine(y, -1, 0) if isinstance(y, Value) else -floats(y))

    def multiply(self, x: Operand, y: Operand) -> Value:
        return self.affine(x, y, 0) if isinstance(x, Value) else self.affine(activation(y), x, 0)

    def divide(self, x: Operand, y: Operand) -> Value:
        return self.multiply(x, 1 / floats(y))

    def relu(self, x: Value) -> Value:
        return replace(self._append(ops.Relu(), x), shape=x.shape)

    def clip(self, x: Value, low: Operand | None, high: Operand | None) -> Value:
        """Hold `x` between two numbers, of which either may be None or infinite."""
        ends = floats(-np.inf if low is None else low), floats(np.inf if high is None else high)
        require(ends[0].size == ends[1].size == 1, "each of its bounds must be one number")
        least, most = (np.where(abs(end) < _UNBOUNDED, end, end * np.inf).item() for end in ends)
        require(least < most, f"its lower bound {least:g} must be below its upper, {most:g}")
        if (least, most) == (0, np.inf):
            return self.relu(x)
        return replace(self._append(ops.Clip(least, most), x), shape=x.shape)

    def leaky_relu(self, x: Value, slope: Operand) -> Value:
        """`slope` is one number, a list with one for each channel on axis 1, or broadcasts."""
        slope = floats(slope)
        if slope.ndim == 1:
            slope = slope.reshape(-1, *(1,) * (len(x.shape) - 2))
        if not slope.any():
            return self.relu(x)
        op = ops.LeakyRelu(self._per_sample(slope, x))
        return replace(self._append(op, x), shape=x.shape)

    def concat(self, values: Sequence[Operand], axis: int) -> Value:
        parts = [activation(value) for value in values]
        axis = range(len(parts[0].shape))[axis]
        require(axis > 0, "it joins along the batch axis")
        return parts[0] if len(parts) == 1 else self._append(ops.Concat(axis - 1), *parts)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        """Reorder the axes. The classes of a softmax stay first where they would be moved last."""
        rank = len(x.shape)
        axes = [range(rank)[axis] for axis in axes]
        require(axes[0] == 0, "it moves the batch axis")
        if axes == list(range(rank)) or (x.head and axes == [0, *range(2, rank), 1]):
            return x
        order = ops.numbered((1, *x.shape[1:])).transpose(axes)[0]
        return self._append(ops.Gather(order.copy()), x)

    def upsample(self, x: Value, factors: Sizes) -> Value:
        """Nearest-neighbour upsampling by whole factors."""
        whole = all(factor >= 1 and factor == int(factor) for factor in factors)
        require(whole, f"its factors must be whole numbers, and are {tuple(factors)}")
        image, (rows, columns) = self._image(x, factors), planar(factors)
        channels, (height, width) = x.shape[1], image_size(image)
        check_size((channels, height * rows, width * columns))
        order = ops.numbered(image.shape[1:]).repeat(rows, 1).repeat(columns, 2)
        return self._slide(ops.Gather(order), x)

    def max_pool(
        self, x: Value, kernel: Sizes, stride: Sizes, padding: Margins, ceil: bool = False
    ) -> Value:
        size = image_size(self._image(x, kernel))
        kernel, stride = planar(kernel), planar(stride)
        _, padded = pool_padding(padding, size, kernel, stride, ceil)
        return self._slide(ops.MaxPool(kernel, stride, padded), x)

    def avg_pool(
        self,
        x: Value,
        kernel: Sizes,
        stride: Sizes,
        padding: Margins,
        ceil: bool = False,
        count_padding: bool = True,
        divisor: int | None = None,
    ) -> Value:
        """Average pooling. What ceil mode adds to the padding is never counted."""
        size = image_size(self._image(x, kernel))
        kernel, stride = planar(kernel), planar(stride)
        asked, padded = pool_padding(padding, size, kernel, stride, ceil)
        counts = window_counts(size, kernel, stride, asked if count_padding else NO_PADDING, padded)
        divisors = counts if divisor is None else floats([[divisor]])
        if np.ptp(divisors) == 0:
            divisors = divisors[:1, :1]
        return self._slide(ops.AvgPool(kernel, stride, padded, divisors), x)

    def adaptive_pool(self, x: Value, size: Sizes, *, maximum: bool = False) -> Value:
        """Pooling to a given output size."""
        kernel, rest = np.divmod(image_size(self._image(x, size))[-len(size) :], size)
        if not rest.any():
            pool = self.max_pool if maximum else self.avg_pool
            return pool(x, kernel.tolist(), kernel.tolist(), NO_PADDING)
        require(not maximum, f"its output size {size} must divide its input's, {x.shape[2:]}")
        return self._slide(ops.AdaptiveAvgPool(planar(size)), x)

    def reduce(self, x: Value, axes: Sequence[int], keep: bool, *, maximum: bool = False) -> Value:
        """The mean or maximum over the last axes of an image: its height, width or both."""
        rank = len(x.shape)
        axes = [axis % rank for axis in axes]
        require(axes and rank <= 4 and min(axes) >= 2, "only height and width can be reduced")
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        pooled = self.adaptive_pool(x, kept[2:], maximum=maximum)
        return self.reshape(pooled, kept if keep else np.delete(kept, axes).tolist())

    def pad(self, x: Value, widths: Sequence[Sequence[int]]) -> Value:
        """Zeros before and after each axis. It is a 1x1 pool, until it joins the next layer."""
        if not np.any(widths):
            return x
        require(not np.any(widths[:2]), "only height and width can be padded")
        size = image_size(self._image(x, x.shape[2:]))
        padding = explicit_padding(widths[2:], size, (1, 1), (1, 1))
        return self._slide(ops.AvgPool((1, 1), (1, 1), padding, floats([[1]])), x)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Any reshape that keeps the samples apart. One size may be -1."""
        shape = np.broadcast_to(False, x.shape).reshape(shape).shape
        if self.batch == 1 and len(shape) <= 1:  # A squeeze takes a lone sample's batch axis too.
            sample = shape or (1,)
        else:
            require(shape[:1] == (self.batch,), f"{x.shape} to {shape} changes the batch axis")
            sample = shape[1:] or (1,)
        if sample == self._shapes[x.name]:
            return replace(x, shape=shape)
        same_classes = sample[0] == self._shapes[x.name][0]
        y = self._append(ops.Reshape(sample), replace(x, head=None) if same_classes else x)
        return Value(y.name, shape, x.head)

    def softmax(self, x: Value, axis: int, head: Head) -> Value:
        """Record a softmax. Any layer that then reads it is refused."""
        _check_no_head(x)
        rank = len(x.shape)
        over_classes = axis % rank == 1 if rank > 1 else self.batch == 1
        require(over_classes, f"it runs over axis {axis}, and only the class axis, 1, is supported")
        return replace(x, head=head)

    def log(self, x: Value) -> Value:
        require(x.head == "softmax", "it is supported only after a final softmax")
        return replace(x, head="log_softmax")

    def _per_sample(self, constant: Floats, x: Value) -> Floats:
        """A constant that broadcasts to `x`, as one that broadcasts to one of its samples."""
        rows = np.broadcast_to(constant, x.shape).reshape(self.batch, *self._shapes[x.name])
        _check_finite(constant)
        require((rows == rows[0]).all(), "its constant differs from sample to sample")
        return ops.compact(rows[0])

    def _image(self, x: Value, window: Sizes) -> Value:
        """`x` as an image. To a window with one axis, a signal is an image of one row."""
        if len(window) != 1:
            return x
        require(len(x.shape) == 3, f"it needs samples of shape (C, L), and gets {x.shape[1:]}")
        return self.reshape(x, (*x.shape[:2], 1, x.shape[2]))

    def _slide(self, op: ops.Operator, x: Value) -> Value:
        """Apply an operator on images to an image or a signal."""
        y = self._append(op, self._image(x, x.shape[2:]))
        return y if len(x.shape) == 4 else self.reshape(y, (*y.shape[:2], -1))

    def _append(self, op: ops.Operator, *inputs: Value) -> Value:
        for x in inputs:
            _check_no_head(x)
        for field in vars(op).values():
            if isinstance(field, np.ndarray):
                _check_finite(field)
        # An empty batch gives the shape, and torch's own checks, at no cost.
        shape = tuple(op(*(torch.empty(0, *self._shapes[x.name]) for x in inputs)).shape[1:])
        check_size(shape)
        names = itertools.chain([self._name], (f"{self._name}#{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in self._shapes)
        self._shapes[name] = shape
        self._nodes.append(Node(name, op, tuple(x.name for x in inputs), shape))
        return Value(name, (self.batch, *shape))


def _bias(bias: Operand | None, outputs: int) -> Floats:
    return floats(np.broadcast_to(floats(0 if bias is None else bias), outputs))


def _check_no_head(x: Value) -> None:
    require(x.head is None, f"it follows a {x.head}, which is supported only as the last layer")


def _check_finite(array: Floats) -> None:
    require(np.isfinite(array).all(), "its parameters hold NaN or infinity")
