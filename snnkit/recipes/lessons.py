"""`Lesson`: a recipe's samples and loss, as the task that the training loop works on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.encoding import Encoder, Framed, PoissonImage
from snnkit.encoding.pieces import on_sensor
from snnkit.events import Recording, extent
from snnkit.model import intake
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import Samples
from snnkit.training import Activity
from snnkit.training.augmentation import Augmentation


class Feed:
    """Gives augmented samples, cut into windows and encoded."""

    def __init__(self, recipe: Recipe, samples: Samples, encode: Callable[[Any], Any]) -> None:
        self.samples = len(samples.train)
        self._data, self._stage, self._encode = samples.train, samples.stage, encode
        self._windows = recipe.training.windows
        self._augment = Augmentation() if recipe.readout == "mask" else recipe.augment
        self._extents: dict[int, tuple[int, int]] = {}

    def batch(
        self, indices: Sequence[int], key: tuple[int, int]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        pieces, owners = [], []
        for index, sample in zip(indices, self._data.read(np.array(indices)), strict=True):
            cut = self._pieces(index, sample, np.random.default_rng([*key, index]))
            pieces += cut
            owners += [index] * len(cut)
        assert self._data.labels is not None
        return _reseeded(self._encode, key)(pieces), self._data.labels[np.array(owners)]

    def _pieces(self, index: int, sample: Any, rng: np.random.Generator) -> list[Any]:
        if not isinstance(sample, Recording):
            return [self._augment.image(sample, rng) if self._augment.moves else sample]
        assert self._stage
        assert self._stage.sensor
        if self._augment != Augmentation():
            on_sensor(sample, self._stage.sensor)  # or a larger one would lose events unseen
            if index not in self._extents:
                self._extents[index] = (
                    extent(sample.events) if self._augment.corner else sample.size
                )
            sample = self._augment.recording(sample, self._extents[index], self._stage, rng)
        cut = list(intake.cut(self._data, index, sample, self._stage))
        if 0 < self._windows < len(cut):
            return [cut[chosen] for chosen in rng.choice(len(cut), self._windows, replace=False)]
        return cut


class Lesson:
    """`output_unit` is the spike that means 1, and `units` that of each penalised population."""

    def __init__(
        self,
        recipe: Recipe,
        feed: Feed,
        values: int,
        output_unit: float,
        units: Mapping[str, float],
        validate: Callable[[Any], float | None],
    ) -> None:
        self.samples, self.batch = feed.samples, feed.batch
        self.values, self.validate = values, validate
        self._objective = recipe.training.objective()
        self._penalty = recipe.training.activity_penalty
        self._output_unit, self._units = output_unit, units

    def loss(self, activity: Activity, targets: Tensor) -> Tensor:
        targets = targets if self._objective.takes_masks else targets.long()
        loss = self._objective(activity.output / self._output_unit, targets)
        if self._penalty and self._units:
            sent = [activity.spikes[name].abs().mean() / unit for name, unit in self._units.items()]
            loss = loss + self._penalty * torch.stack(sent).mean()
        return loss


def _reseeded(encode: Callable[[Any], Any], key: tuple[int, int]) -> Callable[[Any], Any]:
    """Poisson spikes are drawn afresh in each epoch."""
    if isinstance(encode, Framed):
        coder = _reseeded(encode.coder, key)
        assert isinstance(coder, Encoder)
        return encode if coder is encode.coder else replace(encode, coder=coder)
    if isinstance(encode, PoissonImage):
        return replace(encode, seed=int(np.random.default_rng(key).integers(2**62)))
    return encode
