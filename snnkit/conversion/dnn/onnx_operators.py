"""What each supported ONNX operator means.

Parameters bear ONNX's names, so one function serves an attribute that later became an input, and
an attribute that no function knows is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from snnkit.conversion.dnn.builder import Builder, Operand, Value, floats, pair, require
from snnkit.conversion.dnn.graph import Head
from snnkit.conversion.dnn.operators import Padding, Pair, Shape


class OnnxBuilder(Builder):
    """A builder that knows the file's operator set, on which some meanings depend."""

    def __init__(self, batch: int, input_shape: Shape, opset: int) -> None:
        super().__init__(batch, input_shape)
        self.opset = opset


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
    b: Builder,
    x: Value,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: bytes = b"",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Value:
    return b.conv(
        x, weight, bias, pair(strides), _padding(x, auto_pad, pads), pair(dilations), group
    )


def _batch_normalization(
    b: Builder,
    x: Value,
    gain: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 1,
    spatial: int = 1,
) -> Value:
    require(is_test and not training_mode, "it is in training mode: export the model in eval mode")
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
    auto_pad: bytes = b"",
    pads: Any = None,
    ceil_mode: int = 0,
    dilations: Any = 1,
) -> tuple[Pair, Pair, Padding | str, bool]:
    padding = _padding(x, auto_pad, pads)
    require(pair(dilations) == (1, 1), f"dilations={dilations} is not supported")
    # The specification and onnxruntime disagree on the size of this output.
    require(not (ceil_mode and padding == "valid"), "ceil_mode with auto_pad=VALID is ambiguous")
    return pair(kernel_shape), pair(strides), padding, bool(ceil_mode)


def _padding(x: Value, auto_pad: bytes, pads: Any) -> Padding | str:
    require(len(x.shape) == 4, "only its 2-D form is supported")
    if auto_pad not in (b"", b"NOTSET"):
        return auto_pad.decode().lower().removesuffix("_upper")
    top, left, bottom, right = pads or (0, 0, 0, 0)
    return (top, bottom), (left, right)


def _reduce(*, maximum: bool) -> Callable[..., Value]:
    def over_axes(
        b: Builder, x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axes = _integers(axes)
        if noop_with_empty_axes and not axes:
            return x
        return b.reduce(x, axes, bool(keepdims), maximum=maximum)

    return over_axes


def _pad(
    b: Builder, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: bytes = b"constant"
) -> Value:
    require(mode == b"constant", f"padding mode {mode.decode()!r} is not supported")
    require(value is None or not floats(value).any(), "only padding with 0 is supported")
    widths = np.zeros((len(x.shape), 2), int)
    widths[_integers(axes) or slice(None)] = np.reshape(_integers(pads), (2, -1)).T
    return b.pad(x, widths.tolist())


def _reshape(b: Builder, x: Value, shape: Any, *, allowzero: int = 0) -> Value:
    sizes = enumerate(_integers(shape))
    return b.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in sizes])


def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), -1))


def _squeeze(b: Builder, x: Value, axes: Any = None) -> Value:
    return b.reshape(x, np.broadcast_to(0, x.shape).squeeze(tuple(_integers(axes)) or None).shape)


def _unsqueeze(b: Builder, x: Value, axes: Any) -> Value:
    return b.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), _integers(axes)).shape)


def _dropout(
    b: Builder,
    x: Value,
    ratio: Any = 0.5,
    training: Any = False,
    *,
    seed: int = 0,
    is_test: int = 1,
) -> Value:
    is_on = (training or not is_test) and ratio != 0
    require(not is_on, "it is in training mode: export the model in eval mode")
    return x


def _cast(b: Builder, x: Value, *, to: int, saturate: int = 1) -> Value:
    require(to in (TensorProto.FLOAT, TensorProto.DOUBLE), "only a cast to float is supported")
    return x


def _softmax(head: Head) -> Callable[..., Value]:
    def softmax(b: OnnxBuilder, x: Value, *, axis: int | None = None) -> Value:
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


def _integers(constant: Any) -> list[int]:
    require(not isinstance(constant, Value), "its sizes or axes depend on the input's values")
    return [] if constant is None else [int(number) for number in np.ravel(constant)]


OPERATORS: dict[str, Callable[..., Value]] = {
    "Gemm": _gemm,
    "MatMul": lambda b, x, weight: b.dense(x, floats(weight).T),
    "Conv": _conv,
    "BatchNormalization": _batch_normalization,
    "Relu": Builder.relu,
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
    "Log": Builder.log,
    "Add": _arithmetic(Builder.add),
    "Sub": _arithmetic(Builder.subtract),
    "Mul": _arithmetic(Builder.multiply),
    "Div": _arithmetic(Builder.divide),
    "Neg": lambda b, x: b.multiply(x, -1),
    "Sum": lambda b, *terms: reduce(b.add, terms),
}
