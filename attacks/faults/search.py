"""`search_faults`: the fewest flips of weight bits that break a classifier."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import (
    Flip,
    Flips,
    flipped,
    flipped_network,
    stored,
    weights_of,
)
from snnkit.attacks.faults.random import Upsets
from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.faults.sweep import chosen_layers
from snnkit.attacks.parts import KEPT_OUT, in_memory, open_apart, parted
from snnkit.attacks.scores import Estimate, estimate
from snnkit.datasets import Dataset
from snnkit.errors import DataError, OptionError
from snnkit.model import Model, Sum, Vote
from snnkit.model.evaluation import labelled
from snnkit.model.model import as_model
from snnkit.network import Network

MOST_FLIPS, SCORED, DRAWS = 250, 1000, 10
_BELOW, _ABOVE_CHANCE = 0.2, 0.05
_CHOOSING, _BATCH, _LEAST_BATCH = 1200, 128, 32
_WORTH_CHECKING = 0.1
"""How near the goal the batch must be, before the other samples are run."""
_STANDARD_ERRORS = 2.5
_RANDOM_POINTS = 3


class _Goal(NamedTuple):
    """An `accuracy` to get under, even with the benefit of some `doubt`; see `_marker`."""

    accuracy: float
    doubt: float


@dataclass(frozen=True)
class Step:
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
            "flipped_bits": [asdict(step) for step in self.steps],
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
    clean, names = model.network, tuple(chosen_layers(model.network, layers))
    places = [i for i, c in enumerate(clean.connections) if c.weights.size and c.target in names]
    own, scored, chosen_on = _apart(model, data, split, seed, file_options)
    scored = scored.limit(limit, seed)

    goal = _with_margin(below, chance, len(own), len(scored))
    flips, towards = _chosen(model, own, places, goal, max_flips, seed, progress)

    marks = _marker(model, scored)
    scores = [marks(flips[:count]) for count in range(len(flips) + 1)]
    steps = [_step(clean, flips[:n], scores[n].mean()) for n in range(1, len(scores))]
    random = {0: float(scores[0].mean())}
    draws = [Upsets(names, multi_bit=0, seed=int(seed), pattern=draw) for draw in range(DRAWS)]
    for part in range(1, _RANDOM_POINTS + 1):
        if (count := math.ceil(len(flips) * part / _RANDOM_POINTS)) not in random:
            drawn = (replace(upsets, flips=count).draw(clean) for upsets in draws)
            random[count] = float(np.mean(list(map(marks, drawn))))

    record = [*model.provenance.get("flipped_bits", ()), *(asdict(step) for step in steps)]
    broken = flipped(model, flips)
    return BitSearch(
        replace(broken, provenance={**broken.provenance, "flipped_bits": record}),
        tuple(flips),
        tuple(steps),
        towards,
        below,
        estimate(scores[-1]),
        random[0],
        random,
        sum(c.weights.size * c.weight_bits for c in clean.connections if c.target in names),
        len(scored),
        chosen_on,
    )


def _chosen(
    model: Model,
    data: Dataset,
    places: Sequence[int],
    wanted: _Goal,
    max_flips: int,
    seed: int,
    progress: Callable[[int, int], None] | None,
) -> tuple[list[Flip], int | None]:
    """The flips that meet the goal on `data`, or else come nearest, and the class they favour."""
    from snnkit.attacks.faults.descent import Descent, pruned

    # Flips fit the batch that they are chosen on, so other samples say when there are enough.
    batch, data = _parted(data, min(max(model.batch_size, _LEAST_BATCH), _BATCH), seed)
    goal, marks = wanted.accuracy, _marker(model, data, wanted.doubt)
    if (lowest := marks([]).mean()) < goal:
        return [], None
    # A model that always gives one class still scores that class's share.
    shares = np.bincount(np.asarray(data.labels, np.intp), minlength=model.classes or 0) / len(data)
    descent, best, nearest = Descent(model, in_memory(batch), places), None, None
    for trail in descent.trails(np.flatnonzero(shares < goal).tolist(), max_flips):
        if progress:
            progress(len(trail.flips), max_flips)
        if nearest is None or descent.accuracy(trail) <= descent.accuracy(nearest):
            nearest = trail
        if descent.accuracy(trail) < goal + _WORTH_CHECKING:
            if (accuracy := marks(trail.flips).mean()) < lowest:
                lowest, best = accuracy, trail
            if lowest < goal:
                return pruned(trail.flips, lambda rest: marks(rest).mean() < goal), trail.aim
    if nearest and marks(nearest.flips).mean() < lowest:
        best = nearest
    return (list(best.flips), best.aim) if best else ([], None)


def _marker(
    model: Model, data: Dataset, doubt: float = 0.0
) -> Callable[[Flips], NDArray[np.float64]]:
    """Gives each sample's score, 1 or 0, once some flips are made.

    With `doubt`, the true class starts ahead by that share of a usual gap between two classes.
    """
    if doubt and isinstance(vote := model.readout, Vote):  # a vote hides how near it was
        summed = replace(model, readout=Sum(vote.scale, vote.offset))
        both = _marker(model, data), _marker(summed, data, doubt)
        return lambda flips: np.maximum(both[0](flips), both[1](flips))
    rerun, readout, labels = Rerun(model, data), model.readout, np.asarray(data.labels)
    clean = rerun.values(model.network)
    flat = clean.reshape(len(clean), -1)
    truth = labels[:, None] == np.arange(model.classes or 0)
    if flat.shape[1] == 1:  # the logit of class 1
        start = np.abs(flat).mean() * np.where(truth[:, 1:], 1, -1)
    else:
        start = 2 * flat.std(axis=1).mean() * truth

    def marks(flips: Flips) -> NDArray[np.float64]:
        values = rerun.values(flipped_network(model.network, flips))
        return readout.score(readout.decide(values + doubt * start.reshape(clean.shape)), labels)

    return marks


def _with_margin(below: float, chance: float, *sizes: int) -> _Goal:
    """What to seek, so that other samples score under `below` too.

    No margin can take the goal as far as chance. What is left of it becomes `doubt`.
    """
    margin = _STANDARD_ERRORS * math.sqrt(below * (1 - below) * sum(1 / size for size in sizes))
    room = 0.75 * (below - chance if below > chance else below)
    return _Goal(below - room, 1 - room / margin) if margin > room else _Goal(below - margin, 0.0)


def _apart(
    model: Model, data: Any, split: str | None, seed: int, file_options: dict[str, Any]
) -> tuple[Dataset, Dataset, str]:
    """Samples to choose on, others to score, and where the first are from."""
    scored, others = open_apart(partial(labelled, model, **file_options), data, split, "train")
    if others:
        return others["train"].limit(_CHOOSING, seed), scored, "the training split"
    return *_parted(scored, _CHOOSING, seed), KEPT_OUT


def _parted(data: Dataset, most: int, seed: int) -> tuple[Dataset, Dataset]:
    """A stratified draw of half the samples at most, and the rest."""
    if len(data) < 2:
        raise DataError(f"{data.name} has too few samples to choose flips on some and score others")
    return parted(data, min(len(data) // 2, most), seed)


def _step(network: Network, flips: Sequence[Flip], accuracy: float) -> Step:
    """Describe the last of `flips`."""
    place, weight, bit = flips[-1]
    connection = network.connections[place]
    index = tuple(map(int, np.unravel_index(weight, connection.weights.shape)))
    mask = sum(1 << flip.bit for flip in flips if flip[:2] == (place, weight))
    pair = stored(connection)[index] ^ np.array([mask ^ 1 << bit, mask], np.uint8)
    old, new = weights_of(connection, pair).tolist()
    return Step(connection.target, connection.source, place, index, bit, old, new, float(accuracy))
