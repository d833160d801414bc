"""The one harness: it lets an attack propose, enforces the budget, and asks the model again."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from snnkit.attacks import lanes
from snnkit.attacks.base import Attack
from snnkit.attacks.target import Target
from snnkit.attacks.victim import Victim
from snnkit.errors import OptionError

THREAT_MODELS = ("B", "C")
"""In B the attacker does not know the filters, and in C does. A is either, with no filter."""


class Attempt(NamedTuple):
    """An attacked sample that is within its budget."""

    sample: Any
    changes: Any
    """`Changes` to a recording, or the `Distance` of an image."""
    queries: int


@dataclass(frozen=True)
class Outcome:
    """An attempt as the real pipeline took it. Scores are 1 or 0, or a mask's IoU."""

    attempt: Attempt
    clean_decision: Any
    decision: Any
    clean_score: float
    score: float
    fooled: bool


@dataclass(frozen=True)
class Harness:
    """Attacks `victim`, whose filters the attacker knows or not by `threat_model`.

    A result depends on the seed and the sample alone, not on the samples before it.
    """

    victim: Victim
    threat_model: str = "B"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.threat_model not in THREAT_MODELS:
            raise OptionError(f"the threat model must be B or C, got {self.threat_model!r}")

    def shows_filters_to(self, attack: Attack) -> bool:
        return attack.asks and (attack.knows_filters or self.threat_model == "C")

    def attempt(self, attack: Attack, sample: Any, label: Any = None) -> Attempt:
        """Attack one sample. Without a label, the attack is on the clean decision."""
        return self.attempts(attack, [sample], [label])[0]

    def attempts(
        self, attack: Attack, samples: Sequence[Any], labels: Sequence[Any]
    ) -> list[Attempt]:
        """What `attempt` gives for each, but faster if the attack works on batches."""
        seen = self.victim if self.shows_filters_to(attack) else self.victim.behind(())
        targets = []
        for sample, label in zip(map(self.victim.subject, samples), labels, strict=True):
            attack.check(self.victim.model, sample)
            known = label is not None or not attack.asks
            truth = label if known else self._target(self.victim, sample, None).truth
            targets.append(self._target(seen, sample, truth))
        proposals = zip(targets, attack.propose_all(targets), strict=True)
        return [Attempt(*attack.held(t, proposed), t.queries) for t, proposed in proposals]

    def judge(self, attempt: Attempt, sample: Any, label: Any = None) -> Outcome:
        """Put an attempt on `sample` through the whole model, filters included."""
        target = self._target(self.victim, sample, label)
        values = self.victim.values([attempt.sample])
        decide = self.victim.model.readout.decide
        return Outcome(
            attempt,
            decide(target.clean_values)[0],
            decide(values)[0],
            target.clean_score,
            float(self.victim.scores(values, target.truth)[0]),
            bool(target.answers(values).fooled[0]),
        )

    def run(self, attack: Attack, sample: Any, label: Any = None) -> Outcome:
        return self.judge(self.attempt(attack, sample, label), sample, label)

    def _target(self, victim: Victim, sample: Any, label: Any) -> Target:
        subject, label = victim.subject(sample), lanes.shrunk(victim.model, label)
        content = np.ascontiguousarray(getattr(subject, "events", subject)).view(np.uint8)
        return Target(
            victim, subject, label, np.random.default_rng([self.seed, zlib.crc32(content.data)])
        )
