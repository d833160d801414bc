"""Activations that need no neurons of their own, being sparse linear functions of other layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from snnkit.conversion.dnn.operators import Indices, Shape
from snnkit.conversion.maps import SparseMap


@dataclass(frozen=True, eq=False)
class View:
    """`shift` plus the sum of `matrix @ layer`, for each layer that `terms` names."""

    terms: Mapping[str, sparse.csr_array]
    shift: Tensor

    @classmethod
    def of(cls, source: str, size: int) -> View:
        """A layer as it is."""
        return cls({source: identity(size)}, torch.zeros(size))

    @classmethod
    def joined(cls, parts: Sequence[View], places: Sequence[Indices]) -> View:
        """The values of each part at its flat positions among `places`."""
        spread = identity(sum(map(len, places))).tocsc()
        first, *others = (p.through(spread[:, at]) for p, at in zip(parts, places, strict=True))
        return sum(others, first)

    def __add__(self, other: View) -> View:
        terms = dict(self.terms)
        for source, matrix in other.terms.items():
            terms[source] = terms[source] + matrix if source in terms else matrix
        return View(terms, self.shift + other.shift)

    def through(self, matrix: sparse.sparray) -> View:
        matrix = sparse.csr_array(matrix, dtype=np.float32)
        terms = {source: matrix @ term for source, term in self.terms.items()}
        return View(terms, torch.from_numpy(matrix @ self.shift.numpy()))

    def affine(self, scale: Tensor | float = 1, shift: Tensor | float = 0) -> View:
        scaled = self.through(sparse.diags_array((scale * torch.ones_like(self.shift)).numpy()))
        return View(scaled.terms, scaled.shift + shift)

    def maps(self) -> tuple[SparseMap, ...]:
        return tuple(SparseMap.of(*term) for term in self.terms.items())

    def mixes(self, shape: Shape, shapes: Mapping[str, Shape]) -> dict[str, sparse.csr_array]:
        """Each term as `[channels, its layer's channels]`, if all mix alike at every pixel.

        If any does not, the result is empty.
        """
        places, mixes = len(self.shift) // shape[0], {}
        for source, term in self.terms.items():
            if shapes[source][1:] != shape[1:]:
                return {}
            mixes[source] = term[::places, ::places]
            if (sparse.kron(mixes[source], identity(places), "csr") != term).nnz:
                return {}
        return mixes

    def gains(self, shape: Shape, shapes: Mapping[str, Shape]) -> dict[str, Tensor]:
        """As `mixes`, where each channel only scales the same channel of its layers."""
        mixes = self.mixes(shape, shapes)
        for source, mix in mixes.items():
            if shapes[source] != shape or mix.count_nonzero() != np.count_nonzero(mix.diagonal()):
                return {}
        return {source: torch.from_numpy(mix.diagonal()) for source, mix in mixes.items()}


def identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, dtype=np.float32, format="csr")
