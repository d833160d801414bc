"""Opens a `torch.export` archive (.pt2) as a module that replays its graph.

`torch.export.load` unpickles parts of the archive and evaluates its expressions of sizes. Here
only the graph's JSON and the raw tensors are read, and only listed operators are called.
"""

from __future__ import annotations

import io
import json
import math
import operator
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snnkit.conversion.dnn.builder import MAX_VALUES, first_line, require
from snnkit.conversion.dnn.torch_functions import FUNCTIONS, KEEP_VALUES, METADATA
from snnkit.errors import ConversionError

_ON_CONSTANTS = frozenset(
    {"arange", "full", "full_like", "lift_fresh_copy", "ones", "scalar_tensor", "zeros"}
    | {"gt", "linalg_vector_norm", "norm_except_dim", "pow", "reciprocal", "rsqrt", "select"}
    | {"slice", "sqrt", "sum", "t", "weight_norm", "where"}
)
"""What programs use to work out weights and indices."""

_ATEN = FUNCTIONS.keys() | KEEP_VALUES | METADATA | _ON_CONSTANTS
_ON_SIZES = {
    f"_operator.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "eq", "ne", "ge", "gt", "le", "lt")
}
_CHECKS = ("torch.ops.aten._assert", "torch.ops.aten.sym_constrain_range")
_DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
_LITERALS = ("as_int", "as_ints", "as_floats", "as_bool", "as_bools", "as_string")


@dataclass(frozen=True)
class _Name:
    """An argument that is a weight, or the result of an earlier call."""

    name: str


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[_Name]
    place: tuple[str, str]


class Program(nn.Module):
    """An exported graph. `sizes` are its input's, batch first, with 0 for a dynamic one."""

    def __init__(self, archive: _Archive) -> None:
        super().__init__()
        module = archive.json("models/model.json")["graph_module"]
        graph, specs = module["graph"], module["signature"]["input_specs"]
        inputs = [_argument(spec["user_input"]["arg"]) for spec in specs if "user_input" in spec]
        tensors = [entry for entry in inputs if isinstance(entry, _Name)]
        require(len(tensors) == 1, f"it must have one input tensor, and has {len(tensors)}")
        self._input = tensors[0].name
        sizes = graph["tensor_values"][self._input]["sizes"]
        self.sizes = [int(size.get("as_int", 0)) for size in sizes]
        require(len(sizes) > 1, "its input has no batch axis")
        self._output = _output(module)
        self._calls = list(_calls(graph["nodes"]))
        self._weights = dict(_weights(archive, specs))
        self.place = ("", "")
        """The name of the running call's node, and words that lead a user to it."""

    def forward(self, x: Tensor) -> Any:
        known: dict[str, Any] = self._weights | {self._input: x}

        def look_up(argument: Any) -> Any:
            if isinstance(argument, list):
                return [look_up(item) for item in argument]
            return known[argument.name] if isinstance(argument, _Name) else argument

        for call in self._calls:
            self.place = call.place
            kwargs = {key: look_up(argument) for key, argument in call.kwargs.items()}
            result = call.function(*look_up(call.args), **kwargs)
            results = result if isinstance(result, tuple) else [result]
            known.update(zip((entry.name for entry in call.results), results, strict=False))
        return look_up(self._output)


def open_program(source: Path | torch.export.ExportedProgram) -> Program:
    """The program in a .pt2 file, or in memory."""
    file = source if isinstance(source, Path) else io.BytesIO()
    label = source if isinstance(source, Path) else "the exported program"
    try:
        if isinstance(file, io.BytesIO) and not isinstance(source, Path):
            torch.export.save(source, file)
        with zipfile.ZipFile(file) as archive:
            return Program(_Archive(archive))
    except ConversionError:
        raise
    except Exception as error:  # Malformed JSON can trip any look-up.
        cause = "" if type(error) is ValueError else f"it is damaged: {type(error).__name__} "
        raise ConversionError(f"cannot read {label}: {cause}{first_line(error)}") from error


class _Archive:
    """The entries of a .pt2 file, by their names within its one folder."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._entries = {entry.filename.split("/", 1)[-1]: entry for entry in archive.infolist()}
        require(
            {"models/model.json", "data/weights/model_weights_config.json"} <= self._entries.keys(),
            "it has no graph with raw weights, as torch.export.save writes from torch 2.9 on: "
            "export it again, or as ONNX",
        )
        require(self.read("byteorder") == b"little", "it was saved on a big-endian machine")

    def read(self, name: str) -> bytes:
        entry = self._entries[name]
        require(entry.file_size <= 8 * MAX_VALUES, f"its part {name!r} is larger than 1 GiB")
        return self._archive.read(entry)

    def json(self, name: str) -> Any:
        return json.loads(self.read(name))


def _weights(archive: _Archive, specs: list[Any]) -> Iterator[tuple[str, Tensor]]:
    """Each parameter, buffer and constant, under its name in the graph."""
    stored = {
        name: (folder, entry)
        for folder in ("weights", "constants")
        for name, entry in archive.json(f"data/{folder}/model_{folder}_config.json")[
            "config"
        ].items()
    }
    for ((kind, spec),) in (spec.items() for spec in specs):
        if kind in ("user_input", "constant_input"):
            continue
        require(kind in ("parameter", "buffer", "tensor_constant"), f"it takes a {kind!r}")
        name = spec[f"{kind}_name"]
        folder, entry = stored[name]
        require(not entry["use_pickle"], f"{name!r} is pickled, and could run code if opened")
        data = archive.read(f"data/{folder}/{entry['path_name']}")
        yield spec["arg"]["name"], _tensor(data, entry["tensor_meta"])


def _tensor(data: bytes, meta: dict[str, Any]) -> Tensor:
    sizes, strides = ([entry["as_int"] for entry in meta[key]] for key in ("sizes", "strides"))
    require(math.prod(sizes) <= MAX_VALUES, f"a tensor holds more than {MAX_VALUES:,} values")
    dtype = _dtype(meta["dtype"])
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    tensor = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensor.float() if dtype.is_floating_point else tensor


def _dtype(code: int) -> torch.dtype:
    require(code in _DTYPES, "it holds numbers that are quantised, complex or of 8-bit floats")
    return _DTYPES[code]


def _output(module: dict[str, Any]) -> Any:
    """The program's `logits` if it names them, and else all its outputs."""
    specs = module["signature"]["output_specs"]
    outputs = [_argument(spec["user_output"]["arg"]) for spec in specs if "user_output" in spec]
    _, tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
    context = tree["context"]
    keys = json.loads(context) if str(context).startswith("[") else []
    flat = not any(child["type"] for child in tree["children_spec"])
    return outputs[keys.index("logits")] if flat and "logits" in keys else outputs


def _calls(nodes: list[Any]) -> Iterator[_Call]:
    makers: dict[_Name, _Call] = {}
    for node in nodes:
        if node["target"].startswith(_CHECKS):
            continue
        place = _place(node)
        function = _function(node["target"])
        if function is None:
            raise ConversionError(f"cannot convert {place[1]}: this operator is not supported")
        args = [_argument(entry["arg"]) for entry in node["inputs"] if entry["kind"] != 2]
        kwargs = {e["name"]: _argument(e["arg"]) for e in node["inputs"] if e["kind"] == 2}
        results = [_argument(entry) for entry in node["outputs"]]
        call = _as_prelu(_Call(function, args, kwargs, results, place), makers)
        makers[results[0]] = call
        yield call


def _function(target: str) -> Callable[..., Any] | None:
    """The operator of this name, if it is one of those listed."""
    name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
    if target.startswith("torch.ops.aten.") and name.strip("_") in _ATEN:
        function = getattr(getattr(torch.ops.aten, name, None), overload, None)
        return function if isinstance(function, torch._ops.OpOverload) else None
    return _ON_SIZES.get(target)


def _as_prelu(call: _Call, makers: dict[_Name, _Call]) -> _Call:
    """Put together again the `where(x > 0, x, slope * x)` that PReLU is decomposed into."""
    aten = torch.ops.aten
    if call.function is not aten.where.self:
        return call
    test, x, product = makers.get(call.args[0]), call.args[1], makers.get(call.args[2])
    if not (test and test.function is aten.gt.Scalar and test.args == [x, 0]):
        return call
    if not (product and product.function is aten.mul.Tensor and product.args[1] == x):
        return call
    return replace(call, function=_prelu, args=[x, product.args[0]])


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    per_channel = slope.numel() == 1 or slope.shape[1 - x.ndim] == slope.numel()
    require(per_channel, "its slopes must lie along the channels")
    return torch.prelu(x, slope.flatten())


def _place(node: dict[str, Any]) -> tuple[str, str]:
    function = node["target"].removeprefix("torch.ops.aten.").partition(".")[0].strip("_")
    # The stack reads "key,path,class;key,path,class", the innermost module last.
    innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2]
    path, _, kind = innermost.partition(",")[2].partition(",")
    if not path:
        return function, f"{function!r} in the exported program"
    name = path if kind.startswith("torch.nn") else f"{path}.{function}"
    return name, f"{function!r} in {path!r}"


def _argument(argument: dict[str, Any]) -> Any:
    ((kind, content),) = argument.items()
    match kind:
        case "as_tensor":
            return _Name(content["name"])
        case "as_name":
            return _Name(content)
        case "as_tensors":
            return [_Name(entry["name"]) for entry in content]
        case "as_sym_int" | "as_sym_bool" | "as_optional_tensor":
            return _argument(content)
        case "as_sym_ints" | "as_optional_tensors":
            return [_argument(entry) for entry in content]
        case "as_float":  # Infinities are written as strings.
            return float(content)
        case "as_scalar_type":
            return torch.float32 if _dtype(content).is_floating_point else _dtype(content)
        case "as_device":
            return torch.device("cpu")
        case "as_layout":
            return torch.strided
        case "as_memory_format":
            return torch.contiguous_format
        case "as_none":
            return None
    require(kind in _LITERALS, f"it has an argument of kind {kind!r}")
    return content
