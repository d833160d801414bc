"""The JSON in which Keras 1, 2 and 3 describe a model, brought to one form. Nothing in it runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from snnkit.conversion.dnn.builder import require
from snnkit.conversion.dnn.operators import Floats
from snnkit.errors import ConversionError

MODELS = ("Sequential", "Functional", "Model")

_KINDS = {
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
}
_KEYS = {
    "batch_input_shape": "batch_shape",
    "bias": "use_bias",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "length": "size",
    "atrous_rate": "dilation_rate",
    "concat_axis": "axis",
    "alpha": "negative_slope",
}
_MERGE_MODES = {"sum": "Add", "ave": "Average", "concat": "Concatenate"}
_TENSORFLOW_OPS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "TrueDivide",
    "nn.relu": "Relu",
    "nn.relu6": "Relu6",
}


@dataclass(frozen=True)
class Port:
    """One output of one call of the layer with this name."""

    layer: str
    call: int
    output: int


@dataclass(frozen=True)
class Call:
    """One use of a layer, on ports and constants."""

    operands: tuple[Any, ...]
    training: bool
    keras3: bool


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer, or a model with its `layers`. Opening the file fills in `weights`."""

    name: str
    kind: str
    saved_kind: str
    config: dict[str, Any]
    calls: tuple[Call, ...] = ()
    layers: tuple[Layer, ...] = ()
    weights: dict[str, Floats] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.kind})"

    @property
    def variables(self) -> list[str]:
        """What Keras stores for this layer, in its order."""
        option = self.config.get
        bias = ["bias"] * option("use_bias", True)
        match self.kind.removesuffix("1D").removesuffix("2D"):
            case "Dense" | "Conv" | "DepthwiseConv":
                return ["kernel", *bias]
            case "SeparableConv":
                return ["kernel", "pointwise", *bias]
            case "BatchNormalization":
                learned = ["gamma"] * option("scale", True) + ["beta"] * option("center", True)
                return [*learned, "mean", "variance"]
            case "Normalization" if option("mean") is None:
                return ["mean", "variance", "count"]
            case "PReLU":
                return ["alpha"]
        return []

    def ports(self, key: str) -> list[Port]:
        """A functional model's "input_layers" or "output_layers"."""
        return list(_operands(self.config[key]))


def parse_layer(saved: dict[str, Any]) -> Layer:
    kind, config = saved["class_name"], saved["config"]
    if isinstance(config, list):  # A sequential model before Keras 2.2.3.
        config = {"layers": config}
    name = str(saved.get("name") or config.get("name", kind))
    package = str(saved.get("module", "keras")).partition(".")[0]
    if kind == "Lambda" or package not in ("keras", "tf_keras", "tensorflow"):
        raise ConversionError(
            f"cannot convert layer {name!r} ({str(kind)!r}): it is custom Python code, which is "
            "never run; replace it with built-in layers, or export the model to ONNX"
        )
    layers = tuple(map(parse_layer, config["layers"])) if kind in MODELS else ()
    options = {_KEYS.get(key, key): _plain(value) for key, value in config.items()}
    options.setdefault("batch_shape", options.get("build_input_shape"))
    if kind == "Sequential" and not options["batch_shape"]:
        options["batch_shape"] = _plain((saved.get("build_config") or {}).get("input_shape"))
    if options.get("dim_ordering") == "th":
        options["data_format"] = "channels_first"
    calls = tuple(map(_call, saved.get("inbound_nodes", ())))
    return Layer(name, _modern_kind(kind, options), kind, options, calls, layers)


def _modern_kind(kind: str, config: dict[str, Any]) -> str:
    if kind == "Merge" and "layers" not in config:
        return _MERGE_MODES.get(str(config["mode"]), kind)
    if kind == "TFOpLambda":
        return _TENSORFLOW_OPS.get(config["function"], f"tf.{config['function']}")
    require(kind.isprintable(), "a layer's class has no proper name")
    return _KINDS.get(kind, kind)


def _plain(value: Any) -> Any:
    """A tuple or an array, out of the wrapping that Keras gives it in JSON."""
    match value:
        case (
            {"class_name": "__tuple__", "items": inner}
            | {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": inner}}
            | {"type": "ndarray", "value": inner}
        ):
            return _plain(inner)
        case [{"class_name": "__tuple__"}, *_]:
            return [_plain(item) for item in value]
    return value


def _call(node: Any) -> Call:
    if isinstance(node, dict):  # Keras 3
        operands, keywords = list(_operands(node["args"])), node["kwargs"]
    else:
        entries = [node] if isinstance(node[0], str) else node
        operands = list(_operands(entries))
        keywords = next(iter(entries[0][3:]), None) or {}
    for key in ("inputs", "x", "x1", "x2", "y"):
        operands += _operands(keywords[key]) if key in keywords else ()
    return Call(tuple(operands), keywords.get("training") is True, isinstance(node, dict))


def _operands(node: Any) -> Iterator[Any]:
    """The ports and constants in a nest of arguments."""
    match node:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, output]}}:
            yield Port(name, call, output)
        case ["_CONSTANT_VALUE", _, constant, *_]:
            yield constant
        case [str(name), int(call), int(output), *_]:
            yield Port(name, call, output)
        case {"class_name": "__tuple__"}:
            yield from _operands(_plain(node))
        case {"class_name": _}:
            yield _plain(node)
        case [_, *_] if all(isinstance(item, int | float) for item in node):
            yield node
        case dict():
            yield from _operands([node[key] for key in sorted(node)])
        case list():
            for item in node:
                yield from _operands(item)
        case _:
            yield node
