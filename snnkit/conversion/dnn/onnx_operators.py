"""What each supported ONNX operator means.

Parameters bear ONNX's names, so one function serves an attribute that later became an input, and
an attribute that no function knows is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from snnkit.conversion.dnn.arguments import each, sigmoid
from snnkit.conversion.dnn.builder import Builder, Operand, Value, activation, floats, require
from snnkit.conversion.dnn.graph import Head
from snnkit.conversion.dnn.onnx_builder import OnnxBuilder, integers
from snnkit.conversion.dnn.onnx_resize import resize, upsample
from snnkit.conversion.dnn.operators import Pair, Shape

TRAINING = "it is in training mode: export the model in eval mode"


def _gemm(
    b: Builder,
    x: Value,
    weight: Operand,
    bias: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    require(not transA, "transA=1 is not supported")
    y = b.dense(x, alpha * (floats(weight) if transB else floats(weight).T))
    if bias is None:
        return y
    return b.add(y, b.multiply(bias, beta) if isinstance(bias, Value) else beta * floats(bias))


def _conv(
    b: OnnxBuilder,
    x: Value,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: bytes = b"NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Value:
    b.channels_last = False
    padding, rank = _padding(x, auto_pad, pads), len(x.shape) - 2
    return b.conv(x, weight, bias, each(strides, rank), padding, each(dilations, rank), group)


def _batch_normalization(
    b: OnnxBuilder,
    x: Value,
    gain: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
) -> Value:
    require((is_test or b.opset >= 7) and not training_mode, TRAINING)
    require(np.ndim(floats(gain)) == 1, "spatial=0 is not supported")
    return b.batch_norm(x, mean, variance, gain, bias, epsilon)


def _max_pool(b: Builder, x: Value, *, storage_order: int = 0, **window: Any) -> Value:
    return b.max_pool(x, *_window(x, **window))


def _average_pool(b: Builder, x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    return b.avg_pool(x, *_window(x, **window), count_padding=bool(count_include_pad))


def _window(
    x: Value,
    kernel_shape: Any,
    strides: Any = 1,
    auto_pad: bytes = b"NOTSET",
    pads: Any = None,
    ceil_mode: int = 0,
    dilations: Any = 1,
) -> tuple[Shape, Shape, tuple[Pair, ...] | str, bool]:
    padding, rank = _padding(x, auto_pad, pads), len(x.shape) - 2
    require(set(each(dilations, rank)) == {1}, f"dilations={dilations} is not supported")
    # The specification and onnxruntime disagree on the size of this output.
    require(not (ceil_mode and padding == "valid"), "ceil_mode with auto_pad=VALID is ambiguous")
    kernel, strides = each(kernel_shape, rank), each(strides, rank)
    if padding in ("same", "same_lower"):
        # The specification then pads by less than nothing, and runtimes differ on where to start.
        unread = np.subtract(x.shape[2:], 1) % strides + 1 - kernel
        require(unread.max() < 2, "auto_pad with strides this far beyond the kernel is ambiguous")
    return kernel, strides, padding, bool(ceil_mode)


def _padding(x: Value, auto_pad: bytes, pads: Any) -> tuple[Pair, ...] | str:
    rank = len(x.shape) - 2
    require(rank in (1, 2), "only its 1-D and 2-D forms are supported")
    if auto_pad not in (b"", b"NOTSET"):
        return auto_pad.decode().lower().removesuffix("_upper")
    widths = each(pads or 0, 2 * rank)
    return tuple(zip(widths[:rank], widths[rank:], strict=True))


def _clip(b: Builder, x: Value, min: Any = None, max: Any = None) -> Value:
    return b.clip(x, min, max)


def _limit(side: str) -> Callable[..., Value]:
    def limit(b: Builder, x: Operand, y: Operand) -> Value:
        x, y = (x, y) if isinstance(x, Value) else (y, x)
        return _clip(b, activation(x), **{side: y})

    return limit


def _prelu(b: OnnxBuilder, x: Value, slope: Operand) -> Value:
    # From operator set 7 on, a list of slopes lies along the last axis and not along the channels.
    slope = floats(slope)
    return b.leaky_relu(x, slope[None] if b.opset >= 7 and slope.ndim == 1 else slope)


def _transpose(b: OnnxBuilder, x: Value, *, perm: Any = None) -> Value:
    b.channels_last = perm == [0, 2, 3, 1] and x.head in (None, "sigmoid")
    if x.head and b.channels_last:
        return replace(b.permute(replace(x, head=None), perm), head=x.head)
    return b.permute(x, perm or range(len(x.shape))[::-1])


def _reduce(*, maximum: bool) -> Callable[..., Value]:
    def over_axes(
        b: OnnxBuilder,
        x: Value,
        axes: Any = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        axes = integers(axes)
        if noop_with_empty_axes and not axes:
            return x
        rank = len(x.shape)
        axes = [axis % rank for axis in axes]
        if 1 not in axes or rank - 1 in axes:
            return b.reduce(x, axes, bool(keepdims), maximum=maximum)
        moved = [axis and axis + 1 for axis in axes]
        y = b.with_channels_first(x, lambda image: b.reduce(image, moved, True, maximum=maximum))
        return y if keepdims else b.reshape(y, np.delete(y.shape, axes).tolist())

    return over_axes


def _pad(
    b: OnnxBuilder,
    x: Value,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    mode: bytes = b"constant",
) -> Value:
    require(mode == b"constant", f"padding mode {mode.decode()!r} is not supported")
    require(value is None or not floats(value).any(), "only padding with 0 is supported")
    widths = np.zeros((len(x.shape), 2), int)
    widths[integers(axes) or slice(None)] = np.reshape(integers(pads), (2, -1)).T
    if widths[1].any() and not widths[-1].any():
        moved = np.insert(widths[:-1], 1, 0, axis=0)
        return b.with_channels_first(x, lambda image: b.pad(image, moved.tolist()))
    return b.pad(x, widths.tolist())


def _reshape(b: OnnxBuilder, x: Value, shape: Any, *, allowzero: int = 0) -> Value:
    sizes = enumerate(integers(shape))
    y = b.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in sizes])
    if len(x.shape) == 4 and x.shape != y.shape:  # Converters transpose one channel by a reshape.
        b.channels_last = y.shape == (x.shape[0], *x.shape[2:], 1)
    return y


def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), -1))


def _squeeze(b: Builder, x: Value, axes: Any = None) -> Value:
    return b.reshape(x, np.broadcast_to(0, x.shape).squeeze(tuple(integers(axes)) or None).shape)


def _unsqueeze(b: Builder, x: Value, axes: Any) -> Value:
    return b.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), integers(axes)).shape)


def _dropout(
    b: OnnxBuilder,
    x: Value,
    ratio: Any = 0.5,
    training: Any = False,
    *,
    seed: int = 0,
    is_test: int = 0,
) -> Value:
    is_on = not is_test if b.opset < 7 else training
    require(not is_on or ratio == 0, TRAINING)
    return x


def _cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Value:
    require(to in (TensorProto.FLOAT, TensorProto.DOUBLE), "only a cast to float is supported")
    return x


def _softmax(head: Head) -> Callable[..., Value]:
    def softmax(b: OnnxBuilder, x: Value, *, axis: int | None = None) -> Value:
        last = axis in (-1, 3) or (axis is None and b.opset >= 13)
        if b.channels_last and len(x.shape) == 4 and last:
            b.channels_last = False
            return b.softmax(b.channels_first(x), 1, head)
        if b.opset >= 13:
            return b.softmax(x, -1 if axis is None else axis, head)
        axis = 1 if axis is None else axis  # Until then, it ran over all axes from this one on.
        require(math.prod(x.shape[axis:]) == x.shape[axis], "it runs over several axes at once")
        return b.softmax(x, axis, head)

    return softmax


def _arithmetic(method: Callable[[Builder, Operand, Operand], Value]) -> Callable[..., Value]:
    def apply(b: Builder, x: Any, y: Any, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:  # Before operator set 7, `axis` placed y within x.
            y = floats(y).reshape(y.shape + (1,) * (len(x.shape[axis:]) - y.ndim))
        return method(b, x, y)

    return apply


OPERATORS: dict[str, Callable[..., Value]] = {
    "Gemm": _gemm,
    "MatMul": lambda b, x, weight: b.dense(x, floats(weight).T),
    "Conv": _conv,
    "BatchNormalization": _batch_normalization,
    "Relu": Builder.relu,
    "Clip": _clip,
    "Max": _limit("min"),
    "Min": _limit("max"),
    "LeakyRelu": lambda b, x, alpha=0.01: b.leaky_relu(x, alpha),
    "PRelu": _prelu,
    "Concat": lambda b, *parts, axis=1: b.concat(parts, axis),
    "Transpose": _transpose,
    "Resize": resize,
    "Upsample": upsample,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda b, x: b.reduce(x, range(2, len(x.shape)), True),
    "GlobalMaxPool": lambda b, x: b.reduce(x, range(2, len(x.shape)), True, maximum=True),
    "ReduceMean": _reduce(maximum=False),
    "ReduceMax": _reduce(maximum=True),
    "Pad": _pad,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Dropout": _dropout,
    "Identity": lambda b, x: x,
    "Cast": _cast,
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    "Sigmoid": sigmoid,
    "Log": Builder.log,
    "Add": _arithmetic(Builder.add),
    "Sub": _arithmetic(Builder.subtract),
    "Mul": _arithmetic(Builder.multiply),
    "Div": _arithmetic(Builder.divide),
    "Neg": lambda b, x: b.multiply(x, -1),
    "Sum": lambda b, *terms: reduce(b.add, terms),
}
