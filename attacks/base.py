"""What every attack is: settings, a budget, and a way to propose a changed sample."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from snnkit import specs
from snnkit.attacks.changes import Changes, changes_between, trimmed
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording
from snnkit.model import Model, intake

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

MAX_QUERIES = 10**6
MAX_EVENTS = 20_000_000
"""The most events that an attack may add to one recording."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Attack(specs.Named, ABC):
    """An attack only proposes. The harness holds it to its budget and judges the result."""

    noun = "attack"
    knows_filters: ClassVar[bool] = False
    """Whether it sees the filters in every threat model, and not only in C."""
    asks: ClassVar[bool] = True
    """Whether it consults the model at all. If not, one proposal serves for any filter."""
    uses_gradient: ClassVar[bool] = False
    minimises: ClassVar[bool] = False
    """Whether it looks for the smallest change, so that its results trace accuracy by budget."""

    @abstractmethod
    def check(self, model: Model, sample: Any = None) -> None:
        """Refuse a `Victim`'s model, or a sample of it, that this attack cannot act on."""

    @abstractmethod
    def propose(self, target: Target) -> Any:
        """A changed copy of `target.sample`, which stays as it is."""

    def propose_all(self, targets: Sequence[Target]) -> Sequence[Any]:
        """What `propose` gives for each. An attack that gains by batches overrides this."""
        return [self.propose(target) for target in targets]

    @abstractmethod
    def enforce(self, clean: Any, proposed: Any) -> tuple[Any, Any]:
        """Cut a proposal down to the budget, and measure what then differs from `clean`."""

    def held(self, target: Target, proposed: Any) -> tuple[Any, Any]:
        """`enforce`, as the harness calls it."""
        return self.enforce(target.sample, proposed)


@dataclass(frozen=True, eq=False, kw_only=True)
class EventAttack(Attack):
    """Turns a `Recording` into one of the same size and span, with at most `budget` changes."""

    budget: int | None = None

    def __post_init__(self) -> None:
        self._check(budget=(0, MAX_EVENTS))

    def check(self, model: Model, sample: Any = None) -> None:
        acts = f"attack {self.name} acts on events"
        if not model.encoder.sensor:
            raise OptionError(f"{acts}, but {intake.what_it_takes(model.encoder)}")
        if sample is not None and not intake.is_events(sample):
            raise DataError(f"{acts}, but the data holds images or ready frames")

    def most_added(self, sample: Recording) -> int:
        """How many events a proposal may add, if that grows with the length of `sample`."""
        return 0

    def check_length(self, sample: Recording) -> None:
        """Refuse, before making them, more events than one recording may gain."""
        if (events := self.most_added(sample)) > MAX_EVENTS:
            raise DataError(
                f"attack {self.name} would add {events:,} events to a recording, and the most is "
                f"{MAX_EVENTS:,}; take shorter recordings, or a longer step as in "
                f"{self.name}:step=10ms"
            )

    def enforce(self, clean: Recording, proposed: Recording) -> tuple[Recording, Changes]:
        checked = Recording.of(proposed.events, clean.size, clean.start_us, clean.stop_us)
        held = clean.with_events(checked.events)
        changes = changes_between(clean, held)
        if self.budget is not None and changes.total > self.budget:
            held = trimmed(clean, held, self.budget)
            changes = changes_between(clean, held)
        return held, changes
