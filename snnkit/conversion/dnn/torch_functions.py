"""What each supported torch function means. Parameters bear torch's names, for keyword calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from snnkit.conversion.dnn.builder import (
    Builder,
    Operand,
    Value,
    activation,
    floats,
    image_size,
    pair,
    require,
)
from snnkit.conversion.dnn.graph import Head
from snnkit.conversion.dnn.operators import Padding


def _linear(b: Builder, input: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    return b.dense(activation(input), weight, bias)


def _matmul(b: Builder, input: Operand, other: Operand) -> Value:
    return b.dense(activation(input), floats(other).T)


def _conv2d(
    b: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    padding = padding if isinstance(padding, str) else _both_sides(padding)
    return b.conv(activation(input), weight, bias, pair(stride), padding, pair(dilation), groups)


def _batch_norm(
    b: Builder,
    input: Value,
    running_mean: Operand,
    running_var: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    require(not training, "it uses each batch's own statistics, not running ones")
    gain, shift = 1 if weight is None else weight, 0 if bias is None else bias
    return b.batch_norm(input, running_mean, running_var, gain, shift, eps)


def _max_pool2d(
    b: Builder,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    require(pair(dilation) == (1, 1), f"dilation={dilation} is not supported")
    window = pair(kernel_size), pair(stride or kernel_size), _both_sides(padding)
    return b.max_pool(input, *window, ceil_mode)


def _avg_pool2d(
    b: Builder,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = pair(kernel_size), pair(stride or kernel_size), _both_sides(padding)
    return b.avg_pool(input, *window, ceil_mode, count_include_pad, divisor_override)


def _adaptive_pool(*, maximum: bool) -> Callable[..., Value]:
    def pool(b: Builder, input: Value, output_size: Any, return_indices: bool = False) -> Value:
        sizes = zip(np.broadcast_to(output_size, 2), image_size(input), strict=True)
        return b.adaptive_pool(input, pair([new or old for new, old in sizes]), maximum=maximum)

    return pool


def _reduce(*, maximum: bool) -> Callable[..., Value]:
    def reduce(
        b: Builder, input: Value, dim: Any = None, keepdim: bool = False, axis: Any = None
    ) -> Value:
        return b.reduce(input, np.ravel(dim or axis or 0).tolist(), keepdim, maximum=maximum)

    return reduce


def _pad(
    b: Builder, input: Value, pad: Any, mode: str = "constant", value: float | None = None
) -> Value:
    require(mode == "constant", f"padding mode {mode!r} is not supported")
    require(not value, f"it pads with {value}, and only 0 is supported")
    last_axis_first = np.pad(pad, (0, 2 * len(input.shape) - len(pad))).reshape(-1, 2)
    return b.pad(input, last_axis_first[::-1].tolist())


def _dropout(
    b: Builder,
    input: Value,
    p: float = 0.5,
    training: bool = False,
    inplace: bool = False,
    train: bool = False,
) -> Value:
    require(
        not ((training or train) and p), "it stays on in eval mode: pass training=self.training"
    )
    return input


def _softmax(head: Head) -> Callable[..., Value]:
    def softmax(
        b: Builder, input: Value, dim: int | None = None, dtype: Any = None, _stacklevel: int = 0
    ) -> Value:
        implicit = 0 if len(input.shape) in (1, 3) else 1
        return b.softmax(input, implicit if dim is None else dim, head)

    return softmax


def _scaled(b: Builder, operand: Operand, alpha: float) -> Operand:
    if alpha == 1:
        return operand
    return b.multiply(operand, alpha) if isinstance(operand, Value) else floats(operand) * alpha


def _divide(b: Builder, input: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    require(rounding_mode is None, f"rounding_mode={rounding_mode!r} is not supported")
    return b.divide(input, other)


def _both_sides(padding: Any) -> Padding:
    y, x = pair(padding)
    return (y, y), (x, x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "linear": _linear,
    **dict.fromkeys(["matmul", "mm"], _matmul),
    "conv2d": _conv2d,
    "batch_norm": _batch_norm,
    "relu": lambda b, input, inplace=False: b.relu(input),
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_pool(maximum=False),
    "adaptive_max_pool2d": _adaptive_pool(maximum=True),
    "mean": _reduce(maximum=False),
    "amax": _reduce(maximum=True),
    "pad": _pad,
    **dict.fromkeys(["dropout", "dropout1d", "dropout2d", "alpha_dropout"], _dropout),
    "softmax": _softmax("softmax"),
    "log_softmax": _softmax("log_softmax"),
    "log": lambda b, input: b.log(input),
    "add": lambda b, input, other, alpha=1: b.add(input, _scaled(b, other, alpha)),
    "sub": lambda b, input, other, alpha=1: b.subtract(input, _scaled(b, other, alpha)),
    "rsub": lambda b, input, other: b.subtract(other, input),
    "neg": lambda b, input: b.multiply(input, -1),
    "mul": lambda b, input, other: b.multiply(input, other),
    **dict.fromkeys(["div", "true_divide"], _divide),
}
"""By name, less any underscores around it: `relu`, `relu_` and `Tensor.relu` are one entry."""

KEEP_VALUES = frozenset(
    {"flatten", "unflatten", "reshape", "reshape_as", "view", "view_as", "squeeze", "unsqueeze"}
    | {"clone", "contiguous", "cpu", "data", "detach", "double", "float", "to", "type", "type_as"}
)
"""Functions that give their first argument's values in the same order, in whatever shape."""

METADATA = frozenset(
    {"device", "dim", "dtype", "len", "ndim", "ndimension", "nelement", "numel", "shape", "size"}
    | {"is_contiguous", "is_cuda", "is_floating_point", "is_nested", "requires_grad", "repr"}
    | {"new_ones", "new_tensor", "new_zeros", "ones_like", "zeros_like"}
)
"""Functions whose result does not bring an activation's values into the computation."""
