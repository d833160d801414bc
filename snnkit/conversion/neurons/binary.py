"""Builds a layer of neurons that send an activation as a count of binary spikes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snnkit.conversion.coding import Coding
from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import Map
from snnkit.conversion.neurons.wiring import (
    Built,
    Evidence,
    as_field,
    connect,
    from_spikes,
    inherited_unit,
    peaks,
    positive,
    width,
)
from snnkit.network import LIF, Neuron, Population, SoftResetIF, limits
from snnkit.network.quantise import best_step

_MAX_DRIVE = 16
"""The most thresholds that a spiking neuron is driven by in a step, on average, up or down."""
_MAX_SPREAD = 3
"""The most that a channel's largest weight may be, as a multiple of the median channel's."""
_CLIPPING = 0.5
"""The extra weight of clipping, against rounding, when a channel's range is chosen."""
_MAX_THRESHOLD = 4096
_DITHER = 0.75
"""The span of neighbouring pixels' starting membranes, in thresholds."""
_DITHERED_SIDE = 8
"""In an image smaller than this, neighbours are too unlike for their errors to cancel."""
_MEMBRANE = limits.STATE.high >> limits.VOLTAGE_SHIFT
_EXACT_STEP = 1 / 128
"""A step at which weights of 1 and -1 are exact."""


def spiking(layer: Layer, evidence: Evidence, coding: Coding, headroom: float) -> Built:
    """Build binary neurons that can take `headroom` times the strongest drive in the evidence."""
    drive, peak = layer.by_channel(evidence.drive), peaks(layer, evidence.drive)
    exact = layer.selects and not any(_is_graded(evidence, name) for name in layer.sources)
    if exact:
        unit = inherited_unit(layer, evidence)
    else:
        # A long run's inhibition fits the membrane only with a low threshold, which makes the drive
        # coarse. Firing less often raises it again, until drive and count are equally fine.
        most = min(max(_MEMBRANE / (headroom * coding.steps**2), 1), _MAX_DRIVE)
        unit = positive(torch.maximum(_full_rate(drive, coding), peak / most))
        # All channels share a threshold, so one with huge weights would coarsen the others'.
        heaviest = _widest(from_spikes(layer, evidence)).rows(layer.shape[0]).abs().amax(1)
        usual = float((heaviest / unit).median()) or math.inf
        unit = layer.spread(torch.maximum(unit, heaviest / (_MAX_SPREAD * usual)))

    maps = [m.scaled(after=1 / unit) for m in from_spikes(layer, evidence)]
    strongest = headroom * float((layer.spread(peak) / unit).max())
    # Binary sources may all fire in one step, however seldom they do on average.
    volleys = (
        replace(m, weights=m.weights.abs())(torch.ones(1, len(evidence.sources[m.source].unit)))
        for m in maps
        if not _is_graded(evidence, m.source)
    )
    bias = (layer.bias / unit).abs()
    largest = min(
        _MAX_THRESHOLD,
        _MEMBRANE / (coding.steps * strongest + 2 * headroom),
        limits.LIF_INPUT.high / (float(sum(volleys, bias).max()) + strongest + 1),
        (limits.BIAS_MANT.high << 1) / (float(bias.max()) + 1),
    )
    step = _EXACT_STEP if exact else float(best_step(_widest(maps).weights.numpy()))
    threshold = _threshold(largest, step or _EXACT_STEP, 0 if exact else coding.steps)
    connections, bias = connect(layer, evidence, unit / threshold)
    if coding.reset == "soft":
        neuron = _soft_reset(layer, threshold, bias, coding.steps)
    else:
        neuron = _hard_reset(layer, threshold, bias)
    return Built(Population(layer.name, layer.shape, neuron), connections, unit)


def _full_rate(drive: Tensor, coding: Coding) -> Tensor:
    """For each channel of `[samples, channels, places]`, the activation that fires every step."""
    samples, channels, places = drive.shape
    stride = -(-samples * places // 8192) | 1  # odd, so as not to fall in with an image's width
    drawn = drive.transpose(0, 1).reshape(channels, -1)[:, ::stride]
    active = drawn.relu()
    if coding.dthir is not None:
        strong = active.kthvalue(math.ceil(0.999 * active.shape[1]), dim=1).values
        return coding.dthir * torch.maximum(strong, active.amax(1) / 4)
    # A few samples can miss most of a channel's range, which their spread still hints at.
    top = torch.maximum(active.amax(1), drawn.mean(1) + 2 * drawn.std(1, correction=0))[:, None]

    def error(unit: Tensor) -> Tensor:
        rate = (active / positive(unit)).clamp(max=1)
        if coding.reset == "soft":
            count = (rate * coding.steps).round()
        else:  # a hard reset drops the surplus, so that the interval rounds up
            count = (coding.steps / (1 / rate).ceil()).floor()
        # Clipping errs all one way, so it adds up in the next layer where rounding averages out.
        clipped = (active - unit).relu().square()
        return ((count * unit / coding.steps - active).square() + _CLIPPING * clipped).sum(1)

    low, high = (1 / 8, 1) if coding.reset == "soft" else (1 / 4, 8)
    factors = torch.tensor(np.geomspace(low, high, 14), dtype=torch.float32)
    return top[:, 0] * factors[torch.stack([error(top * f) for f in factors]).argmin(0)]


def _threshold(largest: float, step: float, needed: int) -> int:
    """The largest legal threshold at which weights, `step` thresholds apart, fill eight bits.

    If that is below `needed`, a finer drive is worth more than the last bit of the weights.
    """
    threshold = round(2 ** math.floor(math.log2(largest * step)) / step)
    threshold = max(1, int(largest) if threshold < needed else threshold)
    spare_bits = max(0, threshold.bit_length() - 8)
    return threshold >> spare_bits << spare_bits


def _soft_reset(layer: Layer, threshold: int, bias: Tensor, steps: int) -> Neuron:
    missed = (bias - bias.round()) * steps  # what the bias's own rounding adds up to
    head_start = (_phases(layer) * threshold + missed).clamp(-threshold, threshold * 15 / 16)
    return SoftResetIF(
        threshold, as_field(layer, bias.round()), as_field(layer, head_start.floor())
    )


def _phases(layer: Layer) -> Tensor:
    """Where each membrane starts, in thresholds. A half on average rounds counts to nearest.

    Copies of a neuron, and neighbouring pixels, get much the same input. Started apart, they
    round in different directions, and the errors cancel in the next layer's sums.
    """
    if layer.copies > 1:
        return layer.spread((torch.arange(layer.shape[0]) % layer.copies + 0.5) / layer.copies)
    if len(layer.shape) != 3 or layer.selects or min(layer.shape[1:]) < _DITHERED_SIDE:
        return torch.full_like(layer.bias, 0.5)
    c, y, x = np.indices(layer.shape)
    order = np.array([[0, 2], [3, 1]])[(y + c // 2) % 2, (x + c) % 2]
    return torch.tensor(0.5 + _DITHER * (order.ravel() - 1.5) / 4, dtype=torch.float32)


def _hard_reset(layer: Layer, threshold: int, bias: Tensor) -> Neuron:
    voltage = bias * (1 << limits.VOLTAGE_SHIFT)
    exp = math.ceil(math.log2(max(float(voltage.abs().max()) / limits.BIAS_MANT.high, 1)))
    return LIF(threshold - 1, bias_mant=as_field(layer, (voltage / 2**exp).round()), bias_exp=exp)


def _widest(maps: list[Map]) -> Map:
    return max(maps, key=width)


def _is_graded(evidence: Evidence, source: str) -> bool:
    return evidence.sources[source].population.neuron.sends_graded
