"""Linear maps in real numbers, which compose exactly and stay convolutions where they can."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from snnkit.network import Connection, Conv, Dense, Sparse
from snnkit.network.connections import Shape
from snnkit.network.quantise import Floats, Quantised, quantise


@dataclass(frozen=True)
class Kernel:
    """A convolution of real `weights` over `source`, laid out as `geometry` says."""

    weights: Floats
    source: Shape
    geometry: Conv

    @classmethod
    def of(cls, weights: Floats, source: Shape, **layout: Any) -> Kernel:
        geometry = Conv("in", "out", np.zeros(weights.shape, np.int32), **layout)
        if len(source) != 3 or source[0] != weights.shape[1] * geometry.groups:
            raise ValueError(f"weights of shape {weights.shape} do not fit an input of {source}")
        return cls(weights, source, geometry)

    @property
    def target(self) -> Shape:
        return self.geometry.output_shape(self.source)

    def ungrouped(self) -> Floats:
        groups = self.geometry.groups
        blocks = self.weights.reshape(groups, -1, *self.weights.shape[1:])
        full: Floats = np.einsum("gh,goiyx->gohiyx", np.eye(groups), blocks)
        return full.reshape(len(self.weights), self.source[0], *self.weights.shape[2:])

    def regrouped(self) -> Kernel:
        """The same in as many groups as its zeros allow, and so with the fewest synapses."""
        full = self.ungrouped()
        for groups in range(math.gcd(*full.shape[:2]), 1, -1):
            if not (len(full) % groups or full.shape[1] % groups):
                blocks = full.reshape(groups, len(full) // groups, groups, -1, *full.shape[2:])
                own = np.concatenate([blocks[g, :, g] for g in range(groups)])
                if np.count_nonzero(own) == np.count_nonzero(full):
                    zeros = np.zeros(own.shape, np.int32)
                    return Kernel(
                        own, self.source, replace(self.geometry, weights=zeros, groups=groups)
                    )
        return self


Map: TypeAlias = Any
"""A `Kernel`, a dense or sparse matrix `[target, source]`, or None for the identity."""


def matrix(linear: Map) -> Any:
    if not isinstance(linear, Kernel):
        return linear
    wires = linear.geometry.synapses(linear.source, linear.target, zeros=True)
    shape = math.prod(linear.target), math.prod(linear.source)
    values = linear.weights.ravel()[wires.entries]
    return sparse.csr_array((values, (wires.targets, wires.sources)), shape)


def compose(first: Map, second: Map) -> Map:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, Kernel) and isinstance(second, Kernel) and (one := _fused(first, second)):
        return one
    return matrix(second) @ matrix(first)


def scale_rows(linear: Map, factors: Floats) -> Map:
    """Multiply what reaches each target by its own factor."""
    factors = factors.ravel()
    if isinstance(linear, Kernel):
        channels = factors.reshape(len(linear.weights), -1)
        if (channels == channels[:, :1]).all():
            return replace(linear, weights=linear.weights * channels[:, :1, None, None])
    return compose(linear, sparse.csr_array(sparse.diags(factors)))


def weights_of(linear: Map) -> Floats:
    if isinstance(linear, Kernel):
        return linear.weights
    return np.asarray(linear.tocoo().data if sparse.issparse(linear) else linear)


def extremes(linear: Map) -> Floats:
    """The most that each target can get, upward and downward, from sources between 0 and 1."""
    if isinstance(linear, Kernel):
        channels = extremes(linear.weights.reshape(len(linear.weights), -1))
        return np.repeat(channels, math.prod(linear.target[1:]), axis=1)
    total, size = (np.asarray(m.sum(axis=1)).ravel() for m in (linear, abs(linear)))
    return np.asarray([(size + total) / 2, (size - total) / 2])


def to_chip(weights: Floats) -> Quantised:
    """Quantise, with no negative exponent where the weights are whole numbers without one."""
    found = quantise(weights)
    spacing = 2 if found.weights.min(initial=0) < 0 < found.weights.max(initial=0) else 1
    while found.weight_exp < 0 and not (found.weights % (2 * spacing)).any():
        found = Quantised(found.weights // 2, found.weight_exp + 1)
    return found


def connect(source: str, target: str, linear: Map, delay: int) -> Connection:
    """The connection nearest to a map that is in the target's units."""
    weights, exp = to_chip(weights_of(linear))
    if isinstance(linear, Kernel):
        ends: dict[str, Any] = {"source": source, "target": target}
        return replace(linear.geometry, **ends, weights=weights, weight_exp=exp, delay=delay)
    if not sparse.issparse(linear):
        return Dense(source, target, weights, weight_exp=exp, delay=delay)
    at = linear.tocoo()
    return Sparse(
        source, target, weights, weight_exp=exp, delay=delay, sources=at.col, targets=at.row
    )


def _fused(first: Kernel, second: Kernel) -> Kernel | None:
    """The one convolution that equals these two at every pixel, if there is one."""
    a, b = first.geometry, second.geometry
    stride, size = np.array(a.stride), np.array(first.weights.shape[2:])
    span = (size - 1) * a.dilation + 1
    # The second's padding is zero only if the first's windows, carried on, miss the image.
    tiles = not any(a.padding) and (span <= stride).all() and not (first.source[1:] % stride).any()
    if first.target != second.source or (any(b.padding) and not tiles):
        return None
    inner, outer = first.ungrouped(), second.ungrouped()
    hop = stride * b.dilation
    weights = np.zeros(
        (len(outer), inner.shape[1], *(hop * (np.array(outer.shape[2:]) - 1) + span))
    )
    for y, x in np.ndindex(outer.shape[2:]):
        rows, columns = map(slice, hop * (y, x), hop * (y, x) + span, a.dilation)
        weights[:, :, rows, columns] += np.tensordot(outer[:, :, y, x], inner, 1)
    padding = stride * b.padding + a.padding
    fused = Kernel.of(weights, first.source, stride=stride * b.stride, padding=padding)
    return fused.regrouped() if fused.target == second.target else None
