"""Batch normalisation that lives in the chip's own weights and biases.

The running spread is folded into the weights *before* they are rounded, and the running mean into
the biases, so in eval mode the forward pass is exactly the network that is exported. A training
pass differs in one thing: a whole number more for each channel's input, which moves it from the
running mean to the batch's. Without that the mean lags behind the weights, and learning is slower.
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

    def __init__(self, channels: int, unit: float, momentum: float = 0.05) -> None:
        super().__init__()
        self.unit, self.momentum = unit, momentum
        self.log_gain = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.full((channels,), float(unit) ** 2))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))
        self.register_buffer("started", torch.tensor(False))

    def forget_(self) -> None:
        """Go back to statistics that leave the weights as they are."""
        self.mean.zero_()
        self.variance.fill_(float(self.unit) ** 2)
        self.batches.zero_()

    def folded(self) -> tuple[Tensor, Tensor]:
        """For each channel, the factor for its weights and the offset for its bias."""
        gain = self.unit * self.log_gain.detach().exp() / _spread(self.variance, 1e-12)
        return gain, -gain * self.mean

    def forward(self, x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
        """Give `x`, the input through the folded weights, the gradient of a normalised input."""
        rows = x.reshape(-1, len(gain))
        if not self.training or len(rows) < 2:
            return x
        mean, variance = torch.batch_norm_update_stats(rows.detach(), None, None, 0.0)
        self.batches += 1
        share = max(self.momentum, 1 / int(self.batches))
        self.mean.lerp_(mean / gain, share)
        self.variance.lerp_(variance / gain**2, share)
        inputs = rows, self.log_gain, mean, _spread(variance, 1), (mean + offset).round()
        return _Centre.apply(*inputs).view(x.shape)  # type: ignore[no-any-return, no-untyped-call]


def _spread(variance: Tensor, least: float) -> Tensor:
    """The floor keeps a channel with no input from taking the others' precision."""
    return (variance + 1e-3 * variance.mean() + least).sqrt()


class _Centre(torch.autograd.Function):
    """Subtracts `shift`, with the gradients of batch norm for its input and its `log_gain`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, log_gain: Tensor, mean: Tensor, spread: Tensor, shift: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, mean, spread)
        return x - shift

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, spread = ctx.saved_tensors
        d_x, d_scale, _ = torch.ops.aten.native_batch_norm_backward(
            d_out.contiguous(), x, spread, None, None, mean, 1 / spread, True, 0.0, [True] * 3
        )
        return d_x, spread * d_scale, None, None, None
