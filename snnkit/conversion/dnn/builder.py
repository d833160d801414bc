"""Builds a `Dnn` from a framework's operations. What the readers have in common lives here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from snnkit.conversion.dnn import operators as ops
from snnkit.conversion.dnn.graph import INPUT, Dnn, Head, Node
from snnkit.conversion.dnn.operators import NO_PADDING, Floats, Padding, Pair, Shape
from snnkit.conversion.dnn.simplify import simplify
from snnkit.errors import ConversionError

MAX_VALUES = 2**27
"""The most values in one sample's activation: over a hundred chips' worth of neurons."""


@dataclass(frozen=True)
class Value:
    """An activation, with the `shape` that the framework gives it, batch axis included.

    `head` marks the result of a softmax, of which the graph holds only the logits.
    """

    name: str
    shape: Shape
    head: Head | None = None


Operand: TypeAlias = Value | ArrayLike


def require(condition: object, reason: str) -> None:
    """Refuse the operation being read unless `condition` holds. `Builder.at` adds its place."""
    if not condition:
        raise ValueError(reason)


def first_line(error: Exception) -> str:
    """A library's error, cut down to fit in one of ours."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


class Builder:
    """Collects nodes while a reader walks a model that runs on one batch of a fixed size."""

    def __init__(self, batch: int, input_shape: Shape) -> None:
        _check_size(input_shape)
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
        stride: Pair,
        padding: Padding | str,
        dilation: Pair,
        groups: int,
    ) -> Value:
        """A 2-D convolution. `padding` may also be "valid", "same" or "same_lower"."""
        weight = floats(weight)
        require(weight.ndim == 4, "only 2-D convolution is supported")
        span = pair([(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)])
        padding = _explicit(padding, image_size(x), span, stride)
        channels = weight.shape[1] * groups
        require(channels == x.shape[1], f"it needs {channels} channels, and gets {x.shape[1]}")
        bias = _bias(bias, len(weight))
        return self._append(ops.Conv(weight, bias, stride, padding, dilation, groups), x)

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
        per_sample = []
        for array in arrays:
            rows = np.broadcast_to(array, shape).reshape(self.batch, *self._shapes[x.name])
            _check_finite(array)
            require((rows == rows[0]).all(), "its constant differs from sample to sample")
            per_sample.append(ops.compact(rows[0]))
        return replace(self._append(ops.Affine(*per_sample), x), shape=shape)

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

    def max_pool(
        self, x: Value, kernel: Pair, stride: Pair, padding: Padding | str, ceil: bool = False
    ) -> Value:
        _, padded = _pool_padding(padding, image_size(x), kernel, stride, ceil)
        return self._append(ops.MaxPool(kernel, stride, padded), x)

    def avg_pool(
        self,
        x: Value,
        kernel: Pair,
        stride: Pair,
        padding: Padding | str,
        ceil: bool = False,
        count_padding: bool = True,
        divisor: int | None = None,
    ) -> Value:
        """Average pooling. What ceil mode adds to the padding is never counted."""
        size = image_size(x)
        asked, padded = _pool_padding(padding, size, kernel, stride, ceil)
        counts = []
        for n, k, s, (before, after), pads in zip(size, kernel, stride, asked, padded, strict=True):
            starts = np.arange(0, n + sum(pads) - k + 1, s) - before
            low, high = (-before, n + after) if count_padding else (0, n)
            counts.append(np.minimum(starts + k, high) - np.maximum(starts, low))
        divisors = floats(np.outer(*counts) if divisor is None else [[divisor]])
        if np.ptp(divisors) == 0:
            divisors = divisors[:1, :1]
        return self._append(ops.AvgPool(kernel, stride, padded, divisors), x)

    def adaptive_pool(self, x: Value, size: Pair, *, maximum: bool = False) -> Value:
        """Pooling to a given output size."""
        kernel, rest = np.divmod(image_size(x), size)
        if not rest.any():
            pool = self.max_pool if maximum else self.avg_pool
            return pool(x, pair(kernel), pair(kernel), NO_PADDING)
        require(not maximum, f"its output size {size} must divide its input's, {image_size(x)}")
        return self._append(ops.AdaptiveAvgPool(size), x)

    def reduce(self, x: Value, axes: Sequence[int], keep: bool, *, maximum: bool = False) -> Value:
        """The mean or maximum over the last axes of an image: its height, width or both."""
        rank = len(x.shape)
        axes = [axis % rank for axis in axes]
        require(axes and rank <= 4 and min(axes) >= 2, "only height and width can be reduced")
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        image = self.reshape(x, (*x.shape, 1)[:4])
        pooled = self.adaptive_pool(image, pair((*kept, 1)[2:4]), maximum=maximum)
        return self.reshape(pooled, kept if keep else np.delete(kept, axes).tolist())

    def pad(self, x: Value, widths: Sequence[Sequence[int]]) -> Value:
        """Zeros before and after each axis. It is a 1x1 pool, until it joins the next layer."""
        if not np.any(widths):
            return x
        require(not np.any(widths[:2]), "only height and width can be padded")
        padding = _explicit((pair(widths[-2]), pair(widths[-1])), image_size(x), (1, 1), (1, 1))
        return self._append(ops.AvgPool((1, 1), (1, 1), padding, floats([[1]])), x)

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

    def _append(self, op: ops.Operator, *inputs: Value) -> Value:
        for x in inputs:
            _check_no_head(x)
        for field in vars(op).values():
            if isinstance(field, np.ndarray):
                _check_finite(field)
        # An empty batch gives the shape, and torch's own checks, at no cost.
        shape = tuple(op(*(torch.empty(0, *self._shapes[x.name]) for x in inputs)).shape[1:])
        _check_size(shape)
        names = itertools.chain([self._name], (f"{self._name}#{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in self._shapes)
        self._shapes[name] = shape
        self._nodes.append(Node(name, op, tuple(x.name for x in inputs), shape))
        return Value(name, (self.batch, *shape))


def floats(constant: Operand) -> Floats:
    """A float32 copy of an operand that must not depend on the DNN's input."""
    require(not isinstance(constant, Value), "it needs a constant where it has an activation")
    return np.array(constant, np.float32, order="C")


def activation(operand: object) -> Value:
    """An operand that must depend on the DNN's input."""
    if not isinstance(operand, Value):
        raise ValueError("it needs an activation where it has a constant")
    return operand


def pair(sizes: Any) -> Pair:
    """(y, x), from one number or two."""
    require(np.size(sizes) in (1, 2), "only 2-D windows are supported")
    y, x = np.broadcast_to(sizes, 2)
    return int(y), int(x)


def image_size(x: Value) -> Pair:
    require(len(x.shape) == 4, f"it needs samples of shape (C, H, W), and gets {x.shape[1:]}")
    return pair(x.shape[2:])


def _bias(bias: Operand | None, outputs: int) -> Floats:
    return floats(np.broadcast_to(floats(0 if bias is None else bias), outputs))


def _explicit(padding: Padding | str, size: Pair, span: Pair, stride: Pair) -> Padding:
    """The padding in numbers, checked against the image and the window."""
    require(min(*span, *stride) > 0, "its kernel, stride and dilation must be positive")
    if isinstance(padding, str):
        require(padding in ("valid", "same", "same_lower"), f"padding {padding!r} is not supported")
        totals = np.maximum((np.subtract(size, 1) // stride) * stride + span - size, 0)
        totals *= padding != "valid"
        before = (totals + (padding == "same_lower")) // 2
        rows, columns = zip(before, totals - before, strict=True)
        padding = pair(rows), pair(columns)
    require(np.min(padding) >= 0, "negative padding is not supported")
    _check_size(pair(np.sum(padding, 1) + size))
    return padding


def _pool_padding(
    padding: Padding | str, size: Pair, kernel: Pair, stride: Pair, ceil: bool
) -> tuple[Padding, Padding]:
    """The padding as asked, and with room for the last window of ceil mode."""
    asked = _explicit(padding, size, kernel, stride)
    padded = []
    for n, k, s, (before, after) in zip(size, kernel, stride, asked, strict=True):
        require(max(before, after) < k, "its padding must be smaller than its kernel")
        overhang = -(before + n + after - k) % s if ceil else 0
        starts_in_image = after + overhang < k
        after += overhang * starts_in_image
        require(before + n + after >= k, f"its kernel {kernel} is larger than its input {size}")
        padded.append((before, after))
    return asked, (padded[0], padded[1])


def _check_no_head(x: Value) -> None:
    require(x.head is None, f"it follows a {x.head}, which is supported only as the last layer")


def _check_finite(array: Floats) -> None:
    require(np.isfinite(array).all(), "its parameters hold NaN or infinity")


def _check_size(shape: Shape) -> None:
    if not shape or min(shape) < 1 or math.prod(shape) > MAX_VALUES:
        raise ConversionError(f"a sample must hold 1 to {MAX_VALUES:,} values, got shape {shape}")
