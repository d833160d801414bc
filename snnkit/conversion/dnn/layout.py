"""Removes transpositions and reshapes from a graph, by putting each off until a layer needs it.

An activation stays in the order in which it was made. Elementwise operators, sums and
concatenations work on that order and a dense layer takes it into its weights, so the
transpositions around each layer of a channels-last model cancel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.dnn import operators as ops
from snnkit.conversion.dnn.graph import INPUT, Dnn, Node
from snnkit.conversion.dnn.operators import Floats, Indices, Shape, numbered


class _Stored(NamedTuple):
    """An activation is the values of the node `name` at the flat positions `order`, each once."""

    name: str
    order: Indices


def laid_out(dnn: Dnn) -> Dnn:
    """Give a graph with the same output, whose input has its channels first if that saves work."""
    if not dnn.nodes:
        return dnn
    return min((_Layout(dnn, *layout).run() for layout in _inputs(dnn.input_shape)), key=_copies)


def _inputs(shape: Shape) -> Iterator[tuple[Shape, Indices]]:
    """The shapes that the input may be stored in, each with its values' positions there."""
    yield shape, numbered(shape)
    if len(shape) == 2:
        yield (shape[0], 1, shape[1]), numbered(shape)
    if len(shape) in (2, 3):
        first = (shape[-1], *(1, *shape[:-1])[-2:])
        order = np.moveaxis(numbered(first), 0, -1).reshape(shape)
        # With sizes that read the same both ways, a sample would not show which way it is laid out.
        if _in_order(order) or _sizes(first) != _sizes(shape):
            yield first, order


def _copies(dnn: Dnn) -> int:
    """How many images are rearranged for a convolution or a pool."""
    moved = {node.name for node in dnn.nodes if isinstance(node.op, ops.Gather | ops.Reshape)}
    windows = ops.Conv | ops.MaxPool | ops.AvgPool | ops.AdaptiveAvgPool
    return len(moved & {node.inputs[0] for node in dnn.nodes if isinstance(node.op, windows)})


class _Layout:
    def __init__(self, dnn: Dnn, input_shape: Shape, order: Indices) -> None:
        self.dnn = dnn
        self.nodes: list[Node] = []
        self.shapes = {INPUT: input_shape}
        self.stored = {INPUT: _Stored(INPUT, order)}

    def run(self) -> Dnn:
        last_reader = {source: node for node in self.dnn.nodes for source in node.inputs}
        for node in self.dnn.nodes:
            self.stored[node.name] = self._place(node, *(self.stored[n] for n in node.inputs))
            for source in set(node.inputs):
                if last_reader[source] is node:
                    del self.stored[source]
        self._arranged(self.stored[self.dnn.output.name], self.dnn.output.name)
        return replace(self.dnn, input_shape=self.shapes[INPUT], nodes=tuple(self.nodes))

    def _place(self, node: Node, x: _Stored, *others: _Stored) -> _Stored:
        shape = self.shapes[x.name]

        def as_stored(constant: Floats) -> Floats:
            return ops.compact(_scattered(constant, x.order, shape))

        def in_place(op: ops.Operator, *more: str) -> _Stored:
            return _Stored(self._add(Node(node.name, op, (x.name, *more), shape)), x.order)

        match op := node.op:
            case ops.Reshape():
                return _Stored(x.name, x.order.reshape(node.shape))
            case ops.Gather(order) if order.size == x.order.size:
                return _Stored(x.name, x.order.ravel()[order])
            case ops.Relu() | ops.Clip():
                return in_place(op)
            case ops.LeakyRelu(slope):
                return in_place(ops.LeakyRelu(as_stored(slope)))
            case ops.Affine(scale, shift):
                return in_place(ops.Affine(as_stored(scale), as_stored(shift)))
            case ops.Add():
                (y,) = others
                y = _Stored(y.name, _scattered(y.order.reshape(x.order.shape), x.order, shape))
                return in_place(op, self._arranged(y, node.inputs[1]))
            case ops.Concat(axis) if joined := self._joined(node, axis, [x, *others]):
                return joined
            case ops.Dense(weight) if not _in_order(x.order):
                op = replace(op, weight=weight.take(np.argsort(x.order), axis=1))
                x = _Stored(x.name, numbered(x.order.shape))
        inputs = tuple(map(self._arranged, (x, *others), node.inputs))
        return _Stored(self._add(replace(node, op=op, inputs=inputs)), numbered(node.shape))

    def _joined(self, node: Node, axis: int, parts: list[_Stored]) -> _Stored | None:
        """Join the parts as they are stored, if `axis` is the same stored axis in all of them."""
        shapes = [self.shapes[part.name] for part in parts]
        for stored in range(min(map(len, shapes))):
            rests = {(*shape[:stored], *shape[stored + 1 :]) for shape in shapes}
            pairs = zip(parts, shapes, strict=True)
            if len(rests) == 1 and all(_same_axis(p.order, axis, s, stored) for p, s in pairs):
                places = zip(ops.joined(shapes, stored), parts, strict=True)
                order = np.concatenate([place[part.order] for place, part in places], axis)
                shape = (*shapes[0][:stored], node.shape[axis], *shapes[0][stored + 1 :])
                names = tuple(part.name for part in parts)
                return _Stored(self._add(Node(node.name, ops.Concat(stored), names, shape)), order)
        return None

    def _arranged(self, x: _Stored, name: str) -> str:
        """A node that holds `x` in its own order and shape. A new one is named after `name`."""
        in_order = _in_order(x.order)
        if in_order and x.order.shape == self.shapes[x.name]:
            return x.name
        op = ops.Reshape(x.order.shape) if in_order else ops.Gather(x.order)
        return self._add(Node(f"{name.partition('#')[0]} layout", op, (x.name,), x.order.shape))

    def _add(self, node: Node) -> str:
        # Where a transposition took a layer's name and is now gone, the layer gets it back.
        if (plain := node.name.partition("#")[0]) not in self.shapes:
            node = replace(node, name=plain)
        while node.name in self.shapes:
            node = replace(node, name=f"{node.name}'")
        self.shapes[node.name] = node.shape
        self.nodes.append(node)
        return node.name


def _scattered(values: NDArray[Any], order: Indices, shape: Shape) -> NDArray[Any]:
    """An array of `shape` that has `values` at the flat positions `order`."""
    flat = np.empty(order.size, values.dtype)
    flat[order] = values
    return flat.reshape(shape)


def _same_axis(order: Indices, axis: int, shape: Shape, stored: int) -> bool:
    """Whether to move along `axis` of `order` is to move along the axis `stored` of `shape`."""
    along = np.moveaxis(order // math.prod(shape[stored + 1 :]) % shape[stored], axis, -1)
    return bool((along == np.arange(order.shape[axis])).all())


def _in_order(order: Indices) -> bool:
    return bool((order == numbered(order.shape)).all())


def _sizes(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]
