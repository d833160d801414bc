"""The training loop, for any module that runs like a `Trainable`.

All randomness is keyed on the seed, the epoch and the sample, so a resumed run repeats exactly.
"""

from __future__ import annotations

import copy
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit import specs
from snnkit.errors import OptionError, TrainingError
from snnkit.training.checkpoints import Checkpoint
from snnkit.training.schedules import SCHEDULES, Constant
from snnkit.training.team import Team
from snnkit.training.trainable import Activity

_PASS_VALUES = 1 << 26
"""The neuron steps in one pass. A batch with more is taken in parts, and their gradients added."""
_MOST_RATE = 1_000_000
"""Far past any that learns, and far short of where a step leaves float32."""
_SILENT_SAMPLES = 16
"""A layer is taken for dead once it has been silent on this many. One may just be empty."""


@dataclass(frozen=True)
class Optimisation:
    """AdamW's settings. `batch_changes` lists `[first epoch, batch size]`, counting from 1."""

    epochs: int = 10
    batch_size: int = 32
    batch_changes: tuple[tuple[int, int], ...] = ()
    lr: float = 1e-3
    delay_lr: float = 0.1
    weight_decay: float = 0.0
    schedule: str = "constant"

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size"):
            if getattr(self, name) < 1:
                raise OptionError(f"{name} must be at least 1, got {getattr(self, name)}")
        previous = 0
        for epoch, size in self.batch_changes:
            if epoch <= previous or size < 1:
                raise OptionError(
                    "batch_changes takes rising epochs and batch sizes, all from 1; "
                    f"got [{epoch}, {size}]"
                )
            previous = epoch
        for name in ("lr", "delay_lr", "weight_decay"):
            if not 0 <= (value := getattr(self, name)) <= _MOST_RATE:
                raise OptionError(f"{name} must be from 0 to {_MOST_RATE:,}, got {value}")
        self.rates()

    def rates(self) -> Constant:
        return specs.parse(self.schedule, SCHEDULES, "schedule")

    def batch_size_in(self, epoch: int) -> int:
        begun = [size for first, size in self.batch_changes if first <= epoch]
        return begun[-1] if begun else self.batch_size


@dataclass(frozen=True)
class Epoch:
    """`lr` and `activity`, each population's spikes per neuron and step, are the last batch's."""

    number: int
    loss: float
    score: float | None
    lr: float
    batch_size: int
    seconds: float
    activity: dict[str, float] = field(default_factory=dict)


class Task(Protocol):
    """What is to be learned."""

    samples: int
    values: int
    """The neuron steps in one run of the network."""

    def batch(
        self, indices: Sequence[int], key: tuple[int, int]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Input spikes and targets for these samples. `key` is the seed and the epoch."""

    def loss(self, activity: Activity, targets: Tensor) -> Tensor: ...

    def validate(self, module: Any) -> float | None:
        """A score, higher for better, or None if there is no validation data."""


def fit(
    module: Any,
    task: Task,
    settings: Optimisation,
    *,
    team: Team | None = None,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    on_batch: Callable[[int, int], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> tuple[list[Epoch], Epoch]:
    """Train `module`, and leave it as it was after its best epoch. Give all epochs, and that one.

    `on_batch` is told how many samples are done, of how many in all the epochs.
    """
    team = team or Team(torch.device("cpu"))
    run = _Run(module, task, settings, team, seed)
    if checkpoint:
        checkpoint.restore(run.restore)
    with torch.random.fork_rng([team.device] if team.device.type == "cuda" else []):
        while len(run.history) < settings.epochs:
            epoch = run.epoch(on_batch)
            if checkpoint and team.leads:
                checkpoint.save(run.state())
            if on_epoch:
                on_epoch(epoch)
    module.load_state_dict(run.best)
    module.eval()
    return run.history, _best(run.history)


def _best(history: list[Epoch]) -> Epoch:
    """The latest with the highest score."""
    return max(history, key=lambda epoch: (epoch.score or 0, epoch.number))


class _Run:
    def __init__(
        self, module: Any, task: Task, settings: Optimisation, team: Team, seed: int
    ) -> None:
        self.module, self.task, self.settings = module.to(team.device), task, settings
        self.team, self.seed = team, seed
        self.optimiser = _optimiser(module, settings)
        self.parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}

    def state(self) -> dict[str, Any]:
        return {
            "module": self.module.state_dict(),
            "best": self.best,
            "moments": [self.optimiser.state[parameter] for parameter in self.parameters],
            "history": [asdict(epoch) for epoch in self.history],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.best, self.history = state["best"], [Epoch(**epoch) for epoch in state["history"]]
        self.module.load_state_dict(state["module"])
        moments = {"state": dict(enumerate(state["moments"]))}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | moments)

    def epoch(self, on_batch: Callable[[int, int], None] | None) -> Epoch:
        settings, samples, past = self.settings, self.task.samples, len(self.history)
        rng, rates = np.random.default_rng([self.seed, past]), settings.rates()
        order, size = rng.permutation(samples), settings.batch_size_in(past + 1)
        torch.manual_seed(int(rng.integers(2**62)) + self.team.rank)
        self.module.train()
        started, done, total, so_far = time.perf_counter(), 0, 0.0, Counter[str]()
        for indices in np.array_split(order, -(-samples // size)):
            factor = rates.factor(past + done / samples, settings.epochs)
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak"] * factor
            on_trial = not past and done < _SILENT_SAMPLES
            done += len(indices)
            loss, activity = self._step(indices, past, watch=on_trial or done == samples)
            total += loss * len(indices)
            if on_trial:
                so_far.update(activity)
                if done >= min(_SILENT_SAMPLES, samples):
                    _check_alive(so_far, done)
            if on_batch:
                on_batch(past * samples + done, settings.epochs * samples)
        self.module.eval()
        score, seconds = self.task.validate(self.module), time.perf_counter() - started
        lr = settings.lr * factor
        self.history.append(Epoch(past + 1, total / samples, score, lr, size, seconds, activity))
        if self.history[-1] is _best(self.history):
            self.best = copy.deepcopy(self.module.state_dict())
        return self.history[-1]

    def _step(
        self, indices: NDArray[Any], epoch: int, watch: bool
    ) -> tuple[float, dict[str, float]]:
        """Learn from one batch. Give its loss and, if asked to `watch`, how often layers fire."""
        self.optimiser.zero_grad()
        total, firing = torch.zeros((), device=self.team.device), dict[str, Any]()
        for spikes, targets, share in self._parts(indices, epoch):
            activity = self.module.run(spikes)
            loss = self.task.loss(activity, targets) * share
            loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
            for name, fired in activity.spikes.items() if watch else ():
                rate = fired.count_nonzero().double() / fired.numel()
                firing[name] = firing.get(name, 0) + share * rate
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in self.parameters]
        self.team.sum_([total, *firing.values(), *gradients])
        # Spikes are finite whatever the weights, so the loss alone would not tell.
        if not math.isfinite(sum((gradient.sum() for gradient in gradients), total)):
            raise TrainingError(
                f"the loss or its gradient is not finite in epoch {epoch + 1}; "
                "lower lr, or the rule's scale"
            )
        self.team.follow_(self.module.buffers())
        self.optimiser.step()
        self.module.clamp_()
        return float(total), {name: float(rate) for name, rate in firing.items()}

    def _parts(self, batch: NDArray[Any], epoch: int) -> Iterator[tuple[Tensor, Tensor, float]]:
        """This process's input and targets, as much as fits in one pass, and their share."""
        own = batch[self.team.rank :: self.team.size].tolist()
        # A process that is left with none keeps in step on a sample that counts for nothing.
        spikes, targets = self.task.batch(own or batch[:1].tolist(), (self.seed, epoch))
        most = max(1, _PASS_VALUES // self.task.values)
        for part in np.array_split(np.arange(len(spikes)), -(-len(spikes) // most)):
            rows = slice(part[0], part[-1] + 1)
            inputs, wanted = (np.require(a[rows], None, ["C", "W"]) for a in (spikes, targets))
            yield (
                torch.as_tensor(inputs, device=self.team.device),
                torch.as_tensor(wanted, device=self.team.device),
                len(part) / len(spikes) * len(own) / len(batch),
            )


def _optimiser(module: Any, settings: Optimisation) -> torch.optim.AdamW:
    """Only weights decay. `peak` is a group's learning rate before the schedule."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            lr = settings.delay_lr if name.endswith("delay") else settings.lr
            decay = settings.weight_decay if name.endswith("weight") else 0.0
            groups.setdefault((lr, decay), []).append(parameter)
    if not groups:
        raise OptionError("there is nothing to learn")
    return torch.optim.AdamW(
        [{"params": own, "peak": lr, "weight_decay": d} for (lr, d), own in groups.items()],
        foreach=True,
    )


def _check_alive(activity: Mapping[str, float], samples: int) -> None:
    for name, rate in activity.items():
        if not rate:
            raise TrainingError(
                f"layer {name!r} never fires on the first {samples} samples, so nothing behind it "
                "can learn; lower its threshold, or check that the encoder's window holds events"
            )
