"""Chooses each channel's unit with all the weights in mind that it scales.

A connection has one exponent, so a channel's unit sets how well three sets of weights fill their
eight bits: those of its main map, those of its shortcut, and those that read it. A `step` is what
one unit of weight of the main map is worth in each channel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import ConvMap, DenseMap, Map, SparseMap
from snnkit.network import limits

_ROUNDING = 2 / math.sqrt(12)
"""The RMS error of rounding to an even weight."""
_FULL = limits.ONE_SIGNED_WEIGHT.high
_MAX_LIFT = 16
_FILLED = 0.25
"""A column is lifted no further than to this RMS, as a share of its rows' largest weights."""
_TINY = 1e-30


def noise(layer: Layer, real: Map, power: Tensor) -> Tensor:
    """Each channel's RMS error in steps, from rounding a map of spikes of mean square `power`."""
    reach = replace(real, weights=(real.weights != 0).float())
    return _ROUNDING * layer.by_channel(reach(power[None])).mean((0, 2)).clamp(min=0).sqrt()


def shared(step: Tensor, main: Tensor, other_step: Tensor, other: Tensor, size: Tensor) -> Tensor:
    """Raise `step` in the few channels whose weights in another map would coarsen all the rest.

    `main` and `other` are the two maps' `noise`, and `size` is each channel's largest drive.
    """
    both = (step > 0) & (other_step > 0)
    if not both.any():
        return step
    ratios = (other_step / step)[both].log2()
    # Each gap between the two maps' exponents gives one set of steps.
    gaps = 2.0 ** torch.arange(float(ratios.min().floor()), float(ratios.max()) + 1)[:, None]
    steps = torch.maximum(step, other_step / gaps)
    errors = (steps / size.clamp(min=_TINY)).double() * torch.hypot(main, other * gaps)
    return steps[errors.clamp(max=1).square().sum(1).argmin()]


def lifted(unit: Tensor, error: Tensor, size: Tensor, readers: Sequence[Map]) -> Tensor:
    """Raise `unit` in the channels whose outgoing weights are small beside others of their rows.

    A lift multiplies a channel's own `error` in units, and divides what the readers' rounding makes
    of its RMS activation `size`. The sum of the two is least where they are equal.
    """
    mixing = [m for m in readers if isinstance(m, DenseMap | ConvMap) and m.weights.shape[1] > 1]
    if not mixing:
        return unit
    columns = torch.stack([_columns(m, unit) for m in mixing]).square().mean(0).sqrt()
    columns = columns.clamp(min=_TINY)
    balance = (_ROUNDING / _FULL * size / (columns * error * unit).clamp(min=_TINY)).sqrt()
    return unit * torch.minimum(balance, _FILLED / columns).clamp(1, _MAX_LIFT)


def snapped(layer: Layer, maps: Sequence[Map], unit: Tensor) -> Tensor:
    """Raise each channel's `unit` a little, so that a shortcut or a mean has whole weights."""
    for real in maps:
        if isinstance(real, SparseMap) and len(real.weights) and (real.weights > 0).all():
            weight = real.rows(layer.shape[0]).amax(1)
            grid = 2.0 ** math.ceil(math.log2(float((weight / unit).max()) / (_FULL + 0.5)))
            whole = (weight / unit / grid + 1e-3).floor()
            unit = torch.where(whole > 0, weight / (whole * grid), unit)
            if (weight > 0).all():  # the parts of a concatenation each have their own channels
                break
    return unit


def _columns(reader: DenseMap | ConvMap, unit: Tensor) -> Tensor:
    """The RMS of the weights from each channel, each as a share of the largest in its row."""
    groups = reader.groups if isinstance(reader, ConvMap) else 1
    weights = reader.weights.reshape(groups, len(reader.weights) // groups, len(unit) // groups, -1)
    weights = weights * unit.reshape(groups, 1, -1, 1)
    weights /= weights.abs().amax((2, 3), keepdim=True).clamp(min=_TINY)
    return weights.square_().mean((1, 3)).sqrt().flatten()
