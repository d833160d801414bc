"""A recipe whose layers are trained as the chip's own integers."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from snnkit import specs
from snnkit.encoding import SPIKE_CODES, Encoder, Framed, GradedImage, LaneFrames
from snnkit.errors import DataError, OptionError
from snnkit.model import Model, evaluate
from snnkit.model.readouts import PixelMask, Readout, Sum, Vote
from snnkit.network import LIF, Input, Population
from snnkit.recipes.building import Blueprint, build
from snnkit.recipes.lessons import Feed, Lesson
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import Samples
from snnkit.training import Slayer, Trainable
from snnkit.training.lava_dl import SlayerBlocks
from snnkit.training.losses import SpikeCount
from snnkit.training.trainable import GRADED_UNIT

_PROBE_SAMPLES = 16


class SpikingCourse:
    """The module to train, its lesson, and the model that the module stands for."""

    def __init__(self, recipe: Recipe, samples: Samples, seed: int, kernels: str) -> None:
        if kernels == "lava-dl" and not isinstance(recipe.training.learning_rule(), Slayer):
            recipe = replace(recipe, training=replace(recipe.training, rule="slayer"))
        self._samples = samples
        self._encoder, unit = _encoder(recipe, samples)
        loss, steps = recipe.training.objective(), self._encoder.steps
        if isinstance(loss, SpikeCount) and recipe.neuron.kind == "lif" and loss.true > steps:
            raise OptionError(f"training.loss wants {loss.true:g} spikes, in {steps} steps")
        feed = Feed(recipe, samples, self._encoder)
        spread = np.unique(np.linspace(0, feed.samples - 1, _PROBE_SAMPLES).astype(int))
        probe = feed.batch(spread.tolist(), (seed, 0))[0]
        if not probe.any():
            raise DataError(
                f"the recipe's encoder gives no spikes at all for {len(spread)} samples of "
                f"{samples.train.name}; check that its crop and its time window hold events"
            )
        probe = probe[:: max(1, len(probe) // _PROBE_SAMPLES)]
        source = Population("input", samples.shape, Input(self._encoder.sends_graded))
        plan = build(recipe, source, unit, samples.outputs, probe, seed)
        network = plan.network
        self.module: Any = _twin(kernels)(
            network,
            rule=plan.rules,
            learn=recipe.training.learn,
            frozen=plan.pools,
            normalise=plan.normalised,
            weight_scale=plan.weight_scales,
            units=plan.units,
            dropout=plan.dropout,
            noise=recipe.training.noise,
        )
        _scatter_shadows(self.module, plan, seed)
        output_unit = plan.spike_units[network.output]
        self._readout = _readout(recipe, samples, 1 / (output_unit * self._encoder.steps))
        values = self._encoder.steps * (network.neurons + math.prod(samples.shape))
        self.lesson = Lesson(
            recipe, feed, values, output_unit, _penalty_units(plan), self._validate
        )

    def model(self) -> Model:
        """The module as it is now, with a mask's threshold fitted to the validation data."""
        names = self._samples.train.class_names
        model = Model(self.module.to_network(), self._encoder, self._readout, names)
        if not isinstance(model.readout, PixelMask):
            return model
        data = self._samples.validation or self._samples.train
        fitted = model.readout.fitted(model.outputs(data), np.asarray(data.labels))
        return replace(model, readout=fitted)

    def _validate(self, _: Any) -> float | None:
        data = self._samples.validation
        return None if data is None else evaluate(self.model(), data).score


def _penalty_units(plan: Blueprint) -> dict[str, float]:
    """Units in which each hidden layer's activity weighs as the synapses that it drives."""
    network = plan.network
    learned = [c for c in plan.connections if c.target not in plan.pools]
    driven = {
        below.target: above.count_synapses(*network.shapes(above))
        for below, above in pairwise(learned)
    }
    mean = sum(driven.values()) / max(1, len(driven))
    return {name: plan.spike_units[name] * mean / count for name, count in driven.items()}


def _twin(kernels: str) -> Any:
    twins = {"snnkit": Trainable, "lava-dl": SlayerBlocks}
    if kernels not in twins:
        raise OptionError(f"kernels must be snnkit or lava-dl, got {kernels!r}")
    return twins[kernels]


@torch.no_grad()
def _scatter_shadows(module: Trainable | SlayerBlocks, plan: Blueprint, seed: int) -> None:
    """Start each shadow of a LIF's weights anywhere that rounds to the same even integer.

    Adam moves all weights at one pace. From the middle, none would change for many steps, and
    then all at once, which can saturate or silence a wide layer for good.
    """
    rng = np.random.default_rng([seed, 1])
    if isinstance(module, Trainable):
        shadows = [synapses.weight for synapses in module.synapses]
    else:
        shadows = [layer.block.synapse.weight for layer in module.layers]
    for target, weight in zip(plan.populations[1:], shadows, strict=True):
        plain = isinstance(target.neuron, LIF) and target.name not in plan.normalised
        if plain and weight.requires_grad:
            offsets = rng.uniform(-0.98, 0.98, weight.shape) / plan.weight_scales[target.name]
            weight += torch.from_numpy(offsets)


def _encoder(recipe: Recipe, samples: Samples) -> tuple[Encoder, float]:
    """The encoder, and its spike that means 1."""
    if isinstance(samples.stage, Encoder):
        return samples.stage, 1
    coder: Encoder
    if not recipe.codes_images:
        coder, unit = GradedImage(samples.shape, 1, GRADED_UNIT / samples.peak()), GRADED_UNIT
    else:
        low, high = samples.bounds()
        known = {"shape": samples.shape, "low": min(low, 0), "high": max(high, 1)}
        coder, unit = specs.parse(recipe.input, SPIKE_CODES, "input", **known), 1
    return (Framed.of(samples.stage, coder) if samples.stage else coder), unit


def _readout(recipe: Recipe, samples: Samples, scale: float) -> Readout:
    if isinstance(samples.stage, LaneFrames) and recipe.readout == "mask":
        return PixelMask(scale, labels=samples.stage)
    return Vote(scale) if recipe.readout == "vote" else Sum(scale)
