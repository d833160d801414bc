"""`Cells`: a recording's time and sensor, cut into boxes whose events an encoder takes alike."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.events import EVENT, Events

Edges = NDArray[np.int64]
Indices = NDArray[np.intp]


class Cells(NamedTuple):
    """Rising edges, the last of which closes the last box. Each box has an OFF and an ON cell.

    A cell is `full` at so many events, and further ones change nothing.
    """

    times: Edges
    rows: Edges
    columns: Edges
    full: float

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.times) - 1, 2, len(self.rows) - 1, len(self.columns) - 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, events: Events) -> Indices:
        """The flat index of each event's cell."""
        frame, row, column = (
            np.searchsorted(edges, events[axis], "right") - 1
            for edges, axis in ((self.times, "t"), (self.rows, "y"), (self.columns, "x"))
        )
        return np.asarray(np.ravel_multi_index((frame, events["p"], row, column), self.shape))

    def events_in(self, cells: Indices, rng: np.random.Generator) -> Events:
        """An event anywhere in each of `cells`, in their order."""
        frame, polarity, row, column = np.unravel_index(cells, self.shape)
        events = np.empty(len(cells), EVENT)
        events["p"] = polarity
        for axis, edges, index in zip("tyx", self[:3], (frame, row, column), strict=True):
            events[axis] = rng.integers(edges[index], edges[index + 1])
        return events


def ranks(groups: NDArray[Any]) -> Indices:
    """For each item, how many before it are of its group."""
    order = np.argsort(groups, kind="stable")
    found = np.empty(len(groups), np.intp)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found


def in_order(events: Events) -> Events:
    return events[np.argsort(events["t"], kind="stable")]
