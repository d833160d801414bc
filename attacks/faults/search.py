"""`search_faults`: the fewest flips of weight bits that break a classifier."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import BITS, Flip, flipped_network
from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.scores import Estimate, estimate
from snnkit.datasets import Dataset
from snnkit.datasets.dataset import each
from snnkit.errors import DataError, MissingSplitError, OptionError
from snnkit.model import Model
from snnkit.model.evaluation import labelled
from snnkit.model.model import as_model
from snnkit.network import Network

MOST_FLIPS, SCORED, DRAWS = 100, 1000, 10
_BELOW, _ABOVE_CHANCE = 0.2, 0.05
_CHECKED, _BATCH, _LEAST_BATCH = 1000, 128, 32
_STANDARD_ERRORS = 2.5
_RANDOM_POINTS = 3


class Step(NamedTuple):
    """A flip in `connections[connection].weights[index]`, and the accuracy once it is made."""

    layer: str
    source: str
    connection: int
    index: tuple[int, ...]
    bit: int
    old: int
    new: int
    accuracy: float


@dataclass(frozen=True, eq=False)
class BitSearch:
    """`model` has the `flips`, which push it towards the class `towards`.

    Accuracies are on `samples` that had no part in choosing the flips. `random` is the mean
    accuracy over `DRAWS` draws of so many random flips, among the same `bits`.
    """

    model: Model
    flips: tuple[Flip, ...]
    steps: tuple[Step, ...]
    towards: int | None
    below: float
    score: Estimate
    clean_accuracy: float
    random: dict[int, float]
    bits: int
    samples: int
    chosen_on: str

    @property
    def accuracy(self) -> float:
        return self.score.mean

    @property
    def random_accuracy(self) -> float:
        return self.random[len(self.flips)]

    @property
    def reached(self) -> bool:
        return self.accuracy < self.below

    def to_dict(self) -> dict[str, Any]:
        names = ("accuracy", "clean_accuracy", "random_accuracy", "below", "reached", "towards")
        return {
            "flips": len(self.flips),
            **{name: getattr(self, name) for name in (*names, "bits", "samples", "chosen_on")},
            "low": self.score.low,
            "high": self.score.high,
            "flipped_bits": [step._asdict() for step in self.steps],
        }


def search_faults(
    model: Model | PathLike[str] | str,
    data: Any,
    *,
    below: float | None = None,
    max_flips: int = MOST_FLIPS,
    layers: str | Sequence[str] = (),
    split: str | None = None,
    limit: int | None = SCORED,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **file_options: Any,
) -> BitSearch:
    """Seek the fewest flips that bring accuracy under `below`, in the weights into `layers`.

    By default `below` is 0.2, or 0.05 above chance if that is more. Flips are chosen on the
    training split, or else on a part of `split` that is then not scored.
    """
    model = as_model(model)
    if not model.classes:
        raise OptionError("the search needs a classifier, but this model gives masks or values")
    chance = 1 / model.classes
    below = max(_BELOW, chance + _ABOVE_CHANCE) if below is None else below
    if not 0 < below <= 1:
        raise OptionError(f"below must be a fraction above 0 and at most 1, got {below}")
    if not isinstance(max_flips, Integral) or max_flips < 1:
        raise OptionError(f"max_flips must be a whole number of at least 1, got {max_flips!r}")
    clean, places = model.network, _places(model.network, layers)
    own, scored, chosen_on = _apart(model, data, split, seed, file_options)
    scored = scored.limit(limit, seed)

    goal = _with_margin(below, chance, len(own), len(scored))
    flips, towards = _chosen(model, own, places, goal, max_flips, seed, progress)

    marks = _marker(model, scored)
    scores = [marks(flips[:count]) for count in range(len(flips) + 1)]
    steps = [_step(clean, flips[:n], scores[n].mean()) for n in range(1, len(scores))]
    random = {0: float(scores[0].mean())}
    draws = [_drawn(clean, places, len(flips), (seed, draw)) for draw in range(DRAWS)]
    for part in range(1, _RANDOM_POINTS + 1):
        if (count := math.ceil(len(flips) * part / _RANDOM_POINTS)) not in random:
            random[count] = float(np.mean([marks(drawn[:count]) for drawn in draws]))

    record = [*model.provenance.get("flipped_bits", ()), *(step._asdict() for step in steps)]
    provenance = {**model.provenance, "flipped_bits": record}
    return BitSearch(
        replace(model, network=flipped_network(clean, flips), provenance=provenance),
        tuple(flips),
        tuple(steps),
        towards,
        below,
        estimate(scores[-1]),
        random[0],
        random,
        BITS * sum(clean.connections[place].weights.size for place in places),
        len(scored),
        chosen_on,
    )


def _chosen(
    model: Model,
    data: Dataset,
    places: Sequence[int],
    goal: float,
    max_flips: int,
    seed: int,
    progress: Callable[[int, int], None] | None,
) -> tuple[list[Flip], int | None]:
    """The flips that get `data` under `goal`, or else come nearest, and the class they favour."""
    from snnkit.attacks.faults.descent import Descent, pruned

    marks = _marker(model, data)
    if (lowest := marks([]).mean()) < goal:
        return [], None
    batch = data.limit(min(max(model.batch_size, _LEAST_BATCH), _BATCH), seed)
    held = replace(batch, read=each(batch.samples().__getitem__, range(len(batch)), _joined(batch)))
    descent, best = Descent(model, held, places), None
    nearest = None
    for trail in descent.trails(max_flips):
        if progress:
            progress(len(trail.flips), max_flips)
        if nearest is None or descent.accuracy(trail) <= descent.accuracy(nearest):
            nearest = trail
        if descent.accuracy(trail) < goal + _ABOVE_CHANCE:
            if (accuracy := marks(trail.flips).mean()) < lowest:
                lowest, best = accuracy, trail
            if lowest < goal:
                return pruned(trail.flips, lambda rest: marks(rest).mean() < goal), trail.aim
    if nearest and marks(nearest.flips).mean() < lowest:
        best = nearest
    return (list(best.flips), best.aim) if best else ([], None)


def _joined(batch: Dataset) -> Callable[[list[Any]], Any]:
    return np.stack if isinstance(batch.read(np.zeros(1, np.intp)), np.ndarray) else list


def _marker(model: Model, data: Dataset) -> Callable[[Sequence[Flip]], NDArray[np.float64]]:
    """Gives each sample's score, 1 or 0, once some flips are made."""
    rerun, readout, labels = Rerun(model, data), model.readout, np.asarray(data.labels)
    return lambda flips: readout.score(
        readout.decide(rerun.values(flipped_network(model.network, flips))), labels
    )


def _with_margin(below: float, chance: float, *sizes: int) -> float:
    """The accuracy to seek, so that other samples score under `below` too.

    One class for all scores chance on any samples, so the margin never takes the goal that far.
    """
    margin = _STANDARD_ERRORS * math.sqrt(below * (1 - below) * sum(1 / size for size in sizes))
    return below - min(margin, (below - chance if below > chance else below) * 0.75)


def _places(network: Network, layers: str | Sequence[str]) -> list[int]:
    """The connections into these populations, or all of them."""
    wanted = [layers] if isinstance(layers, str) else layers
    known = list(dict.fromkeys(c.target for c in network.connections))
    for name in wanted:
        if name not in known:
            raise OptionError(f"no layer is named {name!r}; there are {known}")
    connections = enumerate(network.connections)
    return [place for place, c in connections if c.weights.size and c.target in (wanted or known)]


def _apart(
    model: Model, data: Any, split: str | None, seed: int, file_options: dict[str, Any]
) -> tuple[Dataset, Dataset, str]:
    """Samples to choose on, others to score, and where the first are from."""
    scored = labelled(model, data, split=split, **file_options)
    if scored.split not in (None, "train") and isinstance(data, str | PathLike):
        with suppress(MissingSplitError):
            own = labelled(model, data, _CHECKED, seed, split="train", **file_options)
            return own, scored, "the training split"
    if len(scored) < 2:
        raise DataError(f"{scored.name} has one sample, which cannot both choose and score")
    own = replace(scored, read=np.asarray).limit(min(len(scored) // 2, _CHECKED), seed).samples()
    others = np.delete(np.arange(len(scored)), own)
    return scored.subset(own), scored.subset(others), "a part that is kept out of the score"


def _drawn(network: Network, places: Sequence[int], count: int, seed: Sequence[int]) -> list[Flip]:
    """Different bits of these connections, each as likely as any other."""
    starts = np.cumsum([0, *(network.connections[place].weights.size for place in places)])
    chosen = np.random.default_rng(seed).choice(starts[-1] * BITS, count, replace=False)
    weights, bits = np.divmod(chosen, BITS)
    owners = np.searchsorted(starts, weights, side="right") - 1
    return list(map(Flip, np.take(places, owners), weights - starts[owners], bits))


def _step(network: Network, flips: Sequence[Flip], accuracy: float) -> Step:
    """Describe the last of `flips`."""
    place, weight, bit = flips[-1]
    old, new = (flipped_network(network, made).connections[place] for made in (flips[:-1], flips))
    index = tuple(map(int, np.unravel_index(weight, old.weights.shape)))
    values = int(old.weights[index]), int(new.weights[index])
    return Step(old.target, old.source, place, index, bit, *values, float(accuracy))
