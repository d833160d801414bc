"""From a recipe's layers to a `Network` with random weights, ready to be trained."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit import network as net
from snnkit.engine import Engine
from snnkit.network import Connection, Network, Population, limits
from snnkit.recipes.layers import Conv, Dense, Dropout, Pool, Shape, blamed_on
from snnkit.recipes.recipe import Neurons, Recipe
from snnkit.training import Rule, Slayer
from snnkit.training.rules import Averaging
from snnkit.training.trainable import GRADED_UNIT

_POOL_BITS = 15
_LEVELS = limits.DECAY.high + 1


@dataclass
class Blueprint:
    """A network, and what a `Trainable` must know of it. `units` are the integers that mean 1."""

    populations: list[Population]
    connections: list[Connection] = field(default_factory=list)
    units: dict[str, float] = field(default_factory=dict)
    spike_units: dict[str, float] = field(default_factory=dict)
    weight_scales: dict[str, float] = field(default_factory=dict)
    rules: dict[str, Rule] = field(default_factory=dict)
    dropout: dict[str, float] = field(default_factory=dict)
    pools: list[str] = field(default_factory=list)
    normalised: list[str] = field(default_factory=list)

    @property
    def network(self) -> Network:
        return Network(self.populations, self.connections)


def build(
    recipe: Recipe, source: Population, unit: float, outputs: Shape, probe: NDArray[Any], seed: int
) -> Blueprint:
    """`source` is the input, whose spike of `unit` means 1. `probe` is a batch of its spikes."""
    if (settings := recipe.neuron).tuned_for is not None:
        tuned = replace(settings, threshold=settings.tuned_for, tuned_for=None)
        plan = build(replace(recipe, neuron=tuned), source, unit, outputs, probe, seed)
        # A pool's weights are a multiple of its threshold, so it acts alike with any.
        plan.populations = [
            replace(p, neuron=_lif(settings))
            if isinstance(p.neuron, net.LIF) and p.name not in plan.pools
            else p
            for p in plan.populations
        ]
        return plan
    plan, rng = Blueprint([source], spike_units={source.name: unit}), np.random.default_rng(seed)
    layers, shapes = recipe.architecture(), recipe.shapes(source.shape, outputs)
    for index, (layer, shape) in enumerate(zip(layers, shapes, strict=True)):
        if isinstance(layer, Dropout):
            plan.dropout[plan.populations[-1].name] = layer.p
            continue
        assert isinstance(layer, Conv | Dense | Pool)
        with blamed_on(index, recipe.layers[index]):
            _add(plan, recipe, layer, shape, index == len(layers) - 1, probe, rng)
    return plan


def _add(
    plan: Blueprint,
    recipe: Recipe,
    layer: Conv | Dense | Pool,
    shape: Shape,
    last: bool,
    probe: NDArray[Any],
    rng: np.random.Generator,
) -> None:
    source, settings, rule = plan.populations[-1], recipe.neuron, recipe.training.learning_rule()
    name = f"{type(layer).__name__.lower()}{len(plan.populations)}"
    # A ReLU on the outputs would let a class die for good.
    kind = layer.neuron or ("linear" if last and settings.kind == "graded" else settings.kind)
    spiking, below = kind == "lif", plan.spike_units[source.name]
    neuron = _lif(settings) if spiking else net.Graded(relu=kind == "graded")
    unit = settings.scale if spiking else GRADED_UNIT
    exp = round(math.log2(unit / below / settings.scale))
    scale = unit / below / 2.0**exp

    if isinstance(layer, Pool):
        weight = layer.weight * settings.threshold * scale if spiking else 1
        spare = max(0, math.ceil(math.log2(max(weight, 1) / limits.ONE_SIGNED_WEIGHT.high)))
        exp = exp + spare if spiking else 0
        connection, area = _pool(layer, source, name, shape, round(weight / 2**spare), exp)
        plan.pools.append(name)
        if not spiking:
            # A large pool scales its sum down, or the next layer's exponent could not.
            exp = min(0, _POOL_BITS - int(below * area).bit_length())
            connection = replace(connection, weight_exp=exp)
            neuron, unit = net.Graded(relu=False), below * area * 2.0**exp
        elif not isinstance(rule, Slayer):  # whose tails reach a silent pool by themselves
            rule = Averaging(scale=1 / (layer.weight * area))
    else:
        connection = _weighted(layer, source, name, shape, exp)
        if isinstance(layer, Dense) and layer.width is not None:
            rule = replace(rule, width=layer.width)
        elif last:  # a wide surrogate lets an output that has fallen silent wake again
            rule = replace(rule, width=max(rule.width, 200 if isinstance(rule, Slayer) else 20))
    plan.populations.append(Population(name, shape, neuron))
    plan.connections.append(connection)
    plan.units[name], plan.spike_units[name] = unit, 1 if spiking else unit
    plan.weight_scales[name], plan.rules[name] = scale, rule
    if isinstance(layer, Pool):
        return

    fan_in = connection.weights[0].size
    normalised = settings.normalise and not last
    # He's spread keeps the size of activity through a ReLU. Elsewhere smaller weights learn faster.
    spread = math.sqrt((1 if normalised or kind == "linear" else 6) / fan_in)
    real = rng.uniform(-spread, spread, connection.weights.shape) * scale
    plan.connections[-1] = _with_weights(connection, real)
    if normalised:
        plan.normalised.append(name)
        if not spiking:  # its input will be about normal, so this bias gives that rate
            bias = round(unit * NormalDist().inv_cdf(settings.rate))
            plan.populations[-1] = Population(name, shape, net.Graded(kind == "graded", bias=bias))
    elif spiking:
        _tune(plan, real, probe, settings.rate)


def _lif(settings: Neurons) -> net.LIF:
    du = max(round(settings.current_decay * _LEVELS) - 1, 0)
    dv = min(round(settings.voltage_decay * _LEVELS), limits.DECAY.high)
    return net.LIF(round(settings.threshold * settings.scale), du, dv)


def _weighted(
    layer: Conv | Dense, source: Population, name: str, shape: Shape, exp: int
) -> Connection:
    """The layer's connection, with weights of 0."""
    if isinstance(layer, Dense):
        matrix = np.zeros((math.prod(shape), source.size), np.int32)
        return net.Dense(source.name, name, matrix, weight_exp=exp)
    size = layer.channels, source.shape[0] // layer.groups, layer.kernel, layer.kernel
    geometry = {"stride": layer.stride, "padding": layer.margin, "groups": layer.groups}
    return net.Conv(source.name, name, np.zeros(size, np.int32), weight_exp=exp, **geometry)


def _pool(
    layer: Pool, source: Population, name: str, shape: Shape, weight: int, exp: int
) -> tuple[Connection, int]:
    """The connection, and the pixels in one pool."""
    channels, height, width = source.shape
    tall, wide = (layer.size, layer.size) if layer.size else (height, width)
    if not height % tall and not width % wide:
        weights, stride = np.full((channels, 1, tall, wide), weight), (tall, wide)
        conv = net.Conv(source.name, name, weights, weight_exp=exp, stride=stride, groups=channels)
        return conv, tall * wide
    c, y, x = np.indices(source.shape).reshape(3, -1)
    targets = np.ravel_multi_index((c, y // tall, x // wide), shape)
    ends: dict[str, Any] = {"sources": np.arange(source.size), "targets": targets}
    sparse = net.Sparse(source.name, name, np.full(source.size, weight), weight_exp=exp, **ends)
    return sparse, tall * wide


def _with_weights(connection: Connection, real: NDArray[Any]) -> Connection:
    high = limits.MIXED_WEIGHT.high
    return replace(connection, weights=np.clip(2 * np.rint(real / 2), -high, high))


def _tune(plan: Blueprint, real: NDArray[Any], probe: NDArray[Any], rate: float) -> None:
    """Scale the last layer's weights until it fires on about `rate` of its steps."""
    if plan.normalised:  # the layers below are not yet as they will be
        return
    *below, source, target = plan.populations
    if below:
        probe = Engine(Network([*below, source], plan.connections[:-1])).run(probe).output
    ends = [replace(source, neuron=net.Input(source.neuron.sends_graded)), target]
    # Sparse input may never give that rate, and weights must keep room to grow.
    low, high = math.log(1 / 64), math.log(limits.MIXED_WEIGHT.high / 2 / np.abs(real).max())
    for _ in range(7):
        middle = (low + high) / 2
        plan.connections[-1] = _with_weights(plan.connections[-1], real * math.exp(middle))
        fired = Engine(Network(ends, plan.connections[-1:])).run(probe).output.mean()
        low, high = (middle, high) if fired < rate else (low, middle)
    # The shadows keep their usual size, so that a learning rate means the same in every layer.
    plan.weight_scales[target.name] *= math.exp(middle)
