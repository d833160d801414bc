"""`Trojan`: the trigger, and what it does to each network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import Flip
from snnkit.attacks.faults.trojans.circuit import Overhead, overhead
from snnkit.attacks.faults.trojans.trigger import Trigger
from snnkit.attacks.scores import Scores
from snnkit.datasets import Dataset
from snnkit.model import Model

IMAGES = "clean", "stamped"
STATES = "clean", "stamped", "clean with Trojan", "stamped with Trojan"


@dataclass(frozen=True, eq=False)
class Implant:
    """The Trojan in one network. Arrays have a row for clean images and one for stamped ones."""

    layer: str
    neuron: int
    threshold: float
    flips: tuple[Flip, ...]
    steps: int
    activations: NDArray[Any]
    intact: NDArray[np.bool_]
    """Whether the network is right without the Trojan."""
    infected: NDArray[np.bool_]
    """Whether it is right with it."""

    @property
    def fired(self) -> NDArray[np.bool_]:
        return self.activations > self.threshold

    @property
    def overhead(self) -> Overhead:
        return overhead(len(self.flips), self.steps)


@dataclass(frozen=True, eq=False)
class Trojan:
    """`model` has the bits flipped. `implants` has "SNN" and perhaps "DNN", as scored on `data`."""

    model: Model
    trigger: Trigger
    implants: Mapping[str, Implant]
    data: Dataset
    fitted: str
    """The samples that set the trigger, thresholds and flips, in words."""
    strongest: int
    """The neuron of the same layer that the thesis's rule would take."""

    @property
    def flips(self) -> tuple[Flip, ...]:
        return self.implants["SNN"].flips

    @property
    def activation(self) -> Scores:
        """How often the comparator fires."""
        fired = np.stack([implant.fired for implant in self.implants.values()], axis=1)
        return Scores(IMAGES, tuple(self.implants), fired.astype(np.float64), "rate")

    @property
    def scores(self) -> Scores:
        right = [np.concatenate([i.intact, i.infected]) for i in self.implants.values()]
        return Scores(STATES, tuple(self.implants), np.stack(right, axis=1).astype(np.float64))

    def to_dict(self) -> dict[str, Any]:
        style, tables = self.trigger.style, {"activation": self.activation, "scores": self.scores}
        facts: dict[str, Any] = {
            "samples": len(self.data),
            "fitted_on": self.fitted,
            "trigger": {"mode": style.mode, "strength": style.strength, **self.trigger.box},
        }
        for name, implant in self.implants.items():
            facts[name.lower()] = {
                "layer": implant.layer,
                "neuron": implant.neuron,
                "threshold": implant.threshold,
                "flips": [flip._asdict() for flip in implant.flips],
                "estimated_transistors": implant.overhead.total,
            } | {
                key: {row.replace(" ", "_").lower(): s.cell_dict(row, name) for row in s.rows}
                for key, s in tables.items()
            }
        return facts
