"""A model as Foolbox takes it, and Foolbox's attacks on targets. This module imports torch."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from eagerpy.astensor import astensor, astensor_
from foolbox.attacks.carlini_wagner import L2CarliniWagnerAttack
from foolbox.attacks.fast_gradient_method import LinfFastGradientAttack
from foolbox.attacks.projected_gradient_descent import LinfProjectedGradientDescentAttack
from foolbox.models.base import Model as AnyFoolboxModel
from foolbox.types import Bounds
from torch import Tensor

from snnkit.attacks import twin
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.images.pixels import Image
from snnkit.attacks.target import Target
from snnkit.attacks.victim import Victim, pixels_of
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model.model import Model, as_model

_ROUNDING = 1e-6
"""Kept back from a budget, so that the harness takes the very image that the attack saw."""
_BEYOND = 0.25
"""Carlini-Wagner's tanh is flat at its bounds, where black pixels would never move. So its bounds
lie this far outside the range, and the model clips."""
_USUAL_CHANGE = 0.03
"""The RMS change of a value that Carlini-Wagner's usual rate suits."""
_HALVINGS = 8
_MOMENTUM = 0.6
"""The gradient of a network that counts few spikes is noisy, so PGD follows a running mean."""


class FoolboxModel(AnyFoolboxModel):
    """Takes tensors `[batch, channels, height, width]` from 0 to 1, as `pixels.unit` gives them.

    Values are the engine's, and gradients the twin's. A lone logit gets a zero in front of it.
    """

    data_format = "channels_first"

    def __init__(self, victim: Victim) -> None:
        self.victim, self.pixels = victim, victim.pixels

    @property
    def bounds(self) -> Bounds:
        return Bounds(0, 1)

    def __call__(self, inputs: Any) -> Any:
        images, restore = astensor_(inputs)
        if not isinstance(images.raw, Tensor):
            raise OptionError("a Foolbox model of a spiking network takes torch tensors")
        return restore(astensor(self.logits(images.raw)))

    def logits(self, images: Tensor) -> Tensor:
        unit = images.reshape(len(images), *self.pixels.planes)
        return twin.as_logits(_Values.apply(unit, self.victim))  # type: ignore[no-untyped-call]


def foolbox_model(model: Model | PathLike, data: Any = None) -> FoolboxModel:
    """A classifier of images for any Foolbox attack. `data` helps to tell the pixel range."""
    model = as_model(model)
    if not takes_images(model):
        raise OptionError("Foolbox acts on a classifier of images, which this model is not")
    return FoolboxModel(Victim(model, pixels_of(model, None if data is None else model.open(data))))


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unit: Tensor, victim: Victim) -> Tensor:
        shares = unit.detach().numpy()
        ctx.victim, ctx.images = victim, victim.pixels.raw(shares.clip(0, 1))
        ctx.inside = abs(shares - 0.5) <= 0.5 + _ROUNDING
        return torch.from_numpy(victim.values(ctx.images)).to(unit.dtype)

    @staticmethod
    def backward(ctx: Any, by_value: Tensor) -> tuple[Tensor, None]:
        pixels = ctx.victim.pixels
        low, high = pixels.bounds
        by_share = ctx.victim.slopes(ctx.images, by_value.numpy()) * (high - low)
        return torch.from_numpy(pixels.as_planes(by_share) * ctx.inside).to(by_value.dtype), None


class _Batch(FoolboxModel):
    """Targets of one victim. It counts their queries, and keeps the most harmful of each."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__(targets[0].victim)
        self.targets = targets
        self.clean = torch.from_numpy(self.pixels.unit([t.sample for t in targets]).clip(0, 1))
        self.labels = torch.tensor([int(target.truth) for target in targets])
        self.worst, self._lead = self.clean.clone(), torch.full([len(targets)], torch.inf)

    def logits(self, images: Tensor) -> Tensor:
        for target in self.targets:
            target.queries += len(images) // len(self.targets)
        return super().logits(images)

    def loss(self, images: Any) -> Any:
        """For a descent, in place of cross-entropy, whose gradient underflows on sure answers."""
        logits = self.logits(images.raw)
        with torch.no_grad():
            own = logits.gather(1, self.labels[:, None])[:, 0]
            lead = own - logits.scatter(1, self.labels[:, None], -torch.inf).amax(1)
            lead[(lead == 0) & (logits.argmax(1) != self.labels)] = -1e-30  # a tie that is lost
            better = lead < self._lead
            self.worst[better], self._lead[better] = images.raw[better], lead[better]
        return astensor(-twin.log_odds_each(logits, self.labels).sum())

    def fooled(self, images: Tensor) -> Tensor:
        return self.logits(images).argmax(1) != self.labels

    def proposals(self, images: Tensor) -> list[Image]:
        """In raw units. What did not move stays as it was, to the last bit."""
        samples = np.array([target.sample for target in self.targets])
        raw = self.pixels.raw(images.detach().numpy().clip(0, 1))
        return list(np.where(raw == self.pixels.raw(self.clean.numpy()), samples, raw))

    def budget(self, eps: float) -> float:
        if levels := self.pixels.levels:
            return int(eps * levels + _ROUNDING) / levels
        return max(eps - _ROUNDING, 0)


class _Rescaled(FoolboxModel):
    """A batch in units of each sample's distance to the boundary, as one gradient foretells it.

    So one rate and one first constant suit digits and photographs, logits and spike counts. A
    surrogate gradient may foretell far too little, which `wide` rules out.
    """

    def __init__(self, batch: _Batch, wide: bool) -> None:
        super().__init__(batch.victim)
        self._batch, images = batch, batch.clean.clone().requires_grad_()
        leads = twin.log_odds_each(batch.logits(images), batch.labels)
        steepness = torch.autograd.grad(leads.sum(), images)[0].flatten(1).norm(dim=1) + 1e-20
        root = images[0].numel() ** 0.5
        distance = (leads.detach() / steepness).clamp(
            root * _USUAL_CHANGE if wide else 1e-3, root / 4
        )
        zoom = (distance / root / _USUAL_CHANGE).clamp(0.05, 1)
        # On a flat boundary, half this weight just outweighs the squared distance.
        self._weight: Tensor = (4 * distance / zoom**2 / steepness).clamp(max=1e6)[:, None]
        self._zoom: Tensor = zoom[:, None, None, None]

    @property
    def bounds(self) -> Bounds:
        return Bounds(-_BEYOND, 1 + _BEYOND)

    def real(self, images: Tensor) -> Tensor:
        return self._batch.clean + self._zoom * (images - self._batch.clean)

    def logits(self, images: Tensor) -> Tensor:
        return self._batch.logits(self.real(images)) * self._weight


class _Descent(LinfProjectedGradientDescentAttack):
    """Foolbox's PGD on `_Batch.loss`, with each sample's start drawn from its own seed."""

    batch: _Batch
    heading: Any

    def get_loss_fn(self, model: Any, labels: Any) -> Callable[[Any], Any]:
        return self.batch.loss

    def get_optimizer(self, x: Any, stepsize: float) -> Any:
        """Steps that start at the whole budget and shrink, since fixed ones circle the optimum."""
        shares = iter(np.linspace(1, 0, self.steps, endpoint=False) ** 2)
        return lambda direction: stepsize * float(next(shares)) * direction

    def normalize(self, gradients: Any, *, x: Any, bounds: Bounds) -> Any:
        size = gradients.abs().mean((1, 2, 3), keepdims=True) + 1e-30
        self.heading = _MOMENTUM * self.heading + gradients / size
        return self.heading.sign()

    def get_random_start(self, x0: Any, epsilon: float) -> Any:
        self.heading = 0
        draws = [t.rng.uniform(-epsilon, epsilon, x0.shape[1:]) for t in self.batch.targets]
        return x0 + x0.from_numpy(np.array(draws, np.float32))


class _Step(LinfFastGradientAttack):
    def get_loss_fn(self, model: Any, labels: Any) -> Callable[[Any], Any]:
        return model.loss  # type: ignore[no-any-return]


def fgsm(targets: Sequence[Target], eps: float) -> list[Image]:
    batch = _Batch(targets)
    with torch.enable_grad():
        found = _Step().run(batch, batch.clean, batch.labels, epsilon=batch.budget(eps))
    return batch.proposals(found)


def pgd(targets: Sequence[Target], eps: float, steps: int, starts: int) -> list[Image]:
    batch = _Batch(targets)
    descent = _Descent(rel_stepsize=1, steps=steps)
    descent.batch = batch
    batch.loss(astensor(batch.clean))
    for _ in range(starts):
        with torch.enable_grad():
            last = descent.run(batch, batch.clean, batch.labels, epsilon=batch.budget(eps))
        batch.loss(astensor(last))
    return batch.proposals(batch.worst)


def carlini_wagner(
    targets: Sequence[Target], steps: int, searches: int, rate: float, wide: bool = False
) -> list[Image]:
    batch = _Batch(targets)
    # Ending early goes by the loss of the whole batch.
    attack = L2CarliniWagnerAttack(searches, steps, rate, initial_const=1.0, abort_early=False)
    with torch.enable_grad():
        rescaled = _Rescaled(batch, wide)
        found = attack.run(rescaled, batch.clean, batch.labels)
    # Foolbox gives a black image where it found nothing.
    won = found.flatten(1).any(1) & ~batch.fooled(batch.clean)
    near = batch.clean
    far = torch.where(won[:, None, None, None], rescaled.real(found).clamp(0, 1), near)
    for _ in range(_HALVINGS):  # Adam's steps overshoot the boundary
        middle = (near + far) / 2
        fooled = batch.fooled(middle)[:, None, None, None]
        near, far = torch.where(fooled, near, middle), torch.where(fooled, middle, far)
    proposals = batch.proposals(far)
    if not wide and (left := (~batch.fooled(far)).nonzero()[:, 0].tolist()):
        again = carlini_wagner([targets[i] for i in left], steps, searches, rate, wide=True)
        for index, proposal in zip(left, again, strict=True):
            proposals[index] = proposal
    return proposals


def any_attack(target: Target, attack: Any, eps: float | None) -> Image:
    batch = _Batch([target])
    if batch.fooled(batch.clean):
        return batch.proposals(batch.clean)[0]
    with _seeded(int(target.rng.integers(1 << 32))), torch.enable_grad():
        _, found, success = attack(batch, batch.clean.clone(), batch.labels, epsilons=eps)
    # With no budget, a failure may be any image at all. A flat gradient makes NaN in some attacks.
    usable = (eps is not None or success) and found.isfinite().all()
    return batch.proposals(found if usable else batch.clean)[0]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Foolbox draws from the global generators, which are put back afterwards."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
