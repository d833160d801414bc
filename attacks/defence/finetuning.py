"""Fine-tuning behind a filter, on samples of which some are attacked. This module imports torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from snnkit.attacks.defence.search import Search, Trial
from snnkit.attacks.harness import Harness
from snnkit.attacks.twin import rules_for
from snnkit.attacks.victim import Victim
from snnkit.conversion.finetuning import student
from snnkit.datasets import Dataset
from snnkit.encoding import TimeBins
from snnkit.events import Recording, extent
from snnkit.filters import apply
from snnkit.model import Last, Model, Sum, Vote
from snnkit.training import Activity, Trainable
from snnkit.training.augmentation import Augmentation
from snnkit.training.loop import Optimisation, fit

_BATCH = 32
_LR = 0.02
"""The peak step, as a share of a layer's RMS weight."""
_ATTACKED = 0.1
"""The share of each batch that is attacked."""
_REFRESH_BATCHES = 4
"""How often the attacker is given the network as it now is."""
_WINDOWS = 4
"""The most windows of one recording in a batch."""


def finetuned(search: Search, start: Trial, train: Dataset, epochs: int) -> Model:
    """Train `search`'s model behind the filters of `start`, on `train`."""
    task = _Sparring(search, start, train)
    settings = Optimisation(epochs, _BATCH, lr=_LR, schedule="one-cycle:low=0.05,rise=0.1")
    tell = search.progress
    on_batch = (lambda done, total: tell(done, total, "Fine-tuning")) if tell else None
    fit(task.module, task, settings, seed=search.seed, on_batch=on_batch)
    return replace(search.model, network=task.module.to_network(), filters=start.filters)


class _Sparring:
    """The task of giving, for filtered and perhaps attacked input, the first model's clean outputs.

    That needs no loss of the model's own, so it suits any readout, however the model was made.
    """

    def __init__(self, search: Search, start: Trial, train: Dataset) -> None:
        self._search, self._filters, self._train = search, start.filters, train
        self._victim = Victim(replace(search.model, provenance={}))
        self._teacher = _summing(self._victim)
        model, self._batches = self._teacher.model, 0
        self.samples = len(train)
        self.values = model.steps * (model.network.neurons + math.prod(model.encoder.shape))
        # Time goes where the filter leaves most to mend.
        losses = np.array(
            [max(start.clean - score, 0) + 0.005 for score in start.attacked.values()]
        )
        self._chances = losses / losses.sum()

        probe = [self._teacher.subject(sample) for sample in train.limit(32).samples()]
        self._spread = float(self._teacher.values(probe).std()) or 1.0
        spikes = model.encoder([next(iter(model.encoder.windows(s))) for s in probe[:8]])
        self.module = student(model.network, spikes, rules_for(model.network), _pools(model))

    def batch(
        self, indices: Sequence[int], key: tuple[int, int]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        teacher, search = self._teacher, self._search
        if not self._batches % _REFRESH_BATCHES:
            now = replace(self._victim.model, network=self.module.to_network())
            self._victim = Victim(now).behind(self._filters)
        self._batches += 1
        harness = Harness(self._victim, search.threat_model, search.seed + key[1])
        rng, batch = np.random.default_rng([*key, *indices]), self._train.subset(indices)
        clean = [_varied(teacher.subject(s), search.model, rng) for s in batch.samples()]
        assert batch.labels is not None
        pieces, targets = [], []
        for sample, label, wanted in zip(
            clean, batch.labels[:], teacher.values(clean), strict=True
        ):
            if rng.random() < _ATTACKED:
                attack = search.attacks[rng.choice(len(self._chances), p=self._chances)]
                sample = harness.attempt(attack, sample, label).sample
            cut = list(teacher.model.encoder.windows(apply(self._filters, sample)))
            for chosen in rng.permutation(len(cut))[:_WINDOWS]:
                pieces.append(cut[chosen])
                targets.append(wanted)
        return teacher.model.encoder(pieces), np.array(targets, np.float32)

    def loss(self, activity: Activity, targets: Tensor) -> Tensor:
        readout = self._teacher.model.readout
        assert isinstance(readout, Sum)
        totals = activity.output[:, -1] if isinstance(readout, Last) else activity.output.sum(1)
        values = totals * torch.tensor(readout.scale) + torch.tensor(readout.offset)
        errors = (values.float() - targets).flatten(1) / self._spread
        if self._teacher.model.classes == errors.shape[1]:  # only the differences decide
            errors = errors - errors.mean(1, keepdim=True)
        return functional.smooth_l1_loss(errors, torch.zeros_like(errors))

    def validate(self, module: Trainable) -> None:
        """The search judges the result: it would take longer than an epoch to judge each."""


def _summing(victim: Victim) -> Victim:
    """The loss is on sums of spikes, so a model that votes must teach those, and not its votes."""
    readout = victim.model.readout
    if not isinstance(readout, Vote):
        return victim
    return Victim(replace(victim.model, readout=Sum(readout.scale, readout.offset)))


def _varied(sample: Recording, model: Model, rng: np.random.Generator) -> Recording:
    """The sample as the model's recipe augments it, if it has one, with all that leads up to its
    window, which a filter needs."""
    stage = model.encoder
    if not (isinstance(stage, TimeBins) and (recipe := model.provenance.get("settings"))):
        return sample
    augment = Augmentation(**recipe["augment"])
    span_us = stage.offset_us + (stage.held or stage.steps) * stage.bin_us
    whole = replace(stage, steps=1, held=0, offset_us=0, nearest=False, bin_us=span_us)
    filled = extent(sample.events) if augment.corner else sample.size
    return augment.recording(sample, filled, whole, rng)


def _pools(model: Model) -> set[str]:
    """Populations whose weights are all of one size: they pool or select, and are to stay so."""
    network = model.network
    return {
        p.name
        for p in network.populations
        if all(
            len(np.unique(np.abs(c.weights[c.weights != 0]))) < 2 for c in network.incoming(p.name)
        )
    } - {network.input}
