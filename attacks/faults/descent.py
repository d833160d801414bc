"""Choosing flips one at a time: a gradient draws up a short list, and the engine judges it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import BITS, Flip, flipped_network, lowest_bit, stored, weights_of
from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.faults.slopes import Slopes
from snnkit.datasets import Dataset
from snnkit.model import Model, Sum, Vote
from snnkit.network import Connection

Floats = NDArray[np.float64]

_MOST_CLASSES = 10
_ROUNDS = ((1, 4), (3, 2), (8, 1))
"""After so many flips, so many of the classes stay in the race."""
_LISTED, _LISTED_IN_LAYER = 16, 2
_SOFTNESS = 0.25
"""The width of the loss's knee, in spreads of the values."""
_TAIL = 0.1
"""The slope past the knee. A batch that is all wrong must still lead on to the other samples."""
_PATIENCE = 3


class Trail(NamedTuple):
    """`flips` that push every sample towards the class `aim`, and what they give on the batch.

    With no `aim`, each sample is pushed towards its own nearest rival.
    """

    aim: int | None
    flips: tuple[Flip, ...]
    values: Floats
    loss: float
    idle: int = 0
    """How many of the last flips did not lower the loss."""


class Descent:
    """A greedy search among the connections at `places`, on a small labelled `batch`."""

    def __init__(self, model: Model, batch: Dataset, places: Sequence[int]) -> None:
        if isinstance(readout := model.readout, Vote):  # most flips would change no vote
            model = replace(model, readout=Sum(readout.scale, readout.offset))
        self._model, self._batch = model, batch
        self._labels = np.asarray(batch.labels, np.intp)
        self._slopes = Slopes(model, batch, places)
        self._clean = Rerun(model, batch).values(model.network)
        self._clean_spread = _centred(self._clean)[1]

    def trails(self, classes: Collection[int], most_flips: int) -> Iterator[Trail]:
        """Race the nearest `classes`, and give each trail whenever it grows, the leader's first."""
        means = _by_class(self._clean).mean(axis=0)
        aims: Sequence[int | None] = sorted(classes, key=lambda c: -means[c])[:_MOST_CLASSES]
        trails = [Trail(a, (), self._clean, self._loss(self._clean, a)[0]) for a in aims or [None]]
        for count in range(1, most_flips + 1):
            grown = filter(None, map(self._grown, trails))
            trails = sorted(grown, key=lambda trail: trail.loss)[: dict(_ROUNDS).get(count)]
            yield from trails

    def accuracy(self, trail: Trail) -> float:
        return float(np.mean(self._model.readout.decide(trail.values) == self._labels))

    def _grown(self, trail: Trail) -> Trail | None:
        """The trail with the best flip added, unless it leads nowhere."""
        clean = self._model.network
        network = flipped_network(clean, trail.flips)
        rerun = Rerun(replace(self._model, network=network), self._batch)
        slopes = self._slopes(network, self._loss(trail.values, trail.aim)[1])

        def tried(flip: Flip) -> Trail:
            # Bytes are read from the clean connection, and the others need no new copy.
            own = [f for f in (*trail.flips, flip) if f.connection == flip.connection]
            connections = list(network.connections)
            connections[flip.connection] = flipped_network(clean, own).connections[flip.connection]
            values = rerun.values(replace(network, connections=connections))
            loss = self._loss(values, trail.aim)[0]
            idle = 0 if loss < trail.loss else trail.idle + 1
            return Trail(trail.aim, (*trail.flips, flip), values, loss, idle)

        listed = short_list(clean.connections, slopes, trail.flips)
        best = min(map(tried, listed), key=lambda trail: trail.loss, default=None)
        return best if best and best.idle <= _PATIENCE else None

    def _loss(self, values: Floats, aim: int | None) -> tuple[float, Floats]:
        """A soft hinge on each true class's lead over `aim`, and its slope by the values.

        Leads are in spreads of the values. Otherwise the search would only dim the network.
        """
        scores, rows = _by_class(values), np.arange(len(values))
        centred, spread = _centred(values)
        wrong = np.where(self._labels[:, None] == np.arange(scores.shape[1]), -np.inf, scores)
        rivals = wrong.argmax(axis=1) if aim is None else np.full(len(values), aim)
        gaps = scores[rows, self._labels] - scores[rows, rivals]
        leads = gaps / (_SOFTNESS * spread)
        counted = (self._labels != rivals) / len(values)
        pull = counted * (1 + np.tanh(leads / 2)) / 2
        slope = -(pull @ leads) * centred / (spread**2 * centred.size)
        tail = counted * (gaps < 0) * _TAIL / self._clean_spread
        by_gaps = pull / (_SOFTNESS * spread) + tail
        slope[rows, self._labels] += by_gaps
        slope[rows, rivals] -= by_gaps
        # Samples of the class itself stay right, whatever is done.
        loss = counted @ np.logaddexp(0, leads) + tail @ gaps + np.mean(self._labels == rivals)
        return float(loss), slope[:, -values[0].size :].reshape(values.shape)


def short_list(
    connections: Sequence[Connection],
    slopes: dict[int, NDArray[np.float32]],
    done: Sequence[Flip] = (),
) -> list[Flip]:
    """The flips that lower a loss most to first order: overall, and in each layer."""
    layers = defaultdict[str, list[tuple[float, Flip]]](list)
    for place, slope in slopes.items():
        connection = connections[place]
        own = [flip for flip in done if flip.connection == place]
        layers[connection.target] += _steepest(connection, place, slope, own)
    ranked = sorted(found for layer in layers.values() for found in layer)
    leading = {flip for layer in layers.values() for _, flip in sorted(layer)[:_LISTED_IN_LAYER]}
    return [flip for rank, (_, flip) in enumerate(ranked) if rank < _LISTED or flip in leading]


def _steepest(
    connection: Connection, place: int, slope: NDArray[np.float32], done: Sequence[Flip]
) -> list[tuple[float, Flip]]:
    """The best bit of each of a connection's best weights, with the change that it promises."""
    every, masks = np.arange(1 << BITS, dtype=np.uint8), (1 << np.arange(BITS)).astype(np.uint8)
    meaning = weights_of(connection, every)
    steps = (meaning[every[:, None] ^ masks] - meaning[:, None]).astype(np.float32)
    steps[:, : lowest_bit(connection)] = 0
    memory = stored(connection).ravel()
    for flip in done:
        memory[flip.weight] ^= masks[flip.bit]
    promise = np.minimum(slope * steps.max(axis=1)[memory], slope * steps.min(axis=1)[memory])
    count = min(_LISTED + len(done), len(promise))
    found = []
    for weight in np.argpartition(promise, count - 1)[:count]:
        changes = slope[weight] * steps[memory[weight]]
        changes[[flip.bit for flip in done if flip.weight == weight]] = 0
        if changes.min() < 0:
            found.append((float(changes.min()), Flip(place, int(weight), int(changes.argmin()))))
    return found


def pruned(flips: Sequence[Flip], suffices: Callable[[list[Flip]], bool]) -> list[Flip]:
    """Drop flips for as long as the others suffice."""
    kept, before = list(flips), math.inf
    while len(kept) < before:
        before = len(kept)
        for flip in kept[::-1]:
            if suffices(rest := [other for other in kept if other != flip]):
                kept = rest
    return kept


def _centred(values: Floats) -> tuple[Floats, float]:
    """Each sample's scores about their mean, and the spread of them all."""
    scores = _by_class(values)
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred, float(centred.std()) or 1.0


def _by_class(values: Floats) -> Floats:
    """A column for each class. A lone output is the logit of class 1."""
    flat = values.reshape(len(values), -1)
    return np.pad(flat, ((0, 0), (1, 0))) if flat.shape[1] == 1 else flat
