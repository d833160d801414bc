"""Shrinks a DNN graph by exact rewrites, so that a coding meets as few operators as can be."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from snnkit.conversion.dnn.graph import INPUT, Dnn, Node
from snnkit.conversion.dnn.layout import laid_out
from snnkit.conversion.dnn.operators import (
    NO_PADDING,
    AdaptiveAvgPool,
    Affine,
    AvgPool,
    Conv,
    Dense,
    Floats,
    MaxPool,
    Operator,
    Reshape,
    Shape,
    compact,
)


def simplify(dnn: Dnn, output: str) -> Dnn:
    """Keep what leads to `output`, and fold affine maps, padding and reshapes into neighbours.

    A layer keeps its name when it takes in another node.
    """
    live = tuple(node for chain in _chains(dnn, output) for node in chain)
    dnn = laid_out(replace(dnn, nodes=live))
    shapes = dnn.shapes
    renamed = {INPUT: INPUT}
    nodes: list[Node] = []
    for chain in _chains(dnn, dnn.output.name) if dnn.nodes else ():
        inputs = tuple(renamed[source] for source in chain[0].inputs)
        end = chain[-1].name
        chain = _merge_neighbours(chain, shapes)
        chain = _fold_affines(chain, shapes, forward=False)
        chain = _fold_affines(chain, shapes, forward=True)
        for node in _merge_neighbours(chain, shapes):
            nodes.append(replace(node, inputs=inputs))
            inputs = (node.name,)
        renamed[end] = inputs[0]
    return replace(dnn, nodes=tuple(nodes))


def _chains(dnn: Dnn, output: str) -> list[list[Node]]:
    """The live nodes as runs in which each feeds only the next, in an order of execution."""
    readers = Counter([output])
    for node in reversed(dnn.nodes):
        if readers[node.name]:
            readers.update(node.inputs)
    by_end: dict[str, list[Node]] = {}
    for node in dnn.nodes:
        if readers[node.name]:
            continues = len(node.inputs) == 1 and readers[node.inputs[0]] == 1
            by_end[node.name] = by_end.pop(node.inputs[0], []) if continues else []
            by_end[node.name].append(node)
    return list(by_end.values())


def _merge_neighbours(chain: list[Node], shapes: dict[str, Shape]) -> list[Node]:
    merged: list[Node] = []
    for node in chain:
        if merged and (op := _merged(merged[-1].op, node.op)):
            node = replace(node, op=op, inputs=merged.pop().inputs)
        if not _does_nothing(node.op, shapes[node.inputs[0]]):
            merged.append(node)
    return merged


def _merged(first: Operator, second: Operator) -> Operator | None:
    match first, second:
        case Reshape(), Reshape():
            return second
        case Affine(scale, shift), Affine() as then:
            return Affine(compact(scale * then.scale), compact(shift * then.scale + then.shift))
        case AvgPool((1, 1), (1, 1), zeros, divisor), (Conv() | AvgPool()) as layer if (
            divisor == 1
        ).all():
            rows, columns = np.add(zeros, layer.padding).tolist()
            return replace(layer, padding=(tuple(rows), tuple(columns)))
    return None


def _does_nothing(op: Operator, input_shape: Shape) -> bool:
    match op:
        case Reshape(shape):
            return shape == input_shape
        case Affine(scale, shift):
            return bool((scale == 1).all() and not shift.any())
        case AvgPool((1, 1), (1, 1), padding, divisor):
            return padding == NO_PADDING and bool((divisor == 1).all())
    return op == MaxPool((1, 1), (1, 1))


def _fold_affines(chain: list[Node], shapes: dict[str, Shape], *, forward: bool) -> list[Node]:
    """Fold each affine map into the layer before or after it, across pools and reshapes."""
    fold = _before_layer if forward else _after_layer
    kept: list[Node] = []
    for node in reversed(chain) if forward else chain:
        affine = node.op if isinstance(node.op, Affine) else None
        for index in reversed(range(len(kept))):
            if affine is None:
                break
            other = kept[index]
            if layer := fold(affine, other.op):
                kept[index] = replace(other, op=layer)
                break
            sides = shapes[other.inputs[0]], other.shape
            affine = _across(affine, other.op, *(sides if forward else sides[::-1]))
        else:
            affine = None
        if affine is None:
            kept.append(node)
    return kept[::-1] if forward else kept


def _across(affine: Affine, op: Operator, here: Shape, there: Shape) -> Affine | None:
    """The affine map that does the same on the other side of `op`, if there is one."""
    match op:
        case Reshape():
            arrays = affine.scale, affine.shift
            return Affine(*(compact(np.broadcast_to(a, here).reshape(there)) for a in arrays))
        case MaxPool():
            commutes = bool((affine.scale >= 0).all())
        case AvgPool(kernel, _, padding, divisor):
            true_mean = padding == NO_PADDING and bool((divisor == np.prod(kernel)).all())
            commutes = true_mean or not affine.shift.any()
        case _:
            commutes = isinstance(op, AdaptiveAvgPool)
    return affine if commutes and _per_channel(affine) else None


def _after_layer(affine: Affine, layer: Operator) -> Dense | Conv | None:
    """One layer that does `layer`, then `affine`."""
    if not isinstance(layer, Dense | Conv) or not _per_channel(affine):
        return None
    scale, shift = affine.scale.ravel(), affine.shift.ravel()
    weight = layer.weight * scale.reshape(-1, *(1,) * (layer.weight.ndim - 1))
    return replace(layer, weight=weight, bias=layer.bias * scale + shift)


def _before_layer(affine: Affine, layer: Operator) -> Dense | Conv | None:
    """One layer that does `affine`, then `layer`."""
    if not isinstance(layer, Dense | Conv) or not _per_channel(affine):
        return None
    if isinstance(layer, Conv) and layer.padding != NO_PADDING and affine.shift.any():
        return None  # The padding's zeros are not shifted, so the bias would differ at the border.
    shifted = layer.weight * _for_each_weight(affine.shift, layer)
    bias = layer.bias + shifted.reshape(len(shifted), -1).sum(1)
    return replace(layer, weight=layer.weight * _for_each_weight(affine.scale, layer), bias=bias)


def _for_each_weight(per_channel: Floats, layer: Dense | Conv) -> Floats:
    """The value of each weight's input channel."""
    if isinstance(layer, Dense) or per_channel.size == 1:
        return per_channel
    by_group = per_channel.reshape(layer.groups, -1, 1, 1)
    return np.repeat(by_group, len(layer.weight) // layer.groups, axis=0)


def _per_channel(affine: Affine) -> bool:
    return all(array.size == len(array) for array in (affine.scale, affine.shift))
