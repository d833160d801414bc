"""Losses. Each takes output spikes `[batch, steps, ...]` in real units, and gives a batch mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from snnkit.errors import OptionError


class Loss(ABC):
    takes_masks: ClassVar[bool] = False
    """Whether labels are masks of the output's shape, and not classes."""

    @abstractmethod
    def __call__(self, output: Tensor, labels: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class SpikeRate(Loss):
    """Half the squared error of spikes a step, from `true` for the label and else `false`."""

    true: float = 0.2
    false: float = 0.03

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        return _squared_error(output.mean(1), labels, self.true, self.false)


@dataclass(frozen=True)
class SpikeCount(Loss):
    """The same for each output's spikes in the whole sample, divided by the steps."""

    true: float = 60
    false: float = 10

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        return _squared_error(output.sum(1), labels, self.true, self.false) / output.shape[1]


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Cross-entropy whose logits are `scale` times the mean output a step."""

    scale: float = 1.0
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        _check_share("smoothing", self.smoothing)
        _check_positive("scale", self.scale)

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        logits = self.scale * output.mean(1).flatten(1)
        return functional.cross_entropy(logits, labels, label_smoothing=self.smoothing)


@dataclass(frozen=True)
class Lanes(Loss):
    """LaneSNN's: `1 - p` of the mean squared error of rates, and `p` of their binary cross-entropy
    with lane pixels weighted by `beta`."""

    p: float = 0.3
    beta: float = 4.0

    takes_masks = True

    def __post_init__(self) -> None:
        _check_share("p", self.p)
        _check_positive("beta", self.beta)

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        rates, lanes = output.mean(1), labels.float()
        # Half a spike from either end keeps the logarithms finite, and their gradients alive.
        steps = output.shape[1]
        chance = (rates * steps + 0.5) / (steps + 1)
        entropy = -(self.beta * lanes * chance.log() + (1 - lanes) * (1 - chance).log()).mean()
        return (1 - self.p) * functional.mse_loss(rates, lanes) + self.p * entropy


LOSSES: dict[str, type[Loss]] = {
    "spike-rate": SpikeRate,
    "spike-count": SpikeCount,
    "cross-entropy": CrossEntropy,
    "lanes": Lanes,
}


def _squared_error(values: Tensor, labels: Tensor, true: float, false: float) -> Tensor:
    values = values.flatten(1)
    wanted = torch.full_like(values, false).scatter_(1, labels[:, None], true)
    return (values - wanted).square().sum(1).mean() / 2


def _check_positive(name: str, value: float) -> None:
    if value <= 0:
        raise OptionError(f"{name} must be above 0, got {value}")


def _check_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise OptionError(f"{name} must be from 0 to 1, got {value}")
