"""Sigma-delta coding: a graded network whose wide connections carry only changes.

Each wide connection becomes four populations and three connections:

    source --(shift)--> Delta --(weights)--> Sigma --(exponent)--> target

Only the weights act on changes, and with exponent 0, so `Sigma` holds exactly the weights times
what `Delta` has sent in all, which is within a dead band of the source. Both shifts round whole
values, anew in each frame. No error is ever added to another, so there is nothing that could drift.
Lava's own `SigmaDelta` would be fewer neurons, but it rounds each change down and forgets the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
_HEADROOM = 2
"""The multiple of the calibration data's strongest sum that fits, even if it then changes sign."""
_BAND_BITS = 5
"""A wide band is sent in coarser units, which leaves more headroom, but keeps this many bits."""
_LEANS = ((-1, 1), (0, 1), (-1, 1), (-1, 0))
"""Where the input's residues lie in the band, draw by draw. In a fade they all have one sign."""
_ERRORS = (2.0**-11, 2.0**-2)
"""The relative output errors between which the bands are sought."""
_HALVINGS = 6
_NO_WORSE = 1.1
"""Where graded coding itself misses the tolerance, the factor by which bands may add to that."""
_PROBED_FRAMES = 32
_COUNTED_FRAMES = 512
_RECORDED_VALUES = 1 << 24


class Band(NamedTuple):
    """A source's spikes lose `shift` bits, and changes in them wait until they reach `threshold`."""

    shift: int = 0
    threshold: int = 1

    def widened(self, width: float) -> Band:
        """About `width` of the source's own spikes wide, in units no finer than these."""
        shift = min(max(self.shift, int(width).bit_length() - _BAND_BITS), -limits.WEIGHT_EXP.low)
        return Band(shift, max(1, int(width) >> shift))


Coder = Callable[[Population, Band], Neuron]


def sending_changes(
    network: Network, bands: Mapping[str, Band], coder: Coder = lambda _, b: Delta(b.threshold)
) -> Network:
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
        changes[name] = added(f"{name} changes", name, coder(network[name], band))
        connections.append(_one_to_one(name, changes[name], network[name].size, -band.shift))
    for c in network.connections:
        if c.source in bands and _is_wide(network, c):
            total, exp = added(f"{c.target} sum", c.target, Sigma()), bands[c.source].shift
            connections += [
                replace(c, source=changes[c.source], target=total, weight_exp=0),
                _one_to_one(total, c.target, network[c.target].size, c.weight_exp + exp),
            ]
        else:
            connections.append(c)
    return Network(list(populations.values()), connections, network.output)


def delta_coded(
    bench: Bench, graded: Trial, frames: Dataset, passes: Callable[[Trial], bool]
) -> tuple[Trial, dict[str, Any]]:
    """Give a `secured` graded trial the widest bands that `passes` allows, and facts about them.

    Operations are counted on the first of `frames`, as a stream. Accuracy owes nothing to their
    order: it is the worse of held-out frames run from rest, and with residues all over the bands.
    """
    model, data = graded.fit.model, bench.data
    clip = frames.subset(np.arange(min(len(frames), _COUNTED_FRAMES)))
    finest = _finest_bands(model, data.held_out, data.rest)
    shares = _shares(model, finest, data.held_out.limit(_PROBED_FRAMES, data.seed), clip, data.seed)
    wanted = data.answers(bench.dnn, data.held_out)
    labels = None if data.held_out.labels is None else data.held_out.labels[:]

    def bands_for(error: float) -> dict[str, Band]:
        return {name: band.widened(error * shares[name]) for name, band in finest.items()}

    def compared(bands: Mapping[str, Band]) -> Comparison:
        coded = replace(model, network=sending_changes(model.network, bands))
        outputs = measure(coded, data.held_out).outputs
        lagging = _lagging(model, bands, data.held_out, data.seed)
        both = (bench.task.compare(wanted, got, labels) for got in (outputs, lagging))
        return max(both, key=lambda c: (c.loss_bound, c.output_error))

    def allowed(found: Comparison) -> bool:
        if passes(graded):
            return passes(replace(graded, comparison=found))
        return found.output_error <= _NO_WORSE * graded.comparison.output_error

    (low, high), bands, comparison = _ERRORS, finest, None
    for _ in range(_HALVINGS):
        error = math.sqrt(low * high)
        if allowed(found := compared(bands_for(error))):
            low, bands, comparison = error, bands_for(error), found
        else:
            high = error

    network = sending_changes(model.network, bands)
    coded = replace(model, network=network, encoder=_within_headroom(model.encoder))
    trial = replace(
        graded,
        coding=Coding(SIGMA_DELTA),
        fit=replace(graded.fit, model=coded),
        comparison=comparison or compared(bands),
        operations=_operations(coded, clip),
    )
    widths = {name: band.threshold << band.shift for name, band in bands.items()}
    return trial, {"graded_operations": _operations(model, clip), "dead_bands": widths}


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
    # A change can be twice the peak, from one end of the range to the other.
    most = limits.STATE.high // (2 * _HEADROOM)
    return {name: Band((peak // most).bit_length()) for name, peak in peaks.items()}


def _shares(
    model: Model, finest: Mapping[str, Band], probed: Dataset, clip: Dataset, seed: int
) -> dict[str, float]:
    """The widths of the bands that are cheapest for a relative output error of about 1.

    A band of width w adds `harm * w**2` to the squared error, and lets `traffic / w` operations
    through. For a given sum of the first, that of the second is least if w**3 ~ traffic / harm.
    """
    network, exact = model.network, measure(model, probed).outputs
    moved, peaks = dict.fromkeys(finest, 1.0), dict.fromkeys(finest, 1.0)
    for run in _recorded(model, list(finest), clip):
        for name, sent in run.spikes.items():
            moved[name] += float(np.abs(np.diff(sent, axis=0)).sum()) / network[name].size
            peaks[name] = max(peaks[name], float(np.abs(sent).max()))
    harms, widths = {}, {}
    for name, band in finest.items():
        band = band.widened(max(peaks[name] / 64, 4 << band.shift))
        wrong = _lagging(model, {name: band}, probed, seed) - exact
        error = np.square(wrong).sum() / (np.square(exact).sum() + 1e-30)
        # A layer that these frames do not use may matter to others.
        harms[name] = max(float(error), 1e-8) / (band.threshold << band.shift) ** 2
        synapses = sum(c.count_synapses(*network.shapes(c)) for c in network.outgoing(name))
        widths[name] = (synapses * moved[name] / harms[name]) ** (1 / 3)
    total = math.sqrt(sum(harms[name] * width**2 for name, width in widths.items()))
    return {name: width / total for name, width in widths.items()}


def _lagging(
    model: Model, bands: Mapping[str, Band], frames: Dataset, seed: int
) -> NDArray[np.float64]:
    """The outputs as they are deep in a slow stream, where a residue may lie anywhere in its band.

    Unrelated frames cannot show that, even as a stream: a large change leaves no residue.
    """
    rng, outputs = np.random.default_rng(seed), []
    parts = np.array_split(np.arange(len(frames)), min(len(frames), len(_LEANS)))
    for lean, part in zip(_LEANS, parts, strict=False):

        def lagged(source: Population, band: Band, lean: tuple[int, int] = lean) -> Neuron:
            ends = lean if source.name == model.network.input else (-1, 1)
            low, high = (end * (band.threshold - 1) for end in ends)
            relu = isinstance(source.neuron, Graded) and source.neuron.relu
            return Graded(relu, bias=rng.integers(low, high, source.shape, endpoint=True))

        probe = replace(model, network=sending_changes(model.network, bands, lagged))
        outputs.append(measure(probe, frames.subset(part)).outputs)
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
    return replace(encoder, serves=(max(encoder.serves[0], 1 / 8), 2 * _HEADROOM))
