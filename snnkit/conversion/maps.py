"""Linear maps with real weights: the float twins of the three kinds of connection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from snnkit.conversion.dnn import operators as ops
from snnkit.conversion.dnn.operators import Pair, Shape
from snnkit.network import Connection, Conv, Dense, Sparse
from snnkit.network.quantise import Quantised

Self = TypeVar("Self", bound="Map")


@dataclass(frozen=True, eq=False)
class Map(ABC):
    """Takes the activations `[batch, size]` of the layer `source` to another layer's input."""

    source: str
    weights: Tensor

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def scaled(self: Self, before: Tensor | None = None, after: Tensor | None = None) -> Self:
        """Fold in a gain for each source and each target. A conv takes its channels' first."""

    @abstractmethod
    def connection(self, target: str, quantised: Quantised) -> Connection:
        """The connection that is wired like this map."""

    def rows(self, channels: int) -> Tensor:
        """The weights into each of the target's channels, padded with zeros to one length."""
        return self.weights.reshape(channels, -1)

    def heaviest(self, channels: int) -> Tensor:
        """The largest weight that each of the source's channels may have."""
        return self.weights.abs().max().expand(channels)


@dataclass(frozen=True, eq=False)
class DenseMap(Map):
    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weights)

    def scaled(self, before: Tensor | None = None, after: Tensor | None = None) -> DenseMap:
        weights = self.weights if before is None else self.weights * before
        return replace(self, weights=weights if after is None else weights * after[:, None])

    def connection(self, target: str, quantised: Quantised) -> Connection:
        return Dense(self.source, target, quantised.weights, weight_exp=quantised.weight_exp)

    def heaviest(self, channels: int) -> Tensor:
        return self.weights.abs().amax(0).reshape(channels, -1).amax(1)


@dataclass(frozen=True, eq=False)
class ConvMap(Map):
    source_shape: Shape
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    @classmethod
    def of(cls, source: str, op: ops.Conv, shape: Shape) -> ConvMap:
        weights, dilation = torch.tensor(op.weight), op.dilation
        (top, bottom), (left, right) = op.padding
        y, x = max(top, bottom), max(left, right)
        if top != bottom or left != right:
            # The chip pads both sides alike. Zero taps in the kernel skip the surplus.
            comb = torch.zeros(1, 1, *dilation)
            comb[..., 0, 0] = 1
            margins = x - left, x - right + 1 - dilation[1], y - top, y - bottom + 1 - dilation[0]
            weights, dilation = F.pad(torch.kron(weights.contiguous(), comb), margins), (1, 1)
        return cls(source, weights, shape, op.stride, (y, x), dilation, op.groups)

    def mixed(self, source: str, mix: sparse.csr_array) -> ConvMap:
        """Read `source`, whose channels `mix` takes to those read now. There must be one group."""
        taps = self.weights.movedim(1, -1)
        mixed = torch.from_numpy(taps.flatten(0, 2).numpy() @ mix).reshape(*taps.shape[:3], -1)
        shape = mix.shape[1], *self.source_shape[1:]
        weights = mixed.movedim(-1, 1).clone(memory_format=torch.contiguous_format)
        return replace(self, source=source, weights=weights, source_shape=shape)

    def __call__(self, x: Tensor) -> Tensor:
        images = x.reshape(len(x), *self.source_shape)
        geometry = self.stride, self.padding, self.dilation, self.groups
        return F.conv2d(images, self.weights, None, *geometry).flatten(1)

    def scaled(self, before: Tensor | None = None, after: Tensor | None = None) -> ConvMap:
        weights, (outputs, inputs) = self.weights, self.weights.shape[:2]
        if before is not None:
            by_group = before.reshape(self.groups, inputs, -1)[:, :, :1, None]
            weights = weights * by_group.repeat_interleave(outputs // self.groups, 0)
        if after is not None:
            weights = weights * after.reshape(outputs, -1)[:, :1, None, None]
        return replace(self, weights=weights)

    def connection(self, target: str, quantised: Quantised) -> Connection:
        return Conv(
            self.source,
            target,
            quantised.weights,
            weight_exp=quantised.weight_exp,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )

    def heaviest(self, channels: int) -> Tensor:
        by_group = self.weights.abs().amax((2, 3)).reshape(self.groups, -1, channels // self.groups)
        return by_group.amax(1).flatten()

    def patches(self, x: Tensor, samples: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
        """What the kernel covers at some samples' output pixels: `[count, channels * taps]`."""
        (top, left), (height, width) = self.padding, self.weights.shape[2:]
        images = F.pad(x.reshape(len(x), *self.source_shape), (left, left, top, top))
        rows = ys[:, None] * self.stride[0] + torch.arange(height) * self.dilation[0]
        columns = xs[:, None] * self.stride[1] + torch.arange(width) * self.dilation[1]
        covered = images[samples[:, None, None], :, rows[:, :, None], columns[:, None]]
        return covered.permute(0, 3, 1, 2).flatten(1)


@dataclass(frozen=True, eq=False)
class SparseMap(Map):
    """`weights[i]` joins `sources[i]` to `targets[i]`, in order of target."""

    sources: Tensor
    targets: Tensor
    size: int

    @classmethod
    def of(cls, source: str, matrix: sparse.sparray) -> SparseMap:
        entries = sparse.csr_array(matrix)
        entries.eliminate_zeros()
        listed = entries.tocoo()
        sources, targets = (torch.from_numpy(i.astype(np.int64)) for i in (listed.col, listed.row))
        return cls(source, torch.from_numpy(listed.data).float(), sources, targets, listed.shape[0])

    def __call__(self, x: Tensor) -> Tensor:
        entries = self.weights.numpy(), (self.targets.numpy(), self.sources.numpy())
        matrix = sparse.csr_array(entries, (self.size, x.shape[1]))
        return torch.from_numpy(matrix @ x.numpy().T).T

    def scaled(self, before: Tensor | None = None, after: Tensor | None = None) -> SparseMap:
        weights = self.weights if before is None else self.weights * before[self.sources]
        return replace(self, weights=weights if after is None else weights * after[self.targets])

    def connection(self, target: str, quantised: Quantised) -> Connection:
        return Sparse(
            self.source,
            target,
            quantised.weights,
            weight_exp=quantised.weight_exp,
            sources=self.sources.numpy().astype(np.int32),
            targets=self.targets.numpy().astype(np.int32),
        )

    def rows(self, channels: int) -> Tensor:
        counts = torch.bincount(self.targets // (self.size // channels), minlength=channels)
        by_channel = list(torch.split(self.weights, counts.tolist()))
        return torch.nn.utils.rnn.pad_sequence(by_channel, batch_first=True)
