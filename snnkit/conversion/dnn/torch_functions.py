"""What each supported torch function means. Parameters bear torch's names, for keyword calls.

The ATen operators of an exported program take the same arguments, and so share these entries.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from snnkit.conversion.dnn.arguments import each, sigmoid, whole_factors
from snnkit.conversion.dnn.builder import Builder, Operand, Value, activation, floats, require
from snnkit.conversion.dnn.graph import Head
from snnkit.conversion.dnn.operators import Pair, Shape


def _linear(b: Builder, input: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    return b.dense(activation(input), weight, bias)


def _matmul(b: Builder, input: Operand, other: Operand) -> Value:
    return b.dense(activation(input), floats(other).T)


def _addmm(
    b: Builder, input: Operand, mat1: Operand, mat2: Operand, beta: float = 1, alpha: float = 1
) -> Value:
    return b.add(_scaled(b, _matmul(b, mat1, mat2), alpha), _scaled(b, input, beta))


def _conv(
    b: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    x, rank = activation(input), np.ndim(floats(weight)) - 2
    _check_rank(x, rank)
    padding = padding if isinstance(padding, str) else _both_sides(padding, rank)
    return b.conv(x, weight, bias, each(stride, rank), padding, each(dilation, rank), groups)


def _convolution(
    b: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    require(not transposed, "transposed convolution is not supported")
    return _conv(b, input, weight, bias, stride, padding, dilation, groups)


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


def _native_batch_norm(
    b: Builder, input: Value, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any
) -> Value:
    return _batch_norm(b, input, mean, variance, weight, bias, *options[:3])


def _max_pool(
    rank: int,
    b: Builder,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    require(set(each(dilation, rank)) == {1}, f"dilation={dilation} is not supported")
    return b.max_pool(input, *_window(input, rank, kernel_size, stride, padding), ceil_mode)


def _avg_pool(
    rank: int,
    b: Builder,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = _window(input, rank, kernel_size, stride, padding)
    return b.avg_pool(input, *window, ceil_mode, count_include_pad, divisor_override)


def _adaptive_pool(rank: int, *, maximum: bool) -> Callable[..., Value]:
    def pool(b: Builder, input: Value, output_size: Any, return_indices: bool = False) -> Value:
        _check_rank(input, rank)
        sizes = zip(np.broadcast_to(output_size, rank), input.shape[2:], strict=True)
        size = each([new or old for new, old in sizes], rank)
        return b.adaptive_pool(input, size, maximum=maximum)

    return pool


def _interpolate(
    b: Builder,
    input: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    require(mode in ("nearest", "nearest-exact"), f"mode {mode!r} is not supported, only 'nearest'")
    factors = scale_factor if size is None else np.divide(size, input.shape[2:])
    return b.upsample(input, whole_factors(np.broadcast_to(factors, len(input.shape) - 2)))


def _upsample_nearest(b: Builder, input: Value, output_size: Any, *scales: Any) -> Value:
    return _interpolate(b, input, output_size, scales[0] if output_size is None else None)


def _index(b: Builder, input: Value, indices: Any) -> Value:
    """Indexing that repeats each position: what nearest upsampling is decomposed into."""
    reason = "indexing is supported only where it upsamples"
    require(len(indices) == len(input.shape) > 2 and indices[0] is indices[1] is None, reason)
    factors = []
    for index, size in zip(indices[2:], input.shape[2:], strict=True):
        factors.append(np.size(index) // size)
        require(np.array_equal(np.ravel(index), np.arange(size).repeat(factors[-1])), reason)
    return b.upsample(input, whole_factors(factors))


def _concat(b: Builder, tensors: Any, dim: int = 0, axis: int | None = None) -> Value:
    return b.concat(tensors, dim if axis is None else axis)


def _reorder(method: str) -> Callable[..., Value]:
    def reorder(b: Builder, input: Value, *args: Any, **kwargs: Any) -> Value:
        # Each axis of the probe is as long as its number, so torch itself tells where it goes.
        probe = torch.empty(tuple(range(len(input.shape))))
        return b.permute(input, tuple(getattr(probe, method)(*args, **kwargs).shape))

    return reorder


def _clamp(b: Builder, input: Value, min: Any = None, max: Any = None) -> Value:
    return b.clip(input, min, max)


def _hardtanh(
    b: Builder, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return b.clip(input, min_val, max_val)


def _leaky_relu(
    b: Builder, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return b.leaky_relu(input, negative_slope)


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


def _window(
    x: Value, rank: int, kernel: Any, stride: Any, padding: Any
) -> tuple[Shape, Shape, tuple[Pair, ...]]:
    _check_rank(x, rank)
    return each(kernel, rank), each(stride or kernel, rank), _both_sides(padding, rank)


def _check_rank(x: Value, rank: int) -> None:
    axes = "(C, L)" if rank == 1 else "(C, H, W)"
    require(len(x.shape) == rank + 2, f"it needs samples of shape {axes}, and gets {x.shape[1:]}")


def _both_sides(padding: Any, rank: int) -> tuple[Pair, ...]:
    return tuple((width, width) for width in each(padding, rank))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "linear": _linear,
    **dict.fromkeys(["matmul", "mm"], _matmul),
    "addmm": _addmm,
    **dict.fromkeys(["conv1d", "conv2d"], _conv),
    "convolution": _convolution,
    "batch_norm": _batch_norm,
    "native_batch_norm": _native_batch_norm,
    "native_batch_norm_legit_no_training": lambda b, *args: _native_batch_norm(
        b, *args[:5], False, *args[5:]
    ),
    "relu": lambda b, input, inplace=False: b.relu(input),
    "relu6": lambda b, input, inplace=False: b.clip(input, 0, 6),
    "hardtanh": _hardtanh,
    **dict.fromkeys(["clamp", "clip", "clamp_min"], _clamp),
    "clamp_max": lambda b, input, max: _clamp(b, input, None, max),
    "leaky_relu": _leaky_relu,
    "prelu": lambda b, input, weight: b.leaky_relu(input, weight),
    "max_pool1d": partial(_max_pool, 1),
    **dict.fromkeys(["max_pool2d", "max_pool2d_with_indices"], partial(_max_pool, 2)),
    "avg_pool1d": partial(_avg_pool, 1),
    "avg_pool2d": partial(_avg_pool, 2),
    "adaptive_avg_pool1d": _adaptive_pool(1, maximum=False),
    "adaptive_avg_pool2d": _adaptive_pool(2, maximum=False),
    "adaptive_max_pool1d": _adaptive_pool(1, maximum=True),
    "adaptive_max_pool2d": _adaptive_pool(2, maximum=True),
    "interpolate": _interpolate,
    **dict.fromkeys(["upsample_nearest1d", "upsample_nearest2d"], _upsample_nearest),
    **dict.fromkeys(["upsample_nearest_exact1d", "upsample_nearest_exact2d"], _upsample_nearest),
    **dict.fromkeys(["index", "unsafe_index"], _index),
    **dict.fromkeys(["cat", "concat", "concatenate"], _concat),
    **{
        method: _reorder(method)
        for method in ("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis")
    },
    "mT": lambda b, input: _reorder("transpose")(b, input, -2, -1),
    "mean": _reduce(maximum=False),
    "amax": _reduce(maximum=True),
    "pad": _pad,
    "constant_pad_nd": lambda b, input, pad, value=0: _pad(b, input, pad, value=value),
    **dict.fromkeys(
        ["dropout", "dropout1d", "dropout2d", "alpha_dropout", "feature_dropout"], _dropout
    ),
    "softmax": _softmax("softmax"),
    "log_softmax": _softmax("log_softmax"),
    "sigmoid": lambda b, input: sigmoid(b, input),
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
    | {"alias", "expand", "to_copy", "unsafe_view"}
)
"""Functions that give their first argument's values in the same order, in whatever shape."""

METADATA = frozenset(
    {"device", "dim", "dtype", "len", "ndim", "ndimension", "nelement", "numel", "shape", "size"}
    | {"is_contiguous", "is_cuda", "is_floating_point", "is_nested", "requires_grad", "repr"}
    | {"new_ones", "new_tensor", "new_zeros", "ones_like", "zeros_like", "sym_size", "sym_numel"}
)
"""Functions whose result does not bring an activation's values into the computation."""
