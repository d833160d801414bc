"""What a compression gives: a model with its figures, or the two that come nearest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from snnkit.errors import OptionError
from snnkit.model import Model
from snnkit.search.compression.budget import Budget, cores_of
from snnkit.search.compression.judging import Loss


class Tried(NamedTuple):
    """A network that was tried on the choosing samples. `loss_bound` is a fraction."""

    rounding: str
    weight_bytes: int
    loss_bound: float


@dataclass(frozen=True)
class Compression:
    """`loss` is from the `checked_on` samples, and `schemes` and `tried` from the `chosen_on`.

    `schemes` has each rounding scheme's best. `tolerance` is in points. `checks` counts the
    networks that were run on the checking samples: more than one if the first failed there.
    """

    model: Model
    original: Model
    rounding: str
    loss: Loss
    tolerance: float
    budget: Budget
    schemes: Sequence[Tried]
    tried: Sequence[Tried]
    chosen_on: int
    checked_on: int
    checks: int
    split: str | None

    @cached_property
    def cores(self) -> tuple[int | None, int | None]:
        """Before and after."""
        return cores_of(self.original.network), cores_of(self.model.network)

    @property
    def layers(self) -> list[dict[str, Any]]:
        pairs = zip(self.original.network.connections, self.model.network.connections, strict=True)
        return [
            {
                "layer": new.target,
                "source": new.source,
                "weights": new.weights.size,
                "original_bits": old.weight_bits,
                "bits": new.weight_bits,
                "weight_bytes": new.weight_bytes,
            }
            for old, new in pairs
        ]

    def to_dict(self) -> dict[str, Any]:
        metric = self.model.readout.metric
        return {
            "weight_bytes": self.model.network.weight_bytes,
            "original_weight_bytes": self.original.network.weight_bytes,
            "cores": self.cores[1],
            "original_cores": self.cores[0],
            "rounding": self.rounding,
            metric: self.loss.score,
            f"original_{metric}": self.loss.original_score,
            "agreement": self.loss.agreement,
            "loss_bound": self.loss.bound,
            "tolerance": self.tolerance,
            "budget": asdict(self.budget),
            "layers": self.layers,
            "schemes": [scheme._asdict() for scheme in self.schemes],
            "split": self.split,
            "chosen_on": self.chosen_on,
            "checked_on": self.checked_on,
            "checks": self.checks,
        }


class BudgetError(OptionError):
    """No widths meet both the budget and the tolerance.

    `within_tolerance` is the smallest model that meets the one, and `within_budget` the most
    accurate that meets the other, if any does.
    """

    def __init__(
        self, message: str, within_tolerance: Compression, within_budget: Compression | None
    ) -> None:
        super().__init__(message)
        self.within_tolerance, self.within_budget = within_tolerance, within_budget
