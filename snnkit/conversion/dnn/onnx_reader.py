"""Reads an ONNX file: opens it safely, works out its constants, and walks its nodes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, external_data_helper, helper, inliner, numpy_helper

from snnkit.conversion.dnn.arguments import sample_shape
from snnkit.conversion.dnn.builder import MAX_VALUES, Value, first_line, require
from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.onnx_operators import OPERATORS, OnnxBuilder
from snnkit.conversion.dnn.operators import Shape
from snnkit.errors import ConversionError

_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_ON_CONSTANTS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Pow", "Sqrt", "Reciprocal", "ReduceL2"}
    | {"ReduceProd", "Equal", "Not", "Where", "Cast", "CastLike", "Identity", "Constant"}
    | {"ConstantOfShape", "Expand", "Concat", "Gather", "Slice", "Split", "Flatten", "Reshape"}
    | {"Squeeze", "Unsqueeze", "Transpose", "Floor", "Ceil", "Max", "Min"}
)
"""What exporters use to work out shapes and weights. ONNX's own evaluator runs these."""


def read_onnx(path: Path, input_shape: Shape | None) -> Dnn:
    """Read the model at `path`. `input_shape` fills the sizes that the file leaves open."""
    model, opset = _load(path)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    for role, entries in ("input", inputs), ("output", graph.output):
        if len(entries) != 1:
            names = [entry.name for entry in entries[:5]]
            raise ConversionError(f"{path} must have one {role}, and has {len(entries)}: {names}")
    _check_input_type(graph, inputs[0])
    batch, *shape = _input_shape(inputs[0], input_shape)
    builder = OnnxBuilder(batch, tuple(shape), opset)
    (output,) = _walk(builder, graph, {inputs[0].name: builder.input})
    if not isinstance(output, Value):
        raise ConversionError(f"the output of {path} does not depend on its input")
    if builder.channels_last and len(output.shape) == 4:
        output = builder.channels_first(output)
    return builder.finish(output)


def _load(path: Path) -> tuple[onnx.ModelProto, int]:
    """The model with its weights, and the version of its operator set."""
    damaged = ConversionError(f"{path} is not an ONNX model, or is truncated")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise damaged from error
    opsets = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not model.graph.node or (not opsets and model.ir_version >= 3):
        raise damaged
    try:
        # onnx refuses a location outside the folder, and a file that is too short.
        external_data_helper.load_external_data_for_model(model, str(path.absolute().parent))
    except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ConversionError(
            f"cannot read the external data of {path}, which must be whole and in the same "
            f"folder: {first_line(error)}"
        ) from error
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise damaged from error
    return model, max(opsets, default=1)


def _check_input_type(graph: onnx.GraphProto, entry: onnx.ValueInfoProto) -> None:
    """Integer pixels are fine if they are cast first; arithmetic on them would round."""
    readers = {node.op_type for node in graph.node if entry.name in node.input}
    if entry.type.tensor_type.elem_type not in _FLOAT_TYPES and readers - {"Cast", "Shape"}:
        raise ConversionError(f"the DNN's input {entry.name!r} must be a tensor of floats")


def _input_shape(entry: onnx.ValueInfoProto, given: Shape | None) -> list[int]:
    """The input's shape with its batch axis, which is 1 if the file leaves it open."""
    tensor = entry.type.tensor_type
    sizes = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
    if not tensor.HasField("shape"):
        sizes = [0] * (1 + len(given or (0,)))
    if len(sizes) < 2:
        raise ConversionError(f"the DNN's input {entry.name!r} has no batch axis")
    return [sizes[0] or 1, *sample_shape(sizes[1:], given)]


def _walk(builder: OnnxBuilder, graph: onnx.GraphProto, known: dict[str, Any]) -> list[Any]:
    """The graph's outputs. `known` holds a `Value` or an array for each name met so far."""
    for tensor in graph.initializer:
        with builder.at("", f"the weights {tensor.name!r}"):
            known[tensor.name] = numpy_helper.to_array(tensor)
    for node in graph.node:
        name = str(node.name or next(iter(node.output), ""))
        with builder.at(name, f"{node.op_type} node {name!r}"):
            outputs = _evaluate(builder, node, known)
        known.update(zip(node.output, outputs, strict=False))
    with builder.at("", "the DNN's output"):
        return [_look_up(known, entry.name) for entry in graph.output]


def _look_up(known: dict[str, Any], name: str) -> Any:
    require(name in known, f"it reads {name!r}, which no supported operator gives before it")
    return known[name]


def _evaluate(builder: OnnxBuilder, node: onnx.NodeProto, known: dict[str, Any]) -> list[Any]:
    require(node.domain in _STANDARD_DOMAINS, f"operators of {node.domain!r} are not supported")
    inputs: list[Any] = [_look_up(known, name) if name else None for name in node.input]
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    attributes.pop("consumed_inputs", None)  # A memory hint of the first operator sets.
    constant = not any(isinstance(operand, Value) for operand in inputs)

    if node.op_type == "Shape":
        shape = inputs[0].shape[attributes.get("start") : attributes.get("end")]
        return [np.array(shape, np.int64)]
    if node.op_type == "Constant" and "value" in attributes:
        return [numpy_helper.to_array(attributes["value"])]
    if constant and node.op_type == "If":  # torch guards a squeeze with a test of the shape.
        return _walk(builder, attributes["then_branch" if inputs[0] else "else_branch"], known)
    if constant and node.op_type == "Reshape" and "shape" in attributes:
        return [np.reshape(inputs[0], attributes["shape"])]
    if constant and node.op_type in _ON_CONSTANTS:
        return _compute(node, dict(zip(node.input, inputs, strict=True)), builder.opset)
    require(node.op_type in OPERATORS and not constant, "this operator is not supported")
    require(
        isinstance(inputs[0], Value) or node.op_type in ("Add", "Sub", "Mul", "Sum", "Max", "Min"),
        "its first input must be the activation",
    )
    return [OPERATORS[node.op_type](builder, *inputs, **attributes)]


def _compute(node: onnx.NodeProto, inputs: dict[str, Any], opset: int) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # Slow to load, and many files need none.

    if node.op_type in ("ConstantOfShape", "Expand"):
        size = math.prod(inputs[node.input[-1]].tolist())
        require(size <= MAX_VALUES, f"it makes {size:,} values, and the limit is {MAX_VALUES:,}")
    # Given a bare node, the evaluator would take the newest operator set whatever `opsets` says.
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "constant", [], outputs)
    return list(ReferenceEvaluator(graph, opsets={node.domain: opset}).run(None, inputs))
