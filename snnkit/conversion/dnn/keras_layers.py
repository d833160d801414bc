"""What each Keras layer computes at inference, in the builder's operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from snnkit.conversion.dnn.arguments import sigmoid
from snnkit.conversion.dnn.builder import Builder, Value, floats, require
from snnkit.conversion.dnn.keras_config import MODELS, Layer, parse_layer
from snnkit.conversion.dnn.operators import Floats
from snnkit.errors import ConversionError

_EPSILON = 1e-7
"""The least standard deviation that `Normalization` divides by."""

_TRAINING_ONLY = frozenset(
    [
        *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise", "GaussianDropout"),
        *("Dropout", "AlphaDropout", "SpatialDropout1D", "SpatialDropout2D"),
        *("AugMix", "CutMix", "MixUp", "RandAugment", "RandomBrightness", "RandomContrast"),
        *("RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom", "RandomShear"),
        *("RandomHeight", "RandomWidth", "RandomHue", "RandomSaturation", "RandomSharpness"),
        *("RandomColorJitter", "RandomColorDegeneration", "RandomGrayscale", "RandomInvert"),
        *("RandomErasing", "RandomGaussianBlur", "RandomPerspective", "RandomPosterization"),
        "RandomElasticTransform",
    ]
)


@dataclass(frozen=True)
class Squashed:
    """A softmax, log-softmax or sigmoid of `logits`. Only a reshape may follow it."""

    logits: Value
    function: str
    axis: int


Signal: TypeAlias = Value | Squashed


@dataclass
class Translator:
    """Adds layers to a builder. `channels_last` says if the latest made an image in that layout."""

    builder: Builder
    theano: bool
    channels_last: bool = False

    def apply(self, layer: Layer, operands: Sequence[Any]) -> Signal:
        if layer.kind in _TRAINING_ONLY or (
            layer.kind == "Activation" and layer.config["activation"] == "linear"
        ):
            signal: Signal = operands[0]
            return signal
        for x in operands:
            if isinstance(x, Squashed):
                return self._reshape_squashed(layer, x)
        self.channels_last &= layer.kind not in ("Flatten", "Reshape", "Permute")
        y: Signal = _LAYERS[layer.kind](self, layer, *operands)
        return _activate(self, layer.config.get("activation"), y) if isinstance(y, Value) else y

    def output(self, y: Signal) -> Value:
        """The logits, with their classes or channels on axis 1."""
        if isinstance(y, Squashed) and y.function != "sigmoid":
            logits = self.move(y.logits, y.axis, 1)
            return self.builder.softmax(
                logits, 1, "softmax" if y.function == "softmax" else "log_softmax"
            )
        if isinstance(y, Squashed):
            return sigmoid(self.builder, self.output(y.logits))
        return self.move(y, -1, 1) if self.channels_last else y

    def move(self, x: Value, source: int, target: int) -> Value:
        """`x` with one axis moved."""
        axes = list(range(len(x.shape)))
        axes.insert(target % len(x.shape), axes.pop(source))
        return x if axes == sorted(axes) else self.builder.permute(x, axes)

    def along(self, axis: int, x: Value, operation: Callable[[Value], Value]) -> Value:
        """Run an operation that expects channels first on those in `axis`."""
        return self.move(operation(self.move(x, axis, 1)), 1, axis)

    def _reshape_squashed(self, layer: Layer, x: Squashed) -> Squashed:
        refusal = f"it follows a {x.function}, which is supported only as the last activation"
        require(layer.kind in ("Flatten", "Reshape"), refusal)
        y = self.apply(layer, [x.logits])
        assert isinstance(y, Value)
        if x.function == "sigmoid":
            return replace(x, logits=y)
        before = x.logits.shape
        innermost = math.prod(before[x.axis :]) == before[x.axis] == y.shape[-1]
        require(innermost, f"it mixes up the classes of a {x.function}")
        return Squashed(y, x.function, len(y.shape) - 1)


def check_supported(layer: Layer) -> None:
    """Refuse the first layer, at any depth, that has no translation."""
    if layer.kind not in {*MODELS, *_TRAINING_ONLY, *_LAYERS}:
        raise ConversionError(
            f"cannot convert {layer}: it is not a supported layer, and custom code is never run"
        )
    for part in layer.layers:
        check_supported(part)


def _activate(to: Translator, function: Any, x: Value) -> Signal:
    match function:
        case None | "linear":
            return x
        case "relu":
            return to.builder.relu(x)
        case "relu6":
            return to.builder.clip(x, 0, 6)
        case "leaky_relu":
            return to.builder.leaky_relu(x, 0.2)
        case "softmax" | "log_softmax" | "sigmoid":
            return Squashed(x, function, len(x.shape) - 1)
        case {"class_name": "ReLU" | "LeakyReLU" | "Softmax", "config": dict()}:
            return to.apply(parse_layer(function), [x])
        case {"config": str(name)} | {"class_name": name} | name:
            raise ValueError(f"its activation {name!r} is not supported")


def _relu(to: Translator, layer: Layer, x: Value) -> Value:
    slope, top = layer.config.get("negative_slope", 0), layer.config.get("max_value")
    require(not layer.config.get("threshold"), "a threshold other than 0 makes its output jump")
    if not slope:
        return to.builder.clip(x, 0, top)
    y = to.builder.leaky_relu(x, slope)
    return y if top is None else to.builder.clip(y, None, top)


def _softmax(to: Translator, layer: Layer, x: Value) -> Squashed:
    axes = np.ravel(layer.config.get("axis", -1))
    require(len(axes) == 1, "it runs over several axes")
    return Squashed(x, "softmax", int(axes[0]) % len(x.shape))


def _dense(to: Translator, layer: Layer, x: Value) -> Value:
    weight, bias = layer.weights["kernel"].T, layer.weights.get("bias")
    if len(x.shape) == 2:
        return to.builder.dense(x, weight, bias)
    ones = (1,) * (len(x.shape) - 2)
    kernel = weight.reshape(weight.shape + ones)
    to.channels_last = True
    return to.along(-1, x, lambda x: to.builder.conv(x, kernel, bias, ones, "valid", ones, 1))


def _spatial(
    operation: Callable[[Translator, Layer, Value], Value],
) -> Callable[[Translator, Layer, Value], Value]:
    """A layer with a `data_format`, from what it does with channels first."""

    def run(to: Translator, layer: Layer, x: Value) -> Value:
        rank = int(layer.kind[-2])
        require(len(x.shape) == rank + 2, f"it gets samples of shape {x.shape[1:]}")
        to.channels_last = layer.config.get("data_format") != "channels_first"
        return to.along(-1 if to.channels_last else 1, x, partial(operation, to, layer))

    return run


def _sizes(layer: Layer, key: str, default: Any = 1) -> Any:
    """An option that has a number for each spatial axis."""
    return tuple(np.broadcast_to(layer.config.get(key) or default, int(layer.kind[-2])).tolist())


def _kernel(layer: Layer, name: str) -> Floats:
    """A kernel as [outputs, inputs, *window]."""
    kernel = layer.weights[name]
    if layer.kind == "Conv1D" and kernel.ndim == 4:  # Keras 1 ran it as a 2-D convolution.
        window_first = kernel.shape[:2] == (layer.config["filter_length"], 1)
        return kernel[:, 0].T if window_first else kernel[..., 0]
    if layer.config.get("dim_ordering") == "th":
        return kernel
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _conv(to: Translator, layer: Layer, x: Value) -> Value:
    kernel, bias = _kernel(layer, "kernel"), layer.weights.get("bias")
    window, groups = kernel.shape[2:], layer.config.get("groups", 1)
    if not layer.kind.startswith("Conv"):
        require(not to.theano, "Theano's depthwise convolution is not supported")
        kernel, groups = kernel.swapaxes(0, 1).reshape(-1, 1, *window), kernel.shape[1]
    stride, dilation = _sizes(layer, "strides"), _sizes(layer, "dilation_rate")
    spans = (np.subtract(window, 1) * dilation + 1).tolist()
    padding = layer.config["padding"]
    if padding == "causal":
        padding = ((spans[0] - 1, 0),)
    elif padding == "full":
        padding = tuple((span - 1, span - 1) for span in spans)
    elif padding == "same" and to.theano:  # It pads half a window first, whatever the stride.
        padding = tuple((span // 2, (span - 1) // 2) for span in spans)
    if to.theano:
        kernel = np.flip(kernel, tuple(range(2, kernel.ndim)))
    if "pointwise" not in layer.weights:
        return to.builder.conv(x, kernel, bias, stride, padding, dilation, groups)
    x = to.builder.conv(x, kernel, None, stride, padding, dilation, groups)
    ones = (1,) * len(window)
    return to.builder.conv(x, _kernel(layer, "pointwise"), bias, ones, "valid", ones, 1)


def _pool(to: Translator, layer: Layer, x: Value) -> Value:
    window, padding = _sizes(layer, "pool_size"), layer.config["padding"]
    stride = _sizes(layer, "strides", window)
    require(padding == "valid" or not to.theano, "Theano's padded pooling is not supported")
    if layer.kind.startswith("Max"):
        return to.builder.max_pool(x, window, stride, padding)
    return to.builder.avg_pool(x, window, stride, padding, count_padding=False)


def _global_pool(to: Translator, layer: Layer, x: Value) -> Value:
    axes, keep = range(2, len(x.shape)), layer.config.get("keepdims", False)
    return to.builder.reduce(x, axes, keep, maximum="Max" in layer.kind)


def _zero_padding(to: Translator, layer: Layer, x: Value) -> Value:
    widths, rank = np.array(layer.config["padding"]), len(x.shape) - 2
    # One number, one for each axis, or two for each axis.
    widths = widths.reshape(rank, -1) if widths.size > 1 else widths
    return to.builder.pad(x, [[0, 0], [0, 0], *np.broadcast_to(widths, (rank, 2)).tolist()])


def _upsample(to: Translator, layer: Layer, x: Value) -> Value:
    method = layer.config.get("interpolation", "nearest")
    require(method == "nearest", f"its interpolation is {method!r}; only 'nearest' is supported")
    return to.builder.upsample(x, _sizes(layer, "size"))


def _on_axes(array: Any, layer: Layer, x: Value) -> Floats:
    """Statistics for the layer's `axis`, shaped to broadcast to `x`."""
    axis = layer.config.get("axis", -1)
    axes = np.ravel([] if axis is None else axis) % len(x.shape)
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return floats(array).reshape(shape if np.size(array) > 1 else ())


def _batch_norm(to: Translator, layer: Layer, x: Value) -> Value:
    require(not layer.config.get("mode"), "in this mode it uses each batch's own statistics")
    stored = {name: _on_axes(array, layer, x) for name, array in layer.weights.items()}
    scale = stored.get("gamma", 1) / np.sqrt(stored["variance"] + layer.config["epsilon"])
    return to.builder.affine(x, scale, stored.get("beta", 0) - stored["mean"] * scale)


def _normalization(to: Translator, layer: Layer, x: Value) -> Value:
    source = layer.weights or layer.config
    mean, variance = (_on_axes(source[name], layer, x) for name in ("mean", "variance"))
    deviation = np.maximum(np.sqrt(variance), _EPSILON)
    if layer.config.get("invert"):
        return to.builder.affine(x, deviation, mean)
    return to.builder.affine(x, 1 / deviation, -mean / deviation)


def _flatten(to: Translator, layer: Layer, x: Value) -> Value:
    # Since Keras 2.1.6, it puts the channels last so that weights suit both layouts.
    if layer.config.get("data_format") == "channels_first":
        x = to.move(x, 1, -1)
    return to.builder.reshape(x, (x.shape[0], -1))


def _reshape(to: Translator, layer: Layer, x: Value) -> Value:
    if "newshape" in layer.config:  # keras.ops.reshape, which names the batch axis too
        return to.builder.reshape(x, layer.config["newshape"])
    return to.builder.reshape(x, (x.shape[0], *layer.config["target_shape"]))


def _average(to: Translator, layer: Layer, *xs: Value) -> Value:
    require(len(xs) > 1, "only the average of several layers is supported")
    return to.builder.divide(reduce(to.builder.add, xs), len(xs))


def _of_all_ranks(**layers: Callable[..., Signal]) -> dict[str, Callable[..., Signal]]:
    return {f"{name}{rank}D": layer for name, layer in layers.items() for rank in (1, 2)}


_LAYERS: dict[str, Any] = {
    **_of_all_ranks(
        Conv=_spatial(_conv),
        DepthwiseConv=_spatial(_conv),
        SeparableConv=_spatial(_conv),
        MaxPooling=_spatial(_pool),
        AveragePooling=_spatial(_pool),
        GlobalMaxPooling=_spatial(_global_pool),
        GlobalAveragePooling=_spatial(_global_pool),
        ZeroPadding=_spatial(_zero_padding),
        UpSampling=_spatial(_upsample),
    ),
    "Dense": _dense,
    "BatchNormalization": _batch_norm,
    "Normalization": _normalization,
    "Rescaling": lambda to, layer, x: to.builder.affine(
        x, layer.config["scale"], layer.config["offset"]
    ),
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": lambda to, layer, x: to.builder.permute(x, (0, *layer.config["dims"])),
    "Add": lambda to, layer, *xs: reduce(to.builder.add, xs),
    "Subtract": lambda to, layer, x, y: to.builder.subtract(x, y),
    "Multiply": lambda to, layer, *xs: reduce(to.builder.multiply, xs),
    "TrueDivide": lambda to, layer, x, y: to.builder.divide(x, y),
    "Divide": lambda to, layer, x, y: to.builder.divide(x, y),
    "Negative": lambda to, layer, x: to.builder.multiply(x, -1),
    "Average": _average,
    "Concatenate": lambda to, layer, *xs: to.builder.concat(xs, layer.config["axis"]),
    "Activation": lambda to, layer, x: x,
    "ReLU": _relu,
    "LeakyReLU": _relu,
    "LeakyRelu": _relu,
    "Relu": _relu,
    "Relu6": lambda to, layer, x: _activate(to, "relu6", x),
    "Sigmoid": lambda to, layer, x: _activate(to, "sigmoid", x),
    "PReLU": lambda to, layer, x: to.builder.leaky_relu(x, layer.weights["alpha"][None]),
    "Softmax": _softmax,
}
"""Each takes the translator, the layer and its operands. `apply` adds the layer's activation."""
