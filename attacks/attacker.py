"""`Attacker`: one attack on one model, set up from the options that the commands share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from snnkit.attacks import lanes
from snnkit.attacks.base import Attack
from snnkit.attacks.catalogue import parse
from snnkit.attacks.harness import Harness
from snnkit.attacks.images.pixels import Pixels
from snnkit.attacks.victim import Victim
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.filters.chains import merged
from snnkit.model.model import Model, as_model


@dataclass(frozen=True)
class Attacker:
    attack: Attack
    harness: Harness

    @classmethod
    def of(
        cls,
        model: Model | PathLike,
        attack: str | Attack,
        filters: Filters = (),
        threat_model: str = "B",
        seed: int = 0,
        pixels: Pixels | None = None,
    ) -> Attacker:
        """`filters` join the model's own, as in `Model.open`."""
        attack, victim = parse(attack), Victim(as_model(model), pixels)
        attack.check(victim.model)
        victim = victim.behind(merged(filters, victim.model.filters))
        return cls(attack, Harness(victim, threat_model, seed))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the settings, and builds its own engine and gradients."""
        harness = self.harness
        settings = harness.threat_model, harness.seed, harness.victim.pixels
        return self.of, (self.model, self.attack, (), *settings)

    @property
    def model(self) -> Model:
        """What takes the harness's attempts: it has all the filters."""
        return self.harness.victim.model

    def __call__(self, sample: Any) -> Any:
        """Attack the clean decision, and give a sample of the same kind."""
        return self.whole(sample, self.harness.attempt(self.attack, sample).sample)

    def whole(self, sample: Any, attacked: Any) -> Any:
        """An attempt on `sample`, with the rows put back that a lane model does not look at."""
        framer = lanes.framer_of(self.model)
        return framer.put_back(sample, attacked) if framer else attacked
