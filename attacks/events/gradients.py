"""The gradient of a model's loss by events: what one more would do, at any time and pixel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks import lanes
from snnkit.attacks.events.cells import Cells, Edges
from snnkit.attacks.target import Answers, Target
from snnkit.datasets.simulator.lanes import GREY_PER_EVENT
from snnkit.encoding import BinFrames, EventFrames, Framed, TimeBins
from snnkit.encoding.lanes import area_resize
from snnkit.errors import OptionError
from snnkit.events import Recording
from snnkit.filters import apply

Slope = NDArray[np.float32]
_LANE_GREY = GREY_PER_EVENT / 255


class EventGradient(NamedTuple):
    """`slope` is by the count of each of `cells`, flat. `seen` is what the filters let through."""

    cells: Cells
    slope: Slope
    seen: Recording
    answer: Answers


class _Window(NamedTuple):
    """One run's share of the slope, `[frame, polarity, row, column]`, and its edges."""

    times: Edges
    rows: Edges
    columns: Edges
    slope: Slope


def by_events(target: Target, recording: Recording, cells: Cells | None = None) -> EventGradient:
    """Differentiate at what the filters leave of `recording`. It takes one query.

    The slope is that of an event which gets through. Windows that follow the events (by count or
    by attention) are held still; give the `cells` of an earlier call to compare slopes.
    """
    from snnkit.attacks import twin

    model = target.victim.model
    encoder, seen = model.encoder, apply(model.filters, recording)
    grid = encoder.framer if isinstance(encoder, Framed) else encoder
    grid = grid.bins if isinstance(grid, BinFrames) else grid
    if not isinstance(grid, TimeBins | EventFrames | lanes.LaneEvents):
        raise OptionError("a gradient by events needs a model that takes time bins or event frames")
    pieces = list(grid.windows(seen))
    if isinstance(encoder, Framed):
        slope, answer = twin.by_images(target, encoder.coder, encoder.framer(pieces))
    else:
        slope, answer = twin.by_spikes(target, grid(pieces))
    if isinstance(grid, TimeBins):
        windows, full = list(_of_bins(grid, pieces, slope)), math.inf if grid.sends_graded else 1
    elif isinstance(grid, EventFrames):
        windows, full = list(_of_frames(grid, pieces, slope)), math.inf
    else:
        windows, full = [_of_lanes(seen, slope)], math.ceil(1 / _LANE_GREY)
    cells = cells or _common_cells(recording, windows, full)
    return EventGradient(cells, _summed(windows, cells).ravel(), seen, answer)


def _of_bins(bins: TimeBins, pieces: list[Recording], slopes: Slope) -> Iterator[_Window]:
    for piece, slope in zip(pieces, slopes.reshape(len(pieces), -1, *bins.shape), strict=True):
        slope = slope.sum(axis=0, keepdims=True) if bins.held else slope
        yield _Window(_even(piece.start_us, piece.duration_us, len(slope)), *_area(bins), slope)


def _of_frames(frames: EventFrames, pieces: list[Recording], slopes: Slope) -> Iterator[_Window]:
    signs = np.array([-1 if frames.polarity == "signed" else 1, 1], np.float32).reshape(2, 1, 1)
    for piece, slope in zip(pieces, _unscaled(frames, pieces, slopes), strict=True):
        if frames.events is None:
            times = _even(piece.start_us, piece.duration_us, frames.channels)
        else:
            firsts = np.minimum(_even(0, frames.events, frames.channels), len(piece))
            times = np.r_[piece.events["t"], piece.stop_us][firsts]
            times[0] = piece.start_us
        planes = slope.reshape(frames.channels, -1, *frames.shape[1:]) * signs
        yield _Window(times, *_area(frames, *frames.corner(piece)), planes)


def _of_lanes(view: Recording, slope: Slope) -> _Window:
    width, height = view.size
    # Enlarging by area is the transpose of shrinking, but for the ratio of the areas.
    by_pixel = area_resize(slope, view.size) * (_LANE_GREY * slope.size / (width * height))
    times = _even(view.start_us, view.duration_us, 1)
    return _Window(times, _even(0, height, height), _even(0, width, width), by_pixel)


def _unscaled(frames: EventFrames, pieces: list[Recording], slopes: Slope) -> NDArray[Any]:
    """From the slope by scaled planes to that by counts. A plane's busiest pixel dims the rest."""
    slopes = slopes.reshape(len(pieces), frames.shape[0], -1)
    if not frames.peak:
        return slopes
    grey, gain = (128, 127 / 255) if frames.polarity == "signed" else (0, 1)
    counts = replace(frames, peak=0)(pieces).reshape(slopes.shape) - grey
    busiest = np.abs(counts).max(axis=2, keepdims=True, initial=1)
    dimming = (slopes * counts).sum(axis=2, keepdims=True) / busiest
    slopes = slopes - dimming * np.sign(counts) * (np.abs(counts) == busiest)
    return np.asarray(slopes * (gain * frames.peak / busiest), np.float32)


def _area(grid: TimeBins | EventFrames, left: int = 0, top: int = 0) -> tuple[Edges, Edges]:
    (width, height), (rows, columns) = grid.view, grid.shape[-2:]
    return _even(top, height, rows), _even(left, width, columns)


def _even(start: int, length: int, parts: int) -> Edges:
    """The edges of the parts, if `i` from the start is in part `i * parts // length`."""
    return start - (-np.arange(parts + 1, dtype=np.int64) * length // parts)


def _common_cells(recording: Recording, windows: list[_Window], full: float) -> Cells:
    """Cut the whole recording wherever any window has an edge."""
    width, height = recording.size
    spans = (recording.start_us, recording.stop_us), (0, height), (0, width)
    times, rows, columns = (
        np.unique(np.concatenate([span, *(window[axis] for window in windows)]).clip(*span))
        for axis, span in enumerate(spans)
    )
    return Cells(times, rows, columns, full)


def _summed(windows: list[_Window], cells: Cells) -> Slope:
    total = np.zeros(cells.shape, np.float32)
    for window in windows:
        slope, box = window.slope, [slice(None)] * 4
        for axis, own, common in zip((0, 2, 3), window[:3], cells[:3], strict=True):
            starts = np.asarray(common)[:-1]
            box[axis] = slice(*np.searchsorted(starts, own[[0, -1]]))
            parts = np.searchsorted(own, starts[box[axis]], "right") - 1
            if not np.array_equal(parts, np.arange(slope.shape[axis])):
                slope = slope.take(parts, axis)
        total[tuple(box)] += slope
    return total
