"""The training loop, for any module that runs like a `Trainable`.

All randomness is keyed on the seed, the epoch and the sample, so a resumed run repeats exactly.
"""

from __future__ import annotations

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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


@dataclass(frozen=True)
class Optimisation:
    """AdamW's settings. `batch_changes` lists `[epoch, batch size]` from which on a size holds."""

    epochs: int = 10
    batch_size: int = 32
    batch_changes: tuple[tuple[int, int], ...] = ()
    lr: float = 1e-3
    delay_lr: float = 0.1
    weight_decay: float = 0.0
    schedule: str = "constant"

    def __post_init__(self) -> None:
        sizes = [self.batch_size, *(size for _, size in self.batch_changes)]
        for name, value in (("epochs", self.epochs), ("batch_size", min(sizes))):
            if value < 1:
                raise OptionError(f"{name} must be at least 1, got {value}")
        for name in ("lr", "delay_lr", "weight_decay"):
            if not 0 <= getattr(self, name) < math.inf:
                raise OptionError(f"{name} must be 0 or more, got {getattr(self, name)}")
        self.rates()

    def rates(self) -> Constant:
        return specs.parse(self.schedule, SCHEDULES, "schedule")

    def batch_size_in(self, epoch: int) -> int:
        return max([(-1, self.batch_size), *(c for c in self.batch_changes if c[0] <= epoch)])[1]


@dataclass(frozen=True)
class Epoch:
    """`activity` is each population's spikes per neuron and step, in the epoch's last batch."""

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
    run = _Run(module, task, settings, team or Team(torch.device("cpu")), seed)
    history: list[Epoch] = []
    best_state = None
    if checkpoint and (saved := checkpoint.load()):
        module.load_state_dict(saved["module"])
        run.optimiser.load_state_dict(saved["optimiser"])
        history, best_state = [Epoch(**epoch) for epoch in saved["history"]], saved["best"]
    with torch.random.fork_rng([run.team.device] if run.team.device.type == "cuda" else []):
        for number in range(len(history), settings.epochs):
            history.append(epoch := run.epoch(number, on_batch))
            if epoch is _best(history):
                best_state = copy.deepcopy(module.state_dict())
            if checkpoint and run.team.leads:
                parts = {"module": module.state_dict(), "optimiser": run.optimiser.state_dict()}
                checkpoint.save(parts | {"history": list(map(asdict, history)), "best": best_state})
            if on_epoch:
                on_epoch(epoch)
    module.load_state_dict(best_state)
    module.eval()
    return history, _best(history)


def _best(history: list[Epoch]) -> Epoch:
    """The latest with the highest score."""
    return max(history, key=lambda epoch: (epoch.score or 0, epoch.number))


class _Run:
    def __init__(
        self, module: Any, task: Task, settings: Optimisation, team: Team, seed: int
    ) -> None:
        self.module, self.task, self.settings = module.to(team.device), task, settings
        self.team, self.seed = team, seed
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                lr = settings.delay_lr if name.endswith("delay") else settings.lr
                decay = settings.weight_decay if name.endswith("weight") else 0.0
                groups.setdefault((lr, decay), []).append(parameter)
        if not groups:
            raise OptionError("there is nothing to learn")
        self.optimiser = torch.optim.AdamW(
            [{"params": own, "peak": lr, "weight_decay": d} for (lr, d), own in groups.items()],
            foreach=True,
        )

    def epoch(self, number: int, on_batch: Callable[[int, int], None] | None) -> Epoch:
        settings, samples, started = self.settings, self.task.samples, time.perf_counter()
        rng, rates = np.random.default_rng([self.seed, number]), settings.rates()
        order, size = rng.permutation(samples), settings.batch_size_in(number)
        torch.manual_seed(int(rng.integers(2**62)) + self.team.rank)
        self.module.train()
        done, total, batches = 0, 0.0, np.array_split(order, -(-samples // size))
        for indices in batches:
            factor = rates.factor(number + done / samples, settings.epochs)
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak"] * factor
            loss, activity = self._step(indices, number, watch=done == 0 or indices is batches[-1])
            if not math.isfinite(loss):
                raise TrainingError(f"the loss is {loss} in epoch {number + 1}; lower lr")
            if not number and not done:
                _check_alive(activity)
            done, total = done + len(indices), total + loss * len(indices)
            if on_batch:
                on_batch(number * samples + done, settings.epochs * samples)
        self.module.eval()
        score, seconds = self.task.validate(self.module), time.perf_counter() - started
        return Epoch(
            number + 1, total / samples, score, settings.lr * factor, size, seconds, activity
        )

    def _step(
        self, indices: NDArray[Any], epoch: int, watch: bool
    ) -> tuple[float, dict[str, float]]:
        self.optimiser.zero_grad()
        own, firing = indices[self.team.rank :: self.team.size], defaultdict[str, float](float)
        total = torch.zeros((), device=self.team.device)
        for spikes, targets, share in self._parts(own.tolist(), epoch):
            activity = self.module.run(spikes)
            loss = self.task.loss(activity, targets) * (share * len(own) / len(indices))
            loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
            for name, fired in activity.spikes.items() if watch else ():
                firing[name] += share * int(fired.count_nonzero()) / fired.numel()
        parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        for parameter in parameters:
            parameter.grad = (
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            )
        self.team.sum_([total, *(parameter.grad for parameter in parameters)])
        self.team.follow_(self.module.buffers())
        self.optimiser.step()
        self.module.clamp_()
        return float(total), dict(firing)

    def _parts(self, indices: list[int], epoch: int) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Input and targets that fit in one pass, and their share of the batch."""
        if not indices:
            return
        spikes, targets = self.task.batch(indices, (self.seed, epoch))
        most = max(1, _PASS_VALUES // self.task.values)
        for part in np.array_split(np.arange(len(spikes)), -(-len(spikes) // most)):
            inputs, wanted = (torch.from_numpy(array[part]) for array in (spikes, targets))
            yield inputs.to(self.team.device), wanted.to(self.team.device), len(part) / len(spikes)


def _check_alive(activity: dict[str, float]) -> None:
    for name, rate in activity.items():
        if not rate:
            raise TrainingError(
                f"layer {name!r} never fires on the first batch, so nothing behind it can learn; "
                "lower its threshold, or check that the encoder's window holds events"
            )
