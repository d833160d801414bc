"""Batch renormalisation that lives in the chip's own weights and biases.

The running statistics are folded in *before* the weights are rounded, in training too, so the
forward pass is always the integer network that would be exported. The batch's statistics only
shape the gradient, as in Ioffe's batch renormalisation (2017), and move the running ones.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class Normalisation(nn.Module):
    """Brings each channel's input to a mean of 0 and a spread of `unit * exp(log_gain)`."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    started: Tensor

    def __init__(self, channels: int, unit: float, momentum: float = 0.2) -> None:
        super().__init__()
        self.unit, self.momentum = unit, momentum
        self.log_gain = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.full((channels,), float(unit) ** 2))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))
        self.register_buffer("started", torch.tensor(False))

    def folded(self) -> tuple[Tensor, Tensor]:
        """For each channel, the factor for its weights and the offset for its bias."""
        # The floor keeps a channel with no input from taking the others' precision.
        variance = self.variance + 1e-3 * self.variance.mean() + 1e-12
        gain = self.unit * self.log_gain.detach().exp() / variance.sqrt()
        return gain, -gain * self.mean

    def forward(self, x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
        """Give `x`, the input through the folded weights, the gradient of a normalised input."""
        rows = x.reshape(-1, len(gain))
        if not self.training or len(rows) < 2:
            return x
        variance, mean = _moments(rows.detach())
        self.batches += 1
        share = max(self.momentum, 1 / int(self.batches))
        self.mean.lerp_(mean / gain, share)
        self.variance.lerp_(variance / gain**2, share)
        spread = (variance + 1e-3 * variance.mean() + 1).sqrt()
        return _Renormalise.apply(rows, self.log_gain, mean, spread, offset).view(x.shape)  # type: ignore[no-any-return, no-untyped-call]


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean, variance = torch.batch_norm_update_stats(rows, None, None, 0.0)
    return variance, mean


class _Renormalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, _: Tensor, mean: Tensor, spread: Tensor, offset: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, mean, spread, offset)
        return x.clone()  # the neurons overwrite it

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, spread, offset = ctx.saved_tensors
        d_x, along_spread, total = torch.ops.aten.native_batch_norm_backward(
            d_out.contiguous(), x, spread, None, None, mean, 1 / spread, True, 0.0, [True] * 3
        )
        return d_x, spread * along_spread + (mean + offset) * total, None, None, None
