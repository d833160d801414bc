"""What the layers of a `Trainable` share: memory, noise, and straight-through rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from snnkit.engine.program import aligned_zeros


def zeros(shape: Sequence[int], like: Tensor) -> Tensor:
    """Float zeros on `like`'s device. NumPy asks for huge pages, which are much faster to touch."""
    if like.device.type != "cpu":
        return like.new_zeros(tuple(shape), dtype=torch.float32)
    return torch.from_numpy(aligned_zeros(int(np.prod(shape)), np.float32).reshape(shape))


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def threads_for(tensor: Tensor) -> int:
    """As many threads as torch uses, unless starting them would take longer than the work."""
    return torch.get_num_threads() if tensor.numel() > 1 << 18 else 1


def noisy(x: Tensor, spread: float) -> Tensor:
    """`x` with Gaussian noise, whose standard deviation is the share `spread` of each value."""
    return x * torch.empty_like(x).normal_(1, spread) if spread else x


def straight_through(real: Tensor, rounded: Tensor) -> Tensor:
    """Exactly `rounded`, with the gradient of `real`."""
    return _StraightThrough.apply(real, rounded.detach())  # type: ignore[no-any-return, no-untyped-call]


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, real: Tensor, rounded: Tensor) -> Tensor:
        return rounded

    @staticmethod
    def backward(ctx: object, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None
