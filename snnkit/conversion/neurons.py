"""Turns one fitted layer into a population and its connections, graded or rate-coded.

In both codings a neuron's activation is its `unit` times the mean of its spikes over the steps.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion import equalising
from snnkit.conversion.coding import Coding
from snnkit.conversion.lowering import Layer
from snnkit.conversion.maps import Map
from snnkit.conversion.rounding import rerounded
from snnkit.network import LIF, Connection, Graded, Neuron, Population, SoftResetIF, limits
from snnkit.network.quantise import Quantised, best_step, quantise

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
_MAX_BIAS = 0.9 * limits.STATE.high
"""The largest graded bias, which leaves room to correct it for the weights' rounding."""
MAX_SUM = 1 << 29
"""The largest sum on the calibration data, which leaves two of the 32 bits spare."""


Activations = Mapping[str, Tensor]


class Built(NamedTuple):
    """`connections` has one for each of the layer's maps, and then one for each that is `split`."""

    population: Population
    connections: tuple[Connection, ...]
    unit: Tensor
    """For each neuron, the activation that a spike of 1 at every step stands for."""
    split: tuple[int, ...] = ()
    """The maps, by index, whose rounding residue has a connection of its own."""

    def wired(self, layer: Layer) -> list[list[Connection]]:
        """The one or two connections of each of the layer's maps."""
        count = len(layer.maps)
        residues = dict(zip(self.split, self.connections[count:], strict=True))
        return [
            [main, residues[index]] if index in residues else [main]
            for index, main in enumerate(self.connections[:count])
        ]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a layer met on the calibration samples."""

    sources: Mapping[str, Built]
    drive: Tensor
    """Its drive in the DNN, `[samples, size]`."""
    heard: Mapping[str, Tensor]
    """Its sources' activations in the spiking network, at which the weights' rounding is to cancel.

    A max pool has no need of them.
    """
    seen: Mapping[str, Tensor]
    """Under graded coding, its sources' activations in the DNN, which guide that rounding."""
    readers: Sequence[Map] = ()
    """The maps that read it."""


def graded(
    layer: Layer,
    evidence: Evidence,
    headroom: float,
    largest: float,
    *,
    one_unit: bool = False,
    split: Collection[int] = (),
) -> Built:
    """Build integer neurons. Each channel gets the unit at which its weights fill eight bits.

    At `headroom` times its strongest drive, a typical channel sends a spike of at most `largest`.
    The maps whose index is in `split` get two connections each.
    """
    if layer.selects:
        unit = _inherited_unit(layer, evidence)
    else:
        maps = sorted(_from_spikes(layer, evidence), key=_width, reverse=True)
        peak = _peaks(layer, evidence.drive) * headroom
        # A bias that cancels an offset in the sources can be far larger than any drive.
        least = _peaks(layer, layer.bias[None]) / _MAX_BIAS
        if one_unit:
            unit, _ = _units(torch.tensor(best_step(maps[0].weights.numpy())), peak.max(), largest)
            least = least.max()
        else:
            unit = _channel_units(layer, evidence, maps, peak, largest)
        # Doubling keeps the weights on their grid.
        unit = unit * (least / unit).clamp(min=1).log2().ceil().exp2()
        unit = layer.spread(unit.expand(layer.shape[0]))
    connections, bias = _connect(layer, evidence, unit, split)
    neuron = Graded(relu=layer.relu, bias=_field(layer, bias.round()))
    return Built(Population(layer.name, layer.shape, neuron), connections, unit, (*sorted(split),))


def _channel_units(
    layer: Layer, evidence: Evidence, maps: list[Map], peak: Tensor, largest: float
) -> Tensor:
    """Start from the widest map's steps, and make room for the other maps and for the readers."""
    step, *others = (torch.tensor(best_step(m.rows(len(peak)).numpy(), per_row=True)) for m in maps)
    noises = []
    if evidence.seen:
        for real in maps:
            power = evidence.seen[real.source].square().mean(0)
            power /= evidence.sources[real.source].unit.square()
            noises.append(equalising.noise(layer, real, power))
        for other, noise in zip(others, noises[1:], strict=True):
            step = equalising.shared(step, noises[0], other, noise, peak)
    for other in others:
        step = torch.where(step > 0, step, other)
    unit, shift = _units(step, peak, largest)
    if noises:
        size = layer.by_channel(layer.activate(evidence.drive)).square().mean((0, 2)).sqrt()
        # The rounding of the weights, and then that of the spike itself.
        error = torch.stack(noises).amax(0) / 2**shift + 1 / 2
        unit = equalising.lifted(unit, error, size, evidence.readers)
    return equalising.snapped(layer, maps, unit)


def _units(step: Tensor, peak: Tensor, largest: float) -> tuple[Tensor, int]:
    """The units, and the right shift that leaves a typical channel's `peak` within `largest`."""
    ratios = (peak / step)[step > 0]
    typical = float(ratios.median()) if len(ratios) else 0
    shift = math.ceil(math.log2(max(typical / largest, 1)))
    # The floor holds a channel that is nearly all bias within its field.
    return _positive(torch.maximum(step * 2**shift, peak / (8 * largest))), shift


def _peaks(layer: Layer, drive: Tensor) -> Tensor:
    """Each channel's strongest drive, up or down."""
    channels = layer.by_channel(drive)
    return torch.maximum(channels.amax((0, 2)), -channels.amin((0, 2)))


def response(
    layer: Layer, sources: Mapping[str, Built], built: Built, heard: Activations
) -> Tensor:
    """A graded population's activations when it hears `heard`, without building an engine."""
    neuron = built.population.neuron
    assert isinstance(neuron, Graded)
    total = torch.tensor(neuron.bias).expand(layer.shape).flatten().float()
    for real, connections in zip(layer.maps, built.wired(layer), strict=True):
        spikes = (heard[real.source] / sources[real.source].unit).round()
        for connection in connections:
            total = total + replace(real, weights=values(connection))(spikes).floor()
    return layer.activate(total) * built.unit


def values(weights: Connection | Quantised) -> Tensor:
    """The real weights that integers and their exponent stand for."""
    return torch.from_numpy(Quantised(weights.weights, weights.weight_exp).values)


def largest_sum(layer: Layer, drive: Tensor, built: Built) -> float:
    """About the most that the layer's main connection adds up, before its exponent applies."""
    main = max(built.connections, key=lambda c: c.weights.size)
    swing = torch.maximum(drive.amax(0) - layer.bias, layer.bias - drive.amin(0))
    return float((swing / built.unit).max() / 2.0**main.weight_exp)


def spiking(layer: Layer, evidence: Evidence, coding: Coding, headroom: float) -> Built:
    """Build binary neurons that can take `headroom` times the strongest drive in the evidence."""
    drive, peak = layer.by_channel(evidence.drive), _peaks(layer, evidence.drive)
    exact = layer.selects and not any(_is_graded(evidence, name) for name in layer.sources)
    if exact:
        unit = _inherited_unit(layer, evidence)
    else:
        # A long run's inhibition fits the membrane only with a low threshold, which makes the drive
        # coarse. Firing less often raises it again, until drive and count are equally fine.
        most = min(max(_MEMBRANE / (headroom * coding.steps**2), 1), _MAX_DRIVE)
        unit = _positive(torch.maximum(_full_rate(drive, coding), peak / most))
        # All channels share a threshold, so one with huge weights would coarsen the others'.
        heaviest = _widest(_from_spikes(layer, evidence)).rows(layer.shape[0]).abs().amax(1)
        usual = float((heaviest / unit).median()) or math.inf
        unit = layer.spread(torch.maximum(unit, heaviest / (_MAX_SPREAD * usual)))

    maps = [m.scaled(after=1 / unit) for m in _from_spikes(layer, evidence)]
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
    connections, bias = _connect(layer, evidence, unit / threshold)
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
        rate = (active / _positive(unit)).clamp(max=1)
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
    return SoftResetIF(threshold, _field(layer, bias.round()), _field(layer, head_start.floor()))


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
    return LIF(threshold - 1, bias_mant=_field(layer, (voltage / 2**exp).round()), bias_exp=exp)


def _connect(
    layer: Layer, evidence: Evidence, unit: Tensor, split: Collection[int] = ()
) -> tuple[tuple[Connection, ...], Tensor]:
    """Quantise the maps to sums in `unit`. Give the bias that cancels their mean error too."""
    mains, residues, bias = [], [], layer.bias / unit
    for index, real in enumerate(_from_spikes(layer, evidence)):
        real = real.scaled(after=1 / unit)
        source_unit = evidence.sources[real.source].unit
        parts, rest, least_exp = [], real, None
        if index in split:
            parts = [quantise(real.weights.numpy(), least_exp=limits.WEIGHT_EXP.low)]
            rest = replace(real, weights=real.weights - values(parts[0]))
            # The residue has a 32-bit sum of its own, in its far finer steps.
            largest = float(rest(evidence.seen[real.source] / source_unit).abs().max())
            least_exp = math.ceil(math.log2(max(largest, 1) / MAX_SUM))
        parts.append(quantise(rest.weights.numpy(), least_exp=least_exp))
        if not layer.selects and real.source in evidence.seen:
            swings = evidence.seen[real.source] - evidence.heard[real.source]
            parts[-1] = rerounded(layer, rest, parts[-1], swings.div_(source_unit))
        mains.append(real.connection(layer.name, parts[0]))
        residues += [real.connection(layer.name, part) for part in parts[1:]]
        if not layer.selects:
            spikes = evidence.heard[real.source].mean(0) / source_unit
            lost = replace(real, weights=real.weights - sum(map(values, parts)))
            # Each connection's right shift rounds down on its own.
            floored = sum(max(0, 1 - 2.0**part.weight_exp) / 2 for part in parts)
            bias = bias + layer.spread(layer.by_channel(lost(spikes[None])).mean((0, 2))) + floored
    return (*mains, *residues), bias


def _from_spikes(layer: Layer, evidence: Evidence) -> list[Map]:
    """The layer's maps, taking spikes in place of activations."""
    return [m.scaled(before=evidence.sources[m.source].unit) for m in layer.maps]


def _widest(maps: list[Map]) -> Map:
    return max(maps, key=_width)


def _width(real: Map) -> tuple[bool, int]:
    return real.weights.ndim > 1, real.weights.numel()


def _is_graded(evidence: Evidence, source: str) -> bool:
    return evidence.sources[source].population.neuron.sends_graded


def _inherited_unit(layer: Layer, evidence: Evidence) -> Tensor:
    return layer.spread(evidence.sources[layer.sources[0]].unit.reshape(layer.shape[0], -1)[:, 0])


def _positive(unit: Tensor) -> Tensor:
    """Give a channel that is always zero the smallest unit of the others, as any will do."""
    known = unit[unit > 1e-20]
    return unit.clamp(min=float(known.min()) if len(known) else 1.0)


def _field(layer: Layer, numbers: Tensor) -> NDArray[Any]:
    """Shape one number for each neuron, as one for each channel if that is all there is."""
    channels = numbers.reshape(layer.shape[0], -1)
    if (channels == channels[:, :1]).all():
        return channels[:, 0].reshape(-1, *(1,) * (len(layer.shape) - 1)).numpy()
    return numbers.reshape(layer.shape).numpy()
