"""Least squares that lets a layer make up for the errors in the spikes that it really gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import ConvMap, DenseMap

_RIDGE = 1.0
"""The pull towards the DNN's weights, as a number of observations for each weight."""
_ROUNDS = 4
_OBSERVATIONS = 16_384
_PATCH_VALUES = 1 << 24


def refit(layer: Layer, heard: Mapping[str, Tensor], wanted: Tensor) -> Layer:
    """Adjust the layer's largest map and its bias, so that `heard` gives the drive `wanted`."""
    learnt = [m for m in layer.maps if isinstance(m, ConvMap | DenseMap)]
    if not learnt:
        return layer
    main = max(learnt, key=lambda m: m.weights.numel())
    x, drive = heard[main.source], layer.drive(heard)
    groups = 1
    if isinstance(main, ConvMap):
        groups = main.groups
        samples, ys, xs = some_pixels(len(x), layer, main)
        x = main.patches(x, samples, ys, xs)
        drive, wanted = (v.reshape(-1, *layer.shape)[samples, :, ys, xs] for v in (drive, wanted))
    x, drive, wanted = (v.reshape(len(v), groups, -1).transpose(0, 1) for v in (x, drive, wanted))
    change, shift = _regress(x, drive, wanted, layer.relu)
    fitted = replace(main, weights=main.weights + change.mT.reshape(main.weights.shape))
    maps = tuple(fitted if m is main else m for m in layer.maps)
    return replace(layer, maps=maps, bias=layer.bias + layer.spread(shift.flatten()))


def some_pixels(batch: int, layer: Layer, conv: ConvMap) -> tuple[Tensor, ...]:
    """The sample, row and column of as many output pixels as are worth fitting to."""
    places = (batch, *layer.shape[1:])
    most = min(_OBSERVATIONS, _PATCH_VALUES // (conv.weights[0].numel() * conv.groups))
    total = batch * layer.shape[1] * layer.shape[2]
    if total <= most:
        return torch.unravel_index(torch.arange(total), places)
    generator = torch.Generator().manual_seed(0)  # the samples already come in a seeded order
    return torch.unravel_index(torch.randint(total, (most,), generator=generator), places)


def _regress(x: Tensor, drive: Tensor, wanted: Tensor, relu: bool) -> tuple[Tensor, Tensor]:
    """Give the change of weights and of bias. Arguments are `[groups, observations, ...]`."""
    count, width = x.shape[1:]
    mean = x.mean(1, keepdim=True)
    x = x - mean
    # Scaled to one size, the inputs are all pulled alike. The floor stops a source that is
    # nearly always silent from getting a large weight out of a few spikes.
    variance = x.square().mean(1, keepdim=True)
    size = (variance + 0.1 * variance.mean(2, keepdim=True)).sqrt().clamp(min=1e-20)
    x = x / size
    wide = count < width  # then the same solution comes from the smaller, dual system
    gram = (x @ x.mT if wide else x.mT @ x).double()
    gram.diagonal(dim1=1, dim2=2).add_(_RIDGE * width + 1e-3 * count)
    factor = torch.linalg.cholesky(gram)

    moved = torch.zeros_like(drive)
    for _ in range(_ROUNDS if relu else 1):
        # Where the DNN's neuron is off, any drive below zero is as good as its own.
        goal = torch.where(wanted > 0, wanted, (drive + moved).clamp(max=0)) if relu else wanted
        shift = (goal - drive).mean(1, keepdim=True)
        gap = goal - drive - shift
        solution = torch.cholesky_solve((gap if wide else x.mT @ gap).double(), factor).float()
        change = x.mT @ solution if wide else solution
        moved = x @ change + shift
    change = change / size.mT
    return change, shift - mean @ change
