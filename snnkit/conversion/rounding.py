"""Rounds weights so that their errors cancel on real activations, and needs no bias to do it.

Each weight's rounding error is passed on to the weights not yet rounded, in proportion to how
their sources move with its own (optimal brain quantisation; Frantar and Alistarh, 2022).
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import ConvMap, DenseMap, Map
from snnkit.conversion.refit import some_pixels
from snnkit.network.quantise import Quantised

_BLOCK = 128
"""Errors are passed on within runs of this many weights, which keeps the cost linear."""
_DAMPING = 0.1
"""The pull towards plain rounding, so that few or narrow samples do not overfit."""


def rerounded(layer: Layer, real: Map, nearest: Quantised, spikes: Tensor) -> Quantised:
    """Improve on `nearest`, on the same grid, for sources that send `spikes`: `[samples, size]`."""
    if not isinstance(real, ConvMap | DenseMap):
        return nearest
    groups = 1
    if isinstance(real, ConvMap):
        groups, spikes = real.groups, real.patches(spikes, *some_pixels(len(spikes), layer, real))
    width = real.weights[0].numel()
    blocks = -(-width // _BLOCK)
    run = -(-width // blocks)

    def blocked(rows: Tensor) -> Tensor:
        """From `[groups, rows, width]` to `[groups, blocks, run, rows]`."""
        padded = F.pad(rows, (0, blocks * run - width)).reshape(groups, -1, blocks, run)
        return padded.permute(0, 2, 3, 1)

    shares = error_shares(blocked(spikes.reshape(len(spikes), groups, width).transpose(0, 1)))
    weights = blocked(real.weights.reshape(groups, -1, width)).contiguous()
    weights = weights / 2.0**nearest.weight_exp
    low, high = int(nearest.weights.min()), int(nearest.weights.max())
    spacing = 2 if low < 0 < high else 1
    for index in range(run):
        exact = weights[:, :, index : index + 1]
        rounded = ((exact / spacing).round() * spacing).clamp(low, high)
        weights[:, :, index + 1 :] += shares[:, :, index, index + 1 :, None] * (rounded - exact)
        exact.copy_(rounded)
    rows = weights.permute(0, 3, 1, 2).flatten(2)[..., :width].reshape(real.weights.shape)
    return nearest._replace(weights=rows.numpy().astype(np.int32))


def error_shares(spikes: Tensor) -> Tensor:
    """How far each later weight should move when an earlier one moves by 1: `[..., run, run]`."""
    gram = (spikes @ spikes.mT).double()
    power = gram.diagonal(dim1=-2, dim2=-1)
    power += _DAMPING * power.mean(-1, keepdim=True) + 1
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(gram)), upper=True)
    return torch.as_tensor(factor / factor.diagonal(dim1=-2, dim2=-1)[..., None]).float()
