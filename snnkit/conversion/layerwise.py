"""Sets each layer's decoded spikes beside the DNN's activations, and parts their error by cause."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.dnn import INPUT
from snnkit.conversion.fitting import Fit
from snnkit.conversion.inputs import as_rates
from snnkit.conversion.lowering import Layer, drives
from snnkit.datasets import Dataset
from snnkit.engine import Engine

_RECORDED_VALUES = 1 << 22
"""The most spikes that are held at once, unless one step of one sample has more."""
_POINTS = 4000
"""About how many of a layer's activations are kept, to be plotted."""
_TIMING = 2
"""The spikes by which a count can be off only because its input came unevenly."""
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class LayerFinding:
    """How a layer follows the DNN's. `error` is RMS, relative to the DNN's activations.

    `own` is the error that the layer adds, by cause, and `inherited` what an exact layer would
    make of the spikes that this one gets. Both are mean squares, relative to the variance within
    the DNN's channels, as a constant carries no signal.

    `clipped` counts neurons that were asked for over one spike a step, `dead` those that never
    fired though the DNN's did, and `unused` those that the DNN never activates either.
    `overflows` counts once a neuron and step. `points` is `[2, some]`: the DNN's values and ours.
    """

    name: str
    neurons: int
    error: float
    correlation: float
    own: Mapping[str, float]
    inherited: float
    clipped: int
    dead: int
    unused: int
    overflows: int
    points: NDArray[np.float32]

    @property
    def main_cause(self) -> str:
        return max(self.own, key=self.own.__getitem__)


def examine(fit: Fit, coding: Coding, data: Dataset) -> list[LayerFinding]:
    """Run the samples once through both networks. The first finding is the input's.

    The comparators of max pools are left out, as they stand for nothing in the DNN.
    """
    engine, source = Engine(fit.model.network), fit.parts[INPUT].population
    entry = Layer(INPUT, source.shape, (), torch.zeros(source.size))
    shown = [layer for layer in fit.layers if not _is_comparator(layer, fit)]
    tallies = {layer.name: _Tally(layer, fit, coding, len(data)) for layer in (entry, *shown)}
    overflows = Counter[str]()
    neurons = sum(p.size for p in engine.network.populations)
    for samples, _ in data.batches(max(1, _RECORDED_VALUES // (neurons * coding.steps))):
        got = _decoded(engine, fit, coding, samples, overflows)
        normalised = torch.from_numpy(fit.feed.encoder.normalise(samples)).flatten(1)
        tallies[INPUT].add(normalised, normalised, got[INPUT])
        for layer, drive, _ in drives(fit.layers, normalised):
            if layer.name in tallies:
                exact = layer.activate(layer.drive(got))
                tallies[layer.name].add(layer.activate(drive), exact, got[layer.name])
    return [tally.finding(overflows[name]) for name, tally in tallies.items()]


def full_scale_overflows(fit: Fit, data: Calibration) -> Counter[str]:
    """Each population's overflows on a sample with every value at its channel's highest."""
    shape = data.encoder.shape
    sample = data.bounds[1].repeat(math.prod(shape[1:])).reshape(1, *shape)
    counts = Engine(fit.model.network).run(fit.model.encoder(sample)).counts
    assert counts
    return Counter({name: int(n.sum()) for name, n in counts.overflows.items()})


def _is_comparator(layer: Layer, fit: Fit) -> bool:
    readers = [other for other in fit.layers if layer.name in other.sources]
    return layer.selects and bool(readers) and all(other.selects for other in readers)


def _decoded(
    engine: Engine, fit: Fit, coding: Coding, samples: NDArray[np.float32], overflows: Counter[str]
) -> dict[str, Tensor]:
    """Every layer's activations `[samples, size]`, as its spikes tell them."""
    names = [layer.name for layer in fit.layers]
    spikes = fit.model.encoder(samples)
    steps, per_step = spikes.shape[1], len(samples) * sum(engine.network[n].size for n in names)
    at_once = max(1, _RECORDED_VALUES // per_step)
    chunks = (spikes[:, start : start + at_once] for start in range(0, steps, at_once))
    # Behind a counter of input spikes, only the last step has the whole input.
    counted = coding.kind != "rate" and coding.input != "graded"
    rates = {name: torch.zeros(len(samples), engine.network[name].size) for name in names}
    for run in engine.stream(chunks, record=names):
        assert run.counts
        overflows.update({name: int(n.sum()) for name, n in run.counts.overflows.items()})
        for name, sent in run.spikes.items():
            if counted:
                rates[name] = _total(sent[:, -1:])
            else:
                rates[name] += _total(sent) / steps
    rates[INPUT] = _total(as_rates(spikes, coding)) / (1 if counted else steps)
    return {name: rate.mul_(fit.parts[name].unit) for name, rate in rates.items()}


def _total(spikes: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(spikes.sum(axis=1, dtype=np.float32)).flatten(1)


class _Tally:
    """One layer's running sums, whose size does not grow with the samples."""

    def __init__(self, layer: Layer, fit: Fit, coding: Coding, samples: int) -> None:
        self.layer, self.coding, self.samples = layer, coding, samples
        self.unit = fit.parts[layer.name].unit
        self.binary = not fit.model.network[layer.name].neuron.sends_graded
        self.squares = defaultdict[str, float](float)
        self.own = defaultdict[str, float](float)
        self.by_channel = torch.zeros(layer.shape[0], dtype=torch.float64)
        self.active, self.fired, self.clipped = torch.zeros(3, len(self.unit), dtype=torch.bool)
        self.total = 0.0
        self.points: list[Tensor] = []
        self.rng = np.random.default_rng(0)

    def add(self, wanted: Tensor, exact: Tensor, got: Tensor) -> None:
        """`exact` is what the DNN's layer makes of the spiking network's input to it."""
        terms = {"wanted": wanted, "got": got, "error": got - wanted, "inherited": exact - wanted}
        for name, values in terms.items():
            self.squares[name] += _square(values)
        for cause, error in self._errors(wanted, exact, got).items():
            self.own[cause] += _square(error)
        self.total += float(got.sum(dtype=torch.float64))
        self.by_channel += self.layer.by_channel(wanted).sum((0, 2), dtype=torch.float64)
        self.active |= (wanted != 0).any(0)
        self.fired |= (got != 0).any(0)
        if self.binary and self.layer.name != INPUT:
            self.clipped |= (wanted > self.unit * (1 + 0.5 / self.coding.steps)).any(0)
        count = min(wanted.numel(), math.ceil(_POINTS * len(wanted) / self.samples))
        drawn = torch.from_numpy(self.rng.choice(wanted.numel(), count, replace=False))
        self.points.append(torch.stack([wanted.flatten()[drawn], got.flatten()[drawn]]))

    def _errors(self, wanted: Tensor, exact: Tensor, got: Tensor) -> dict[str, Tensor]:
        """Take `exact` through an ideal neuron's losses in turn. The weights are what is left."""
        if self.layer.name == INPUT:
            return {"input": got - wanted}
        if not self.binary:
            rounded = (exact / self.unit).round() * self.unit
            if self.coding.kind == "rate":  # its input, and so its rounding, changes every step
                rounded = exact
            return {"resolution": rounded - exact, "weights": _nearer(got, rounded, wanted)}
        steps, is_hard = self.coding.steps, self.coding.reset == "hard"
        rate, spike = (exact / self.unit).clamp(0, 1), self.unit / steps
        soft = (rate * steps).round() * spike
        ideal = (steps / (1 / rate).ceil()).floor() * spike if is_hard else soft
        left = _nearer(got, ideal, wanted)
        timing = (
            left if is_hard or self.layer.selects else left.clamp(-_TIMING * spike, _TIMING * spike)
        )
        errors = {"clipping": rate * self.unit - exact, "steps": soft - rate * self.unit}
        if is_hard:
            return errors | {"reset": ideal - soft + timing}
        return errors | {"steps": errors["steps"] + timing, "weights": left - timing}

    def finding(self, overflows: int) -> LayerFinding:
        squares, count = self.squares, self.samples * len(self.unit)
        means = float(self.by_channel.square().sum()) * len(self.by_channel) / count
        signal = max(squares["wanted"] - means, 1e-9 * squares["wanted"], _TINY)
        theirs, ours = float(self.by_channel.sum()), self.total
        product = (squares["wanted"] + squares["got"] - squares["error"]) / 2
        spread = (squares["wanted"] - theirs**2 / count) * (squares["got"] - ours**2 / count)
        correlation = (product - theirs * ours / count) / math.sqrt(spread) if spread > 0 else 0
        return LayerFinding(
            self.layer.name,
            len(self.unit),
            math.sqrt(squares["error"] / (squares["wanted"] or squares["got"] or 1)),
            min(max(correlation, -1), 1),
            {cause: square / signal for cause, square in self.own.items()},
            squares["inherited"] / signal,
            int(self.clipped.sum()),
            int((self.active & ~self.fired).sum()),
            int((~self.active).sum()),
            overflows,
            torch.cat(self.points, 1).numpy(),
        )


def _nearer(got: Tensor, ideal: Tensor, wanted: Tensor) -> Tensor:
    """`got` less `ideal`, but not where fitting moved it from there towards the DNN's value."""
    return got - got.clamp(torch.minimum(ideal, wanted), torch.maximum(ideal, wanted))


def _square(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64)) ** 2
