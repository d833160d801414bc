"""Attacks that run through Foolbox, which loads only when one of them proposes."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from snnkit.attacks.base import MAX_QUERIES
from snnkit.attacks.images.base import ImageAttack, Norm
from snnkit.attacks.images.pixels import Image
from snnkit.errors import OptionError

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

_NORMS: dict[float, Norm] = {0: "l0", 1: "l1", 2: "l2", math.inf: "linf"}


@dataclass(frozen=True, eq=False, kw_only=True)
class _Batched(ImageAttack):
    """Works on many samples at once, and gives each what it would get alone."""

    uses_gradient = True

    def propose(self, target: Target) -> Image:
        return self.propose_all([target])[0]

    @abstractmethod
    def propose_all(self, targets: Sequence[Target]) -> Sequence[Image]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Fgsm(_Batched):
    """The fast gradient sign method: one step of `eps`."""

    name = "fgsm"

    eps: float = 0.03

    def propose_all(self, targets: Sequence[Target]) -> Sequence[Image]:
        from snnkit.attacks.images import foolbox

        return foolbox.fgsm(targets, self.eps)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pgd(_Batched):
    """Projected gradient descent within `eps`, from `starts` random points. It keeps its best."""

    name = "pgd"

    eps: float = 0.03
    steps: int = 30
    starts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(steps=(1, MAX_QUERIES), starts=(1, 1000))

    def propose_all(self, targets: Sequence[Target]) -> Sequence[Image]:
        from snnkit.attacks.images import foolbox

        return foolbox.pgd(targets, self.eps, self.steps, self.starts)


@dataclass(frozen=True, eq=False, kw_only=True)
class CarliniWagner(_Batched):
    """The smallest L2 change that `searches` runs of Adam find, each of `steps` at `rate`."""

    name = "cw"
    norm = "l2"
    minimises = True

    steps: int = 50
    searches: int = 4
    rate: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(steps=(1, MAX_QUERIES), searches=(1, 30))
        if not 0 < self.rate <= 1:
            raise OptionError(f"attack cw: rate must be above 0 and at most 1, got {self.rate:g}")

    def propose_all(self, targets: Sequence[Target]) -> Sequence[Image]:
        from snnkit.attacks.images import foolbox

        return foolbox.carlini_wagner(targets, self.steps, self.searches, self.rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class Foolbox(ImageAttack):
    """Any Foolbox `attack` as a row. `eps` is by its own norm; one that minimises needs none.

    It runs a sample at a time, since Foolbox draws its random numbers for a whole batch.
    """

    name = "foolbox"
    uses_gradient = True

    attack: Any

    def __post_init__(self) -> None:
        from foolbox.attacks.base import AttackWithDistance

        if not isinstance(self.attack, AttackWithDistance):
            raise OptionError(
                f"attack must be an object such as foolbox.attacks.L2PGD(), got {self.attack!r}"
            )
        if self.eps is None and not self.minimises:
            raise OptionError(f"{type(self.attack).__name__} needs a budget, eps")
        super().__post_init__()

    def __str__(self) -> str:
        given = {"eps": self.eps, **vars(self.attack)}
        settings = (f"{k}={v}" for k, v in given.items() if isinstance(v, int | float | str))
        return f"{type(self.attack).__name__}:{','.join(settings)}".rstrip(":")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Foolbox) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def norm(self) -> Norm:  # type: ignore[override]
        try:
            return _NORMS[self.attack.distance.p]
        except (KeyError, ValueError):
            name = type(self.attack).__name__
            raise OptionError(f"{name} needs a distance: foolbox's l0, l1, l2 or linf") from None

    @property
    def minimises(self) -> bool:  # type: ignore[override]
        from foolbox.attacks.base import MinimizationAttack

        return isinstance(getattr(self.attack, "attack", self.attack), MinimizationAttack)

    def propose(self, target: Target) -> Image:
        from snnkit.attacks.images import foolbox

        return foolbox.any_attack(target, self.attack, self.eps)
