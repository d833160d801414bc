"""Delaying spikes `[batch, steps, neurons]`, with a gradient for each neuron's delay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def window(chunks: Sequence[Tensor], start: int, stop: int, blank: Tensor) -> Tensor:
    """Steps `start` to `stop` of chunks of one length. `blank` is a step from before the first."""
    parts = [blank.expand(-1, min(stop, 0) - start, -1)] if start < 0 else []
    if stop > 0:
        length = chunks[0].shape[1]
        for index in range(max(start, 0) // length, -(-stop // length)):
            first, last = max(start - index * length, 0), min(stop - index * length, length)
            whole = last - first == length  # slicing would copy the gradient
            parts.append(chunks[index] if whole else chunks[index][:, first:last])
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def delayed(spikes: Tensor, delays: Tensor, steps: int) -> Tensor:
    """The last `steps` steps, each neuron's taken from its whole number of `delays` earlier."""
    return _Delay.apply(spikes, delays, steps)  # type: ignore[no-any-return, no-untyped-call]


class _Delay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spikes: Tensor, delays: Tensor, steps: int) -> Tensor:
        length = spikes.shape[1]
        times = torch.arange(length - steps, length, device=spikes.device)[:, None] - delays.long()
        out = spikes.gather(1, times.expand(len(spikes), -1, -1))
        ctx.save_for_backward(times, out)
        ctx.shape = spikes.shape
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        times, out = ctx.saved_tensors
        d_spikes = d_delays = None
        if ctx.needs_input_grad[0]:
            d_spikes = d_out.new_zeros(ctx.shape).scatter_(1, times.expand_as(d_out), d_out)
        if ctx.needs_input_grad[1]:
            # As in SLAYER: one step more of delay trades each spike's gradient for the next step's.
            d_delays = (out[:, :-1] * d_out[:, 1:]).sum((0, 1)) - (out * d_out).sum((0, 1))
        return d_spikes, d_delays, None
