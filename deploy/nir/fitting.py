"""Putting a node's real-valued neurons, and the weights into them, onto the chip's integers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from snnkit.deploy.nir import maps
from snnkit.deploy.nir.nodes import Dynamics
from snnkit.network import LIF, Connection, Graded, Neuron, Population, Sigma, limits
from snnkit.network.connections import Shape
from snnkit.network.quantise import Floats, best_step

_UNITY = limits.DECAY.high + 1
_FINE = 1 << limits.VOLTAGE_SHIFT
_LEVEL_BITS = 6
"""Bits that an output without spikes keeps below one unit of weight, against rounding."""
_LONGEST_SUM = 256
"""Steps of the largest possible input that an output without leak has room for."""


class Feed(NamedTuple):
    """One path into a node, from a population whose spikes reach `peak`."""

    source: str
    map: maps.Map
    delay: int = 0
    peak: int = 1


class Fitted(NamedTuple):
    populations: list[Population]
    connections: list[Connection]
    scale: float
    """The chip's units in one of the file's; for spiking neurons, their mean."""
    weight_error: float
    decay_error: float = 0


def fit_spiking(name: str, shape: Shape, real: Dynamics, feeds: list[Feed]) -> Fitted:
    """Give all neurons one threshold, and fold their own into their weights."""
    assert real.threshold is not None
    du, dv = _decay(real.du, 1, _UNITY), _decay(real.dv, 0, _UNITY - 1)
    first = real.threshold[0]
    if (real.threshold == first).all() and first == round(first) >= 0 and _is_whole(real, feeds):
        threshold, units = int(first), np.ones_like(real.gain)
    elif real.threshold.min() <= 0:
        raise ValueError("v_threshold must be above v_reset")
    else:
        relative = _scaled(feeds, real.gain / real.threshold)
        room = min(limits.LIF_INPUT.high, limits.STATE.high / _FINE * du / _UNITY)
        bias_room = (limits.BIAS_MANT.high << limits.BIAS_EXP.high) / _FINE
        most = min(
            limits.THRESHOLD.high / 2,
            _ratio(room, _largest_input(relative)),
            _ratio(bias_room, np.abs(real.drift / real.threshold).max()),
        )
        threshold = max(1, round(_best_scale(relative, most)))
        units = threshold / real.threshold
    bias = np.rint(real.drift * units * _FINE).reshape(shape)
    exp = np.ceil(np.log2(np.maximum(np.abs(bias) / limits.BIAS_MANT.high, 1)))
    neuron = LIF(threshold, du - 1, dv, _compact(np.rint(bias / 2**exp)), _compact(exp))
    connections, error = _connect(name, _scaled(feeds, real.gain * units))
    slip = max(np.abs(real.du - du / _UNITY).max(), np.abs(real.dv - dv / _UNITY).max())
    return Fitted([Population(name, shape, neuron)], connections, units.mean(), error, slip)


def fit_output(name: str, shape: Shape, real: Dynamics, feeds: list[Feed]) -> Fitted:
    """Send the voltage as graded spikes. A leak is a synapse from each neuron to itself."""
    feeds = _scaled(feeds, real.gain)
    sums = not real.dv.any()
    memory = (_LONGEST_SUM if sums else 1 / real.dv) / real.du
    highest = _largest_input(_scaled(feeds, memory)) + np.abs(real.drift * memory).max()
    most = _ratio(limits.STATE.high, highest)
    scale = 1.0
    if not (np.isin([real.du, real.dv], (0, 1)).all() and _is_whole(real, feeds, fine=1)):
        scale = _best_scale(feeds, most, _LEVEL_BITS)
    bias = _compact(np.rint(real.drift * scale).reshape(shape))
    stages: list[tuple[str, Neuron, Floats]] = [
        (name, Sigma(), 0 * real.dv) if sums else (name, Graded(False, 0, bias), 1 - real.dv)
    ]
    if (real.du < 1).any():
        stages.insert(0, (f"{name}.current", Graded(relu=False), 1 - real.du))
    ones = np.ones_like(real.gain)
    connections, error = _connect(stages[0][0], _scaled(feeds, scale * ones))
    if len(stages) > 1:
        connections.append(maps.connect(stages[0][0], name, maps.scale_rows(None, ones), 0))
    slip = 0.0
    for stage, _, kept in stages:
        for _part in range(2):  # two synapses, because eight bits are too few for a slow leak
            if kept.any():
                connections.append(maps.connect(stage, stage, maps.scale_rows(None, kept), 1))
                kept = np.where(kept, kept - _spread(connections[-1], kept), 0)
        slip = max(slip, np.abs(kept).max())
    populations = [Population(stage, shape, neuron) for stage, neuron, _ in stages]
    return Fitted(populations, connections, scale, error, slip)


def _spread(diagonal: Connection, values: Floats) -> Floats:
    """The real weights of a connection made from `values`, each at its neuron."""
    wires = diagonal.synapses(values.shape, values.shape)
    return np.bincount(wires.targets, wires.weights, len(values)) * 2.0**diagonal.weight_exp


def _decay(rates: Floats, low: int, high: int) -> int:
    steps = np.unique(np.rint(rates * _UNITY).clip(low, high))
    if len(steps) > 1:
        raise ValueError("its neurons differ in time constant, and a population has only one")
    return int(steps[0])


def _is_whole(real: Dynamics, feeds: list[Feed], fine: int = _FINE) -> bool:
    """Whether the file's numbers are the chip's already."""
    factors = real.gain if real.threshold is not None else np.ones_like(real.gain)
    weights = [maps.weights_of(feed.map) for feed in _scaled(feeds, factors)]
    # A threshold of 1 is the mark of a float network, whose fractions must not be rounded down.
    floats = real.threshold is None or real.threshold[0] == 1
    return np.allclose(real.drift * fine, np.rint(real.drift * fine), rtol=0, atol=1e-6) and all(
        np.allclose(chip.values, w, rtol=1e-6, atol=0) and not (floats and chip.weight_exp < 0)
        for w in weights
        for chip in [maps.to_chip(w)]
    )


def _scaled(feeds: list[Feed], factors: Floats) -> list[Feed]:
    # Gains that are equal but for the last bits of a float32 must leave a conv a conv.
    if np.allclose(factors, factors[0], rtol=1e-6, atol=0):
        factors = np.full_like(factors, factors[0])
    return [feed._replace(map=maps.scale_rows(feed.map, factors)) for feed in feeds]


def _largest_input(feeds: list[Feed]) -> float:
    # The margin is for weights that round up.
    return 1.05 * float(np.max(sum(maps.extremes(feed.map) * feed.peak for feed in feeds)))


def _ratio(room: float, need: float) -> float:
    return room / need if need else math.inf


def _best_scale(feeds: list[Feed], most: float, spare_bits: int = 0) -> float:
    """The scale, up to `most`, at which the largest connection loses least to eight bits."""
    weights = [maps.weights_of(feed.map) for feed in feeds]
    largest = max(weights, key=lambda w: float(np.square(w).sum()), default=np.zeros(1))
    if not largest.any():
        return min(most, float(_UNITY))
    scale = 1 / float(best_step(largest.ravel()))
    # A power of two moves only the exponents. Enough of it keeps all sums whole.
    finest = min(float(best_step(w.ravel())) for w in weights if w.any())
    wanted = max(0, math.ceil(math.log2(1 / finest / scale) - 1e-6)) + spare_bits
    # A threshold is a whole number, and a small one would round far from the best scale.
    wanted = min(max(wanted, math.ceil(math.log2(32 / scale))), limits.WEIGHT_EXP.high - 1)
    return float(scale * 2.0 ** math.floor(min(wanted, math.log2(most / scale))))


def _connect(target: str, feeds: list[Feed]) -> tuple[list[Connection], float]:
    """The connections, and their error as a share of the weights, in root mean squares."""
    connections = [maps.connect(feed.source, target, feed.map, feed.delay) for feed in feeds]
    lost = total = 0.0
    for feed, chip in zip(feeds, connections, strict=True):
        real = maps.weights_of(feed.map)
        lost += np.square(chip.weights * 2.0**chip.weight_exp - real).sum()
        total += np.square(real).sum()
    return connections, math.sqrt(lost / total) if total else 0.0


def _compact(values: Floats) -> Floats:
    """Drop the repeats along each axis, as far as broadcasting brings them back."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values.reshape(()) if values.size == 1 else values
