"""Reads an ONNX file: works out its constants, and walks its nodes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from snnkit.conversion.dnn.arguments import sample_shape
from snnkit.conversion.dnn.builder import MAX_VALUES, Value, require
from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.onnx_builder import OnnxBuilder
from snnkit.conversion.dnn.onnx_file import STANDARD_DOMAINS, open_onnx
from snnkit.conversion.dnn.onnx_operators import OPERATORS, TRAINING
from snnkit.conversion.dnn.operators import Shape
from snnkit.errors import ConversionError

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
    model, opset = open_onnx(path)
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
    require(node.domain in STANDARD_DOMAINS, f"operators of {node.domain!r} are not supported")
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
    # In operator sets 7 to 13, only its further outputs tell that it takes the batch's statistics.
    require(node.op_type != "BatchNormalization" or not any(node.output[1:]), TRAINING)
    return [OPERATORS[node.op_type](builder, *inputs, **attributes)]


def _compute(node: onnx.NodeProto, inputs: dict[str, Any], opset: int) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # Slow to load, and many files need none.

    size = _size_made(node, [inputs[name] for name in node.input if name])
    require(size <= MAX_VALUES, f"it makes {size:,} values, and the limit is {MAX_VALUES:,}")
    # Given a bare node, the evaluator would take the newest operator set whatever `opsets` says.
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "constant", [], outputs)
    return list(ReferenceEvaluator(graph, opsets={node.domain: opset}).run(None, inputs))


def _size_made(node: onnx.NodeProto, inputs: list[Any]) -> int:
    """How many values an operator gives, if that can be far more than it takes, and else 0."""
    shapes = [np.shape(operand) for operand in inputs]
    match node.op_type:
        case "ConstantOfShape":
            return int(math.prod(inputs[0].tolist()))
        case "Expand":
            return math.prod(np.broadcast_shapes(shapes[0], inputs[1].tolist()))
        case "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Pow" | "Equal" | "Where" | "Max" | "Min":
            return math.prod(np.broadcast_shapes(*shapes))
        case "Concat":
            return sum(map(math.prod, shapes))
        case "Gather":
            axis = next((entry.i for entry in node.attribute if entry.name == "axis"), 0)
            return math.prod([*np.delete(shapes[0], axis).tolist(), *shapes[1]])
    return 0
