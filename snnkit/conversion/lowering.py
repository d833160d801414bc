"""From a DNN graph to layers: one for each population to come, still with real weights.

Whatever is linear and needs no neuron of its own, such as batch norm, a reshape or a residual
sum, is folded into the layer that reads it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from snnkit.conversion import dnn as ops
from snnkit.conversion.dnn import INPUT, Dnn, Node
from snnkit.conversion.dnn.operators import Shape
from snnkit.conversion.maps import ConvMap, DenseMap, Map, SparseMap
from snnkit.conversion.pooling import average_matrix, window_members


@dataclass(frozen=True, eq=False)
class Layer:
    """The sum of `maps` and `bias`, one number for each neuron, then a ReLU if `relu`.

    A layer that `selects` is part of a max pool: all its weights are 1 or -1. Each run of
    `copies` channels computes the same thing.
    """

    name: str
    shape: Shape
    maps: tuple[Map, ...]
    bias: Tensor
    relu: bool = False
    selects: bool = False
    copies: int = 1

    @property
    def sources(self) -> list[str]:
        return [m.source for m in self.maps]

    def drive(self, activations: Mapping[str, Tensor]) -> Tensor:
        """The input to the ReLU, `[batch, size]`."""
        return sum((m(activations[m.source]) for m in self.maps), self.bias)

    def activate(self, drive: Tensor) -> Tensor:
        return drive.relu() if self.relu else drive

    def spread(self, by_channel: Tensor) -> Tensor:
        """Turn one number for each channel into one for each neuron."""
        return by_channel.repeat_interleave(len(self.bias) // self.shape[0])

    def by_channel(self, values: Tensor) -> Tensor:
        """View `[batch, size]` as `[batch, channels, places]`."""
        return values.reshape(len(values), self.shape[0], -1)


def lower(dnn: Dnn) -> tuple[Layer, ...]:
    """Give layers that compute what `dnn` does. The last is the output, and is linear."""
    return _Lowering(dnn).run()


def drives(
    layers: Sequence[Layer], batch: Tensor
) -> Iterator[tuple[Layer, Tensor, Mapping[str, Tensor]]]:
    """Yield each layer with its drive in the DNN, and the activations that are still to be read."""
    live = {INPUT: batch.flatten(1)}
    for index, layer in enumerate(layers):
        drive = layer.drive(live)
        yield layer, drive, live
        live[layer.name] = layer.activate(drive)
        live = still_read(live, layers[index + 1 :])


def still_read(activations: Mapping[str, Tensor], layers: Sequence[Layer]) -> dict[str, Tensor]:
    """The activations that any of `layers` reads."""
    read = {source for layer in layers for source in layer.sources}
    return {name: values for name, values in activations.items() if name in read}


@dataclass(frozen=True, eq=False)
class _View:
    """`scale * x + shift` of a layer that exists, with one number for each neuron."""

    source: str
    scale: Tensor
    shift: Tensor


_Value = _View | Layer
"""A node's activation: a view, or a linear layer that is not yet sure to be needed."""


class _Lowering:
    def __init__(self, dnn: Dnn) -> None:
        self.dnn = dnn
        self.layers: dict[str, Layer] = {}
        self.shapes = {INPUT: dnn.input_shape}

    def run(self) -> tuple[Layer, ...]:
        values: dict[str, _Value] = {INPUT: self._whole(INPUT)}
        for node in self.dnn.nodes:
            value = self._lower(node, *(values[name] for name in node.inputs))
            if isinstance(value, Layer) and len(self.dnn.consumers(node.name)) > 1:
                value = self._emit(value)
            values[node.name] = value
        output = self.dnn.output
        self._emit(self._pending(values[output.name], output, output.shape))
        return tuple(self.layers.values())

    def _lower(self, node: Node, x: _Value, *others: _Value) -> _Value:
        match node.op:
            case ops.Reshape():
                return x
            case ops.Relu():
                return self._relu(node, x)
            case ops.Affine():
                return self._affine(node, node.op, x)
            case ops.Add():
                return self._add(node, x, *others)
            case ops.Dense():
                dense = DenseMap((view := self._view(x)).source, torch.tensor(node.op.weight))
                return _weighted(node, dense, node.op.bias, view)
            case ops.Conv():
                view = self._image(node, x)
                conv = _conv_map(node.op, view.source, self.shapes[view.source])
                return _weighted(node, conv, node.op.bias, view)
            case ops.MaxPool():
                return self._max_pool(node, node.op, x)
            case ops.AvgPool() | ops.AdaptiveAvgPool():
                return self._average_pool(node, node.op, x)

    def _relu(self, node: Node, x: _Value) -> _View:
        if isinstance(x, _View) and self._rectified(x.source):
            unchanged = (x.scale >= 0).all() and not x.shift.any()
            if unchanged:
                return x
        return self._emit(replace(self._pending(x, node), relu=True))

    def _affine(self, node: Node, op: ops.Affine, x: _Value) -> _Value:
        scale, shift = (torch.tensor(v).expand(node.shape).flatten() for v in (op.scale, op.shift))
        if isinstance(x, Layer) and _per_channel(scale, x.shape):
            maps = tuple(m.scaled(after=scale) for m in x.maps)
            return replace(x, maps=maps, bias=x.bias * scale + shift)
        view = self._view(x)
        return _View(view.source, view.scale * scale, view.shift * scale + shift)

    def _add(self, node: Node, x: _Value, y: _Value) -> Layer:
        if isinstance(x, _View):
            x, y = y, x
        first = self._pending(x, node)
        second = self._pending(y, node, first.shape)
        return replace(first, maps=first.maps + second.maps, bias=first.bias + second.bias)

    def _average_pool(self, node: Node, op: ops.AvgPool | ops.AdaptiveAvgPool, x: _Value) -> _Value:
        view = self._image(node, x)
        shape = self.shapes[view.source]
        mean = SparseMap.of(view.source, average_matrix(op, shape, node.shape))
        layer = Layer(node.name, node.shape, (mean,), torch.zeros(mean.size))
        shift = mean(view.shift[None])[0]
        if not self._rectified(view.source):
            return replace(layer, maps=(mean.scaled(before=view.scale),), bias=shift)
        scale = layer.spread(view.scale.reshape(shape[0], -1)[:, 0])
        return _View(self._emit(replace(layer, relu=True)).source, scale, shift)

    def _max_pool(self, node: Node, op: ops.MaxPool, x: _Value) -> _View:
        if all(isinstance(after.op, ops.Relu) for after in self.dnn.consumers(node.name) or [node]):
            x = self._relu(node, x)  # the two commute, and only what is rectified can spike
        view = self._image(node, x)
        shape = self.shapes[view.source]
        if (view.scale < 0).any() or not _per_channel(view.shift, shape):
            view = self._emit(self._pending(view, node, shape))
        layer = self._tournament(node, op, view.source)
        scale, shift = (v.reshape(shape[0], -1)[:, 0] for v in (view.scale, view.shift))
        return _View(self._emit(layer).source, layer.spread(scale), layer.spread(shift))

    def _tournament(self, node: Node, op: ops.MaxPool, source: str) -> Layer:
        """Halve the rivals in each window until one is left, by `max(a, b) = a + relu(b - a)`."""
        members = window_members(op, self.shapes[source], node.shape)
        # Each rival is a sum of neurons: for each layer, its row in that layer's matrix.
        rivals = {source: _identity(math.prod(self.shapes[source]))[members.ravel()]}
        rows = np.arange(members.size).reshape(members.shape)

        def selection(name: str, shape: Shape, sums: dict[str, sparse.csr_array]) -> Layer:
            maps = tuple(SparseMap.of(*item) for item in sums.items())
            return Layer(name, shape, maps, torch.zeros(math.prod(shape)), True, True)

        while pairs := len(rows[0]) // 2:
            a, b, winners = rows[:, : 2 * pairs : 2], rows[:, 1::2], rows[:, ::2]
            gaps = {name: m[b.ravel()] - m[a.ravel()] for name, m in rivals.items()}
            lead = self._emit(selection(f"{node.name} lead", a.shape, gaps)).source
            rivals = {name: m[winners.ravel()] for name, m in rivals.items()}
            rows = np.arange(winners.size).reshape(winners.shape)
            rivals[lead] = _identity(rows.size)[:, rows[:, :pairs].ravel()]
        return replace(selection(node.name, node.shape, rivals), relu=self._rectified(source))

    def _image(self, node: Node, x: _Value) -> _View:
        """View `x` in a layer of the shape that `node` reads, with one scale for each channel."""
        shape, view = self.dnn.shapes[node.inputs[0]], self._view(x)
        if self.shapes[view.source] == shape and _per_channel(view.scale, shape):
            return view
        copy = self._pending(self._whole(view.source), node, shape)
        copy = replace(copy, name=f"{node.name} input", relu=self._rectified(view.source))
        if _per_channel(view.scale, shape):
            return replace(view, source=self._emit(copy).source)
        return self._emit(replace(self._pending(view, node, shape), name=copy.name))

    def _view(self, x: _Value) -> _View:
        return x if isinstance(x, _View) else self._emit(x)

    def _pending(self, x: _Value, node: Node, shape: Shape | None = None) -> Layer:
        """Give `x` as a linear layer that is still open to folding, of `shape` if one is given."""
        if isinstance(x, Layer) and shape in (None, x.shape):
            return x
        view = self._view(x)
        diagonal = SparseMap.of(view.source, sparse.diags_array(view.scale.numpy()))
        return Layer(node.name, shape or node.shape, (diagonal,), view.shift)

    def _emit(self, layer: Layer) -> _View:
        name, copy = layer.name, 1
        while name in self.shapes:
            name = f"{layer.name} {(copy := copy + 1)}"
        self.layers[name], self.shapes[name] = replace(layer, name=name), layer.shape
        return self._whole(name)

    def _whole(self, name: str) -> _View:
        size = math.prod(self.shapes[name])
        return _View(name, torch.ones(size), torch.zeros(size))

    def _rectified(self, name: str) -> bool:
        return name != INPUT and self.layers[name].relu


def _weighted(node: Node, weights: Map, bias: ops.operators.Floats, view: _View) -> Layer:
    # Padding is not shifted, so at an image's edge the folded bias differs from the middle.
    layer = Layer(
        node.name, node.shape, (weights.scaled(before=view.scale),), weights(view.shift[None])[0]
    )
    return replace(layer, bias=layer.bias + layer.spread(torch.tensor(bias)))


def _conv_map(op: ops.Conv, source: str, shape: Shape) -> ConvMap:
    weights, dilation = torch.tensor(op.weight), op.dilation
    (top, bottom), (left, right) = op.padding
    y, x = max(top, bottom), max(left, right)
    if top != bottom or left != right:
        # The chip pads both sides alike. Zero taps in the kernel skip the surplus.
        comb = torch.zeros(1, 1, *dilation)
        comb[..., 0, 0] = 1
        margins = x - left, x - right + 1 - dilation[1], y - top, y - bottom + 1 - dilation[0]
        weights, dilation = F.pad(torch.kron(weights.contiguous(), comb), margins), (1, 1)
    return ConvMap(source, weights, shape, op.stride, (y, x), dilation, op.groups)


def _per_channel(values: Tensor, shape: Shape) -> bool:
    channels = values.reshape(shape[0], -1)
    return bool((channels == channels[:, :1]).all())


def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, dtype=np.float32, format="csr")
