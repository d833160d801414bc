"""From a DNN graph to layers: one for each population to come, still with real weights.

Whatever is linear and needs no neuron of its own, such as batch norm, a concatenation or a
residual sum, is folded into the layer that reads it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from snnkit.conversion import dnn as ops
from snnkit.conversion.dnn import INPUT, Dnn, Node
from snnkit.conversion.dnn.operators import Floats, Shape, joined
from snnkit.conversion.maps import ConvMap, DenseMap, Map, SparseMap
from snnkit.conversion.pooling import average_matrix, window_members
from snnkit.conversion.views import View, identity

_NARROW = 16
"""A clip within this far of zero is one that activations are meant to fill, as ReLU6 is."""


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


_Value = View | Layer
"""A node's activation: a view, or a linear layer that is not yet sure to be needed."""


class _Lowering:
    def __init__(self, dnn: Dnn) -> None:
        self.dnn = dnn
        self.layers: dict[str, Layer] = {}
        self.shapes = {INPUT: dnn.input_shape}

    def run(self) -> tuple[Layer, ...]:
        values: dict[str, _Value] = {INPUT: View.of(INPUT, math.prod(self.dnn.input_shape))}
        for node in self.dnn.nodes:
            value = self._lower(node, *(values[name] for name in node.inputs))
            values[node.name] = (
                self._view(value) if len(self.dnn.consumers(node.name)) > 1 else value
            )
            for name in set(node.inputs):
                if self.dnn.consumers(name)[-1] is node:
                    del values[name]
        output = self.dnn.output
        self._emit(self._pending(values[output.name], output, output.shape))
        return tuple(self.layers.values())

    def _lower(self, node: Node, x: _Value, *others: _Value) -> _Value:
        shapes = [self.dnn.shapes[name] for name in node.inputs]
        match node.op:
            case ops.Reshape():
                return x
            case ops.Gather(order):
                return self._view(x).through(identity(math.prod(shapes[0]))[order.ravel()])
            case ops.Concat(axis):
                return View.joined([*map(self._view, (x, *others))], joined(shapes, axis))
            case ops.Relu():
                return self._relu(node, x)
            case ops.Clip(low, high):
                return self._clip(node, x, low, high)
            case ops.LeakyRelu(slope):
                return self._leaky_relu(node, self._view(x), _each(slope, node))
            case ops.Affine(scale, shift):
                return self._affine(x, _each(scale, node), _each(shift, node))
            case ops.Add():
                return self._add(node, x, *others)
            case ops.Dense():
                return _dense(node, node.op, self._view(x))
            case ops.Conv():
                return self._conv(node, node.op, self._view(x), shapes[0])
            case ops.MaxPool():
                return self._max_pool(node, node.op, x, shapes[0])
            case ops.AvgPool() | ops.AdaptiveAvgPool():
                mean = self._view(x).through(average_matrix(node.op, shapes[0], node.shape))
                return self._rectified_copy(node.name, node.shape, mean) or self._pending(
                    mean, node
                )

    def _relu(self, node: Node, x: _Value) -> View:
        if isinstance(x, View) and self._never_negative(x):
            return x
        return self._emit(replace(self._pending(x, node), relu=True))

    def _clip(self, node: Node, x: _Value, low: float, high: float) -> _Value:
        """Build a clip of ReLUs such that the weights before it, and those after, exist once."""

        def beyond(x: _Value, bound: float, sign: int) -> View:
            ones = torch.ones(math.prod(node.shape))
            return self._relu(node, self._affine(x, sign * ones, -sign * bound * ones))

        if max(-low, high) <= _NARROW:
            return beyond(beyond(x, high, -1), high - low, -1).affine(shift=low)
        # Counting down from a far bound would drown the signal, so take off the excess instead.
        clipped = x = self._relu(node, x) if low == 0 else self._view(x)
        if high < math.inf:
            clipped += beyond(x, high, 1).affine(-1)
        if low not in (0, -math.inf):
            clipped += beyond(x, low, -1)
        return self._pending(clipped, node)

    def _leaky_relu(self, node: Node, x: View, slope: Tensor) -> View:
        """The two terms have the same sign for the usual slopes, so no rounding is amplified."""
        return self._relu(node, x).affine(1 - slope) + x.affine(slope)

    def _affine(self, x: _Value, scale: Tensor, shift: Tensor) -> _Value:
        if isinstance(x, Layer) and _per_channel(scale, x.shape):
            maps = tuple(m.scaled(after=scale) for m in x.maps)
            return replace(x, maps=maps, bias=x.bias * scale + shift)
        return self._view(x).affine(scale, shift)

    def _add(self, node: Node, x: _Value, y: _Value) -> Layer:
        if isinstance(x, View):
            x, y = y, x
        if isinstance(x, View) and isinstance(y, View):
            return self._pending(x + y, node)
        first = self._pending(x, node)
        second = self._pending(y, node, first.shape)
        return replace(first, maps=first.maps + second.maps, bias=first.bias + second.bias)

    def _conv(self, node: Node, op: ops.Conv, x: View, shape: Shape) -> Layer:
        """Read each layer behind `x` through weights of its own, or else a copy of them all."""
        whole = ConvMap.of("", op, shape)
        maps: list[Map]
        if op.groups == 1:
            maps = [whole.mixed(*mix) for mix in x.mixes(shape, self.shapes).items()]
        else:
            gains = x.gains(shape, self.shapes).items()
            maps = [replace(whole, source=source).scaled(before=gain) for source, gain in gains]
        if maps:
            return _weighted(node, maps, whole(x.shift[None])[0], op.bias)
        name = f"{node.name} input"
        copy = self._rectified_copy(name, shape, x) or self._emit(_linear(name, shape, x))
        return self._conv(node, op, copy, shape)

    def _max_pool(self, node: Node, op: ops.MaxPool, x: _Value, shape: Shape) -> View:
        if all(isinstance(after.op, ops.Relu) for after in self.dnn.consumers(node.name) or [node]):
            x = self._relu(node, x)  # the two commute, and only what is rectified can spike
        view = self._view(x)
        gains = view.gains(shape, self.shapes)
        rising = len(gains) == 1 and all((gain >= 0).all() for gain in gains.values())
        if not rising or not _per_channel(view.shift, shape):
            copy = _linear(f"{node.name} input", shape, view)
            view = self._emit(replace(copy, relu=self._never_negative(view)))
            gains = view.gains(shape, self.shapes)
        ((source, gain),) = gains.items()
        layer, shift = self._tournament(node, op, source), view.shift.reshape(shape[0], -1)[:, 0]
        return self._emit(layer).affine(layer.spread(gain), layer.spread(shift))

    def _tournament(self, node: Node, op: ops.MaxPool, source: str) -> Layer:
        """Halve the rivals in each window until one is left, by `max(a, b) = a + relu(b - a)`."""
        members = window_members(op, self.shapes[source], node.shape)
        # Each rival is a sum of neurons: for each layer, its row in that layer's matrix.
        rivals = {source: identity(math.prod(self.shapes[source]))[members.ravel()]}
        rows = np.arange(members.size).reshape(members.shape)

        def selection(name: str, shape: Shape, sums: dict[str, sparse.csr_array]) -> Layer:
            maps = tuple(SparseMap.of(*item) for item in sums.items())
            return Layer(name, shape, maps, torch.zeros(math.prod(shape)), True, True)

        while pairs := len(rows[0]) // 2:
            a, b, winners = rows[:, : 2 * pairs : 2], rows[:, 1::2], rows[:, ::2]
            gaps = {name: m[b.ravel()] - m[a.ravel()] for name, m in rivals.items()}
            (lead,) = self._emit(selection(f"{node.name} lead", a.shape, gaps)).terms
            rivals = {name: m[winners.ravel()] for name, m in rivals.items()}
            rows = np.arange(winners.size).reshape(winners.shape)
            rivals[lead] = identity(rows.size)[:, rows[:, :pairs].ravel()]
        return replace(selection(node.name, node.shape, rivals), relu=self._rectified(source))

    def _rectified_copy(self, name: str, shape: Shape, x: View) -> View | None:
        """`x` as a view of one new layer that can spike, if no channel of it mixes signs."""
        totals = np.sum([term.sum(1) for term in x.terms.values()], axis=0).reshape(shape[0], -1)
        sign = torch.from_numpy(np.where(totals.sum(1) < 0, -1, 1).repeat(totals.shape[1]))
        size = x.affine(1, -x.shift).affine(sign)
        if not self._never_negative(size):
            return None
        return self._emit(replace(_linear(name, shape, size), relu=True)).affine(sign, x.shift)

    def _view(self, x: _Value) -> View:
        return x if isinstance(x, View) else self._emit(x)

    def _pending(self, x: _Value, node: Node, shape: Shape | None = None) -> Layer:
        """Give `x` as a linear layer that is still open to folding, of `shape` if one is given."""
        if isinstance(x, Layer) and shape in (None, x.shape):
            return x
        return _linear(node.name, shape or node.shape, self._view(x))

    def _emit(self, layer: Layer) -> View:
        name, copy = layer.name, 1
        while name in self.shapes:
            name = f"{layer.name} {(copy := copy + 1)}"
        self.layers[name], self.shapes[name] = replace(layer, name=name), layer.shape
        return View.of(name, len(layer.bias))

    def _rectified(self, name: str) -> bool:
        return name != INPUT and self.layers[name].relu

    def _never_negative(self, x: View) -> bool:
        terms = (self._rectified(name) and (m.data >= 0).all() for name, m in x.terms.items())
        return all(terms) and bool((x.shift >= 0).all())


def _linear(name: str, shape: Shape, x: View) -> Layer:
    return Layer(name, shape, x.maps(), x.shift)


def _dense(node: Node, op: ops.Dense, x: View) -> Layer:
    maps = [
        DenseMap(source, torch.from_numpy(op.weight @ term).contiguous())
        for source, term in x.terms.items()
    ]
    return _weighted(node, maps, torch.from_numpy(op.weight) @ x.shift, op.bias)


def _weighted(node: Node, maps: Sequence[Map], shifted: Tensor, bias: Floats) -> Layer:
    # Padding is not shifted, so at an image's edge the folded bias differs from the middle.
    layer = Layer(node.name, node.shape, tuple(maps), shifted)
    return replace(layer, bias=shifted + layer.spread(torch.tensor(bias)))


def _each(constant: Floats, node: Node) -> Tensor:
    return torch.tensor(constant).expand(node.shape).flatten()


def _per_channel(values: Tensor, shape: Shape) -> bool:
    channels = values.reshape(shape[0], -1)
    return bool((channels == channels[:, :1]).all())
