"""The DVS-Attacks that light a fixed pattern of pixels: Frame, Corner, Dash and MF-aware Dash."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.attacks.base import MAX_QUERIES, EventAttack
from snnkit.attacks.changes import MAX_DURATION_US, edited, evenly
from snnkit.engine.jit import kernel
from snnkit.errors import OptionError
from snnkit.events import EVENT, MAX_SIDE, Events, Recording, Size, make_events

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

STRIDES_A_SIDE = 32
"""This gives the authors' strides: 1 on N-MNIST's 34 pixels, and 4 on DvsGesture's 128."""
_OFF, _ON = 0, 1


class Stroke(NamedTuple):
    """Pixels of one row that fire in every step, and the columns that they go at each move."""

    row: int
    columns: range
    polarities: tuple[int, ...] = (_OFF, _ON)
    drift: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Pattern(EventAttack):
    """Adds an event to some pixels at the start of each step of `step_us`."""

    step_us: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(step_us=(1, MAX_DURATION_US))

    def _steps(self, sample: Recording) -> int:
        return -(-sample.duration_us // self.step_us)

    def _lit(
        self, sample: Recording, cells: Events, steps: NDArray[np.int64], shifts: NDArray[np.int64]
    ) -> Events:
        """`cells` in each of `steps`, moved right by that step's shift, within the budget."""
        events = np.empty(len(cells) * len(steps), EVENT)
        count = _stamp(
            cells, sample.start_us + steps * self.step_us, shifts, sample.size[0], events
        )
        if self.budget is not None and count > self.budget:
            return events[evenly(self.budget, count)]
        return events[:count]


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame(Pattern):
    """Lights the sensor's outermost pixels."""

    name = "frame"
    asks = False

    def most_added(self, sample: Recording) -> int:
        width, height = sample.size
        border = width * height - max(width - 2, 0) * max(height - 2, 0)
        return 2 * border * self._steps(sample)

    def propose(self, target: Target) -> Recording:
        self.check_length(sample := target.sample)
        border = np.ones(sample.size[::-1], np.bool_)
        border[1:-1, 1:-1] = False
        rows, columns = np.nonzero(border)
        cells = _cells(rows, columns, (_OFF, _ON))
        steps = np.arange(self._steps(sample))
        return edited(sample, self._lit(sample, cells, steps, 0 * steps))


@dataclass(frozen=True, eq=False, kw_only=True)
class Search(Pattern):
    """Tries a stroke at the top left, bottom left, top right and bottom right, until one fools.

    After each four, its reach from the side grows by `stride`. After the furthest, the rows move
    in by `stride`, until `rows` of them have been tried at the top and as many at the bottom.
    """

    stride: int | None = None
    rows: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(stride=(1, MAX_SIDE), rows=(1, MAX_SIDE))

    def most_added(self, sample: Recording) -> int:
        return _strokes(self, sample.size)[1] * self._steps(sample)

    def propose(self, target: Target) -> Recording:
        return target.first_fooling(self.candidates(target.sample))

    def candidates(self, sample: Recording) -> Iterator[Events]:
        """The events that each try adds to the clean sample, in order."""
        self.check_length(sample)
        strokes, _ = _strokes(self, sample.size)
        steps, moves = self._schedule(np.arange(self._steps(sample)))
        return (self._lit(sample, _cells_of(s), steps, s.drift * moves) for s in strokes)

    def _schedule(self, steps: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The steps in which the stroke is lit, and how often it has moved by each."""
        return steps, 0 * steps

    def _furthest(self, width: int) -> int:
        return width // 2

    @abstractmethod
    def _stroke(self, row: int, reach: int, left: bool, width: int) -> Stroke:
        """What is lit at one position. It may overhang the sensor."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Corner(Search):
    """Lights a line that grows from a corner, up to the whole row."""

    name = "corner"
    rows: int = 1

    def _furthest(self, width: int) -> int:
        return width

    def _stroke(self, row: int, reach: int, left: bool, width: int) -> Stroke:
        return Stroke(row, range(reach) if left else range(width - reach, width))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dash(Search):
    """Lights two pixels side by side."""

    name = "dash"

    def _stroke(self, row: int, reach: int, left: bool, width: int) -> Stroke:
        first = reach - 1 if left else width - reach
        return Stroke(row, range(first, first + 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskAwareDash(Dash):
    """A dash of one polarity that moves on every `th` steps, to stay under a mask filter."""

    name = "mf-dash"
    th: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(th=(2, MAX_DURATION_US))

    def _schedule(self, steps: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lit = steps[(steps % self.th != 0) | (steps == 0)]  # a move takes a step
        return lit, lit // self.th

    def _stroke(self, row: int, reach: int, left: bool, width: int) -> Stroke:
        columns = super()._stroke(row, reach, left, width).columns
        return Stroke(row, columns, (_OFF,), 2) if left else Stroke(row, columns, (_ON,), -2)


@lru_cache(maxsize=32)
def _strokes(search: Search, size: Size) -> tuple[tuple[Stroke, ...], int]:
    """Each position once, less any off a tiny sensor, and the most events in a step of one."""
    width, height = size
    across, down = (search.stride or max(1, round(side / STRIDES_A_SIDE)) for side in size)
    insets = range(0, (height + 1) // 2, down)[: search.rows]
    reaches = range(2, max(2, search._furthest(width)) + 1, across)
    if (count := 4 * len(insets) * len(reaches)) > MAX_QUERIES:
        raise OptionError(
            f"attack {search.name} would try {count:,} positions, and the most is "
            f"{MAX_QUERIES:,}; raise stride or lower rows"
        )
    strokes = (
        search._stroke(row, reach, left, width)
        for inset, reach, left in product(insets, reaches, (True, False))
        for row in (inset, height - 1 - inset)
    )
    clipped = (
        s._replace(columns=range(max(s.columns.start, 0), min(s.columns.stop, width)))
        for s in strokes
    )
    kept = tuple(dict.fromkeys(s for s in clipped if s.columns))
    return kept, max(len(s.columns) * len(s.polarities) for s in kept)


@lru_cache(maxsize=2048)
def _cells_of(stroke: Stroke) -> Events:
    return _cells(stroke.row, np.array(stroke.columns), stroke.polarities)


def _cells(rows: ArrayLike, columns: ArrayLike, polarities: Iterable[int]) -> Events:
    """One step's events."""
    y, x, p = np.broadcast_arrays(rows, columns, np.array(polarities)[:, None])
    return make_events(x.ravel(), y.ravel(), 0, p.ravel())


@kernel
def _stamp(
    cells: Events, times: NDArray[np.int64], shifts: NDArray[np.int64], width: int, out: Events
) -> int:
    count = 0
    for step in range(len(times)):
        for cell in cells:
            x = cell.x + shifts[step]
            if 0 <= x < width:
                event = out[count]
                event.x, event.y, event.t, event.p = x, cell.y, times[step], cell.p
                count += 1
    return count
