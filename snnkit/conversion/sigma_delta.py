"""Sigma-delta coding: a graded network whose wide connections carry only changes.

Each wide connection gets a `Delta` before it and a `Sigma` behind:

    source --(shift)--> Delta --(weights)--> Sigma --(exponent)--> target

Only the weights act on changes, and nothing is rounded there, so `Sigma` holds exactly the weights
times all that `Delta` has sent, which is within a dead band of the source. Both shifts round whole
values, anew in each frame. No error is ever added to another, so nothing can drift. Lava's own
`SigmaDelta` would take fewer neurons, but it rounds each change down and forgets the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import SIGMA_DELTA, Coding
from snnkit.conversion.comparison import Comparison
from snnkit.conversion.measuring import measure
from snnkit.conversion.trials import Bench, Trial
from snnkit.datasets import Dataset
from snnkit.encoding import GradedImage
from snnkit.engine import Engine, Run
from snnkit.model import Model
from snnkit.network import (
    Connection,
    Delta,
    Graded,
    Network,
    Neuron,
    Population,
    Sigma,
    Sparse,
    limits,
)

_WIDE = 2
"""Synapses for each neuron at its two ends, above which a connection gains by sending changes."""
_HEADROOM = 2.25
"""The multiple of the calibration data's strongest sum that fits. A change of sign takes 2."""
_BAND_BITS = 5
"""A wide band is sent in coarser units, which leaves more headroom, but keeps this many bits."""
_FADE = np.append(0.65 ** np.arange(11), 0)
"""The part of another frame that is left at each step of a fade, which slows as it ends."""
_FIRST_ERROR = 0.02
_MOST_ERROR = 0.25
"""The relative output errors at which the search for the bands starts, and beyond which it ends."""
_ROUNDS = 4
_MARGIN = 0.9
_STRETCHES = np.geomspace(4, 1 / 16, 37)
_NO_WORSE = 1.1
"""Where graded coding itself misses the tolerance, the factor by which bands may add to that."""
_PROBED_FRAMES = 32
_COUNTED_FRAMES = 512
_RECORDED_VALUES = 1 << 24

Values = NDArray[np.float64]


class Band(NamedTuple):
    """A source's spikes lose `shift` bits, and their changes wait until they reach `threshold`."""

    shift: int = 0
    threshold: int = 1

    def widened(self, width: float) -> Band:
        """About `width` of the source's own spikes wide, in units no finer than these."""
        shift = min(max(self.shift, int(width).bit_length() - _BAND_BITS), -limits.WEIGHT_EXP.low)
        return Band(shift, max(1, int(width) >> shift))


def sending_changes(network: Network, bands: Mapping[str, Band]) -> Network:
    """Reroute the wide connections that leave the populations in `bands`.

    With the default `Band` every population of `network` sends just what it did, in any stream.
    """
    populations = {p.name: p for p in network.populations}
    connections: list[Connection] = []

    def added(name: str, beside: str, neuron: Neuron) -> str:
        while name in populations:
            name += "'"
        populations[name] = Population(name, network[beside].shape, neuron)
        return name

    changes = {}
    for name, band in bands.items():
        changes[name] = added(f"{name} changes", name, Delta(band.threshold))
        connections.append(_one_to_one(name, changes[name], network[name].size, -band.shift))
        if isinstance(neuron := network[name].neuron, Graded):
            # A shift rounds down, and errors of one sign would add up in the next layer.
            rounding = replace(neuron, bias=neuron.bias + (1 << band.shift >> 1))
            populations[name] = replace(network[name], neuron=rounding)
    for c in network.connections:
        if c.source in bands and _is_wide(network, c):
            total = added(f"{c.target} sum", c.target, Sigma())
            spare = int(not (c.weights & 1).any())  # the sum of even weights halves exactly
            exp = c.weight_exp + spare + bands[c.source].shift
            connections += [
                replace(c, source=changes[c.source], target=total, weight_exp=-spare),
                _one_to_one(total, c.target, network[c.target].size, exp),
            ]
        else:
            connections.append(c)
    return Network(list(populations.values()), connections, network.output)


def delta_coded(
    bench: Bench, graded: Trial, frames: Dataset, passes: Callable[[Trial], bool]
) -> tuple[Trial, dict[str, Any]]:
    """Give a `secured` graded trial the widest bands that `passes` allows, and facts about them.

    Operations are counted on the first of `frames`, as a stream. Accuracy owes nothing to their
    order: it is the worse of the held-out frames run from rest, and reached by a slow fade.
    """
    model, data = graded.fit.model, bench.data
    clip = frames.subset(np.arange(min(len(frames), _COUNTED_FRAMES)))
    finest = _finest_bands(model, data.held_out, data.rest)
    shares = _shares(model, finest, data, clip)
    exact = measure(model, data.held_out).outputs
    wanted = data.answers(bench.dnn, data.held_out)
    labels = None if data.held_out.labels is None else data.held_out.labels[:]

    def errors(bands: Mapping[str, Band]) -> list[Values]:
        coded = _coded(model, bands)
        both = measure(coded, data.held_out).outputs, _faded_to(coded, data.held_out, data)
        return [outputs - exact for outputs in both]

    def worst(found: list[Values], stretch: float = 1) -> Comparison:
        each = (bench.task.compare(wanted, exact + stretch * e, labels) for e in found)
        return max(each, key=lambda c: (c.loss_bound, c.output_error))

    def allowed(comparison: Comparison) -> bool:
        if passes(graded):
            return passes(replace(graded, comparison=comparison))
        return comparison.output_error <= _NO_WORSE * graded.comparison.output_error

    # Errors grow about as the bands do, which points to the next width. Only a measured one counts.
    error, widest, bands, comparison = _FIRST_ERROR, 0.0, finest, None
    for _ in range(_ROUNDS):
        tried = {name: band.widened(error * shares[name]) for name, band in finest.items()}
        if allowed(result := worst(found := errors(tried))):
            widest, bands, comparison = error, tried, result
        stretch = next((s for s in _STRETCHES if allowed(worst(found, s))), _STRETCHES[-1])
        stretch = stretch if widest == error else min(stretch, _MARGIN)
        error = min(error * stretch * _MARGIN, _MOST_ERROR)
        if error * _MARGIN <= widest:
            break

    coded = replace(_coded(model, bands), encoder=_within_headroom(model.encoder))
    trial = replace(
        graded,
        coding=Coding(SIGMA_DELTA),
        fit=replace(graded.fit, model=coded),
        comparison=comparison or worst(errors(bands)),
        operations=_operations(coded, clip),
        outputs=None,
    )
    widths = {name: band.threshold << band.shift for name, band in bands.items()}
    return trial, {"graded_operations": _operations(model, clip), "dead_bands": widths}


def _coded(model: Model, bands: Mapping[str, Band]) -> Model:
    return replace(model, network=sending_changes(model.network, bands))


def _is_wide(network: Network, c: Connection) -> bool:
    ends = network[c.source].size + network[c.target].size
    return c.count_synapses(*network.shapes(c)) > _WIDE * ends


def _one_to_one(source: str, target: str, size: int, exp: int) -> Sparse:
    each, spare = np.arange(size, dtype=np.int32), max(0, exp - limits.WEIGHT_EXP.high)
    weights = np.full(size, 1 << spare)
    return Sparse(source, target, weights, weight_exp=exp - spare, sources=each, targets=each)


def _finest_bands(model: Model, *parts: Dataset) -> dict[str, Band]:
    """For each source of a wide connection, the least shift at which all its sums fit."""
    graded = model.network
    exact = {c.source: Band() for c in graded.connections if _is_wide(graded, c)}
    network = sending_changes(graded, exact)
    owners = {
        c.target: c.source for c in network.connections if network[c.target].neuron == Delta()
    }
    owners |= {c.target: owners[c.source] for c in network.connections if c.source in owners}
    peaks = dict.fromkeys(exact, 1)
    for run in _recorded(replace(model, network=network), list(owners), *parts):
        for name, sent in run.spikes.items():
            peaks[owners[name]] = max(peaks[owners[name]], int(sent.max()), -int(sent.min()))
    most = int(limits.STATE.high / _HEADROOM)
    return {name: Band((peak // most).bit_length()) for name, peak in peaks.items()}


def _shares(
    model: Model, finest: Mapping[str, Band], data: Calibration, clip: Dataset
) -> dict[str, float]:
    """The widths of the bands that are cheapest for a relative output error of about 1.

    A band of width w adds `harm * w**2` to the squared error, and lets `traffic / w` operations
    through. For a given sum of the first, that of the second is least if w**3 ~ traffic / harm.
    """
    probed = data.held_out.limit(_PROBED_FRAMES, data.seed)
    network, exact = model.network, measure(model, probed).outputs
    moved, peaks = dict.fromkeys(finest, 1.0), dict.fromkeys(finest, 1.0)
    for run in _recorded(model, list(finest), clip):
        for name, sent in run.spikes.items():
            moved[name] += float(np.abs(np.diff(sent, axis=0)).sum()) / network[name].size
            peaks[name] = max(peaks[name], float(np.abs(sent).max()))
    harms, widths = {}, {}
    for name, band in finest.items():
        band = band.widened(max(peaks[name] / 64, 4 << band.shift))
        wrong = _faded_to(_coded(model, {name: band}), probed, data) - exact
        error = np.square(wrong).sum() / (np.square(exact).sum() + 1e-30)
        # A layer that these frames do not use may matter to others.
        harms[name] = max(float(error), 1e-8) / (band.threshold << band.shift) ** 2
        synapses = sum(c.count_synapses(*network.shapes(c)) for c in network.outgoing(name))
        widths[name] = (synapses * moved[name] / harms[name]) ** (1 / 3)
    total = math.sqrt(sum(harms[name] * width**2 for name, width in widths.items()))
    return {name: width / total for name, width in widths.items()}


def _faded_to(model: Model, frames: Dataset, data: Calibration) -> Values:
    """The outputs for `frames` when a stream fades to each from a fitted frame, drawn at random.

    A cut would flatter the bands, as a large change leaves no residue. So would random residues:
    in a slow stream they all lag behind the same motion, and add up.
    """
    engine, rng, outputs = Engine(model.network), np.random.default_rng(data.seed), []
    for samples, _ in frames.batches(max(1, model.batch_size // len(_FADE))):
        ends = model.encoder(samples)
        starts = model.encoder(data.fitted[rng.integers(len(data.fitted), size=len(ends))])
        steps = [ends + ((starts - ends) * left).astype(np.int32) for left in _FADE]
        run = engine.run(np.concatenate(steps, axis=1))
        outputs.append(model.readout.values(run.output[:, -1:]))
    return np.concatenate(outputs)


def _recorded(model: Model, names: list[str], *parts: Dataset) -> Iterator[Run]:
    engine, width = Engine(model.network), sum(model.network[name].size for name in names)
    size = max(2, min(model.batch_size, _RECORDED_VALUES // max(width, 1)))
    for part in parts:
        for samples, _ in part.batches(size):
            yield engine.run(model.encoder(samples), record=names)


def _operations(model: Model, clip: Dataset) -> float:
    chunks = (samples for samples, _ in clip.batches(model.batch_size))
    return sum(frame.operations or 0 for frame in model.stream(chunks)) / len(clip)


def _within_headroom(encoder: Any) -> GradedImage:
    assert isinstance(encoder, GradedImage)
    assert encoder.serves
    return replace(encoder, serves=(max(encoder.serves[0], 1 / 8), _HEADROOM))
