"""`noise_faults`: ReD-CaNe's ranking of layers, by Gaussian noise on the sums of one at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.rerun import Injection, Rerun, unused_name
from snnkit.attacks.faults.sweep import SAMPLES, Bench, Fault, Sweep, ascending, chosen_layers
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model import Model
from snnkit.model.evaluation import Progress
from snnkit.model.model import as_model
from snnkit.network import Graded, Network, Population, limits
from snnkit.parallel import Cluster

PATTERNS = 5
MAGNITUDES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.5)
_LOUDEST = 10


@dataclass(frozen=True)
class Noise(Fault):
    """Added to the input of each neuron of `layer`, anew at each step, in the layer's integers."""

    layer: str
    deviation: float
    mean: float = 0.0

    def values(self, rerun: Rerun) -> NDArray[np.float64]:
        rng = self.generator()

        def draw(shape: tuple[int, ...]) -> NDArray[np.int32]:
            noise = rng.standard_normal(shape, np.float32) * self.deviation + self.mean
            return np.asarray(np.rint(noise).clip(limits.STATE.low, limits.STATE.high), np.int32)

        return rerun.values(rerun.model.network, Injection(self.layer, draw))


def noise_faults(
    model: Model | PathLike,
    data: Any,
    *,
    magnitudes: float | Iterable[float] | None = None,
    average: float = 0.0,
    layers: str | Iterable[str] = (),
    patterns: int = PATTERNS,
    split: str | None = None,
    limit: int | None = SAMPLES,
    seed: int = 0,
    cluster: Cluster = None,
    progress: Progress | None = None,
    **file_options: Any,
) -> Sweep:
    """Score the model with noise in each layer in turn.

    The noise's standard deviation is each of `magnitudes`, and its mean is `average`, both times
    the layer's `input_range` on these samples.
    """
    model = as_model(model)
    names = chosen_layers(model.network, layers)
    given = MAGNITUDES if magnitudes is None else magnitudes
    levels = ascending("magnitudes", given, float, _LOUDEST)
    if not (isinstance(average, Real) and abs(average) <= _LOUDEST):
        raise OptionError(f"average must be from -{_LOUDEST} to {_LOUDEST}, got {average!r}")
    bench = Bench.open(model, data, limit, seed, split=split, **file_options)
    ranges = {name: input_range(bench.rerun, name) for name in names}
    faults = {
        name: [Noise(name, level * span, float(average) * span, seed=int(seed)) for level in levels]
        for name, span in ranges.items()
    }
    scores, clean = bench.sweep(faults, levels, patterns, progress, cluster)
    return Sweep(scores, clean, "magnitude", levels, "range", ranges)


def input_range(rerun: Rerun, layer: str) -> int:
    """The highest weighted sum that a neuron of `layer` gets in one step, less the lowest."""
    network = rerun.model.network
    probe = Population(unused_name(network), network[layer].shape, Graded(relu=False))
    feeds = [replace(c, target=probe.name) for c in network.incoming(layer)]
    probed = Network([*network.populations, probe], [*network.connections, *feeds], probe.name)
    ends = [(int(sums.min()), int(sums.max())) for sums, _ in rerun.outputs(probed)]
    return int(np.ptp(ends))
