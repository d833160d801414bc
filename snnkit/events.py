"""Events, and `Recording`: events with the sensor that saw them and the time that they cover."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import DataError, OptionError

EVENT = np.dtype([("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", np.int8)])
Events = NDArray[Any]
"""An array of `EVENT`, as in tonic: sorted by `t` in microseconds, `p` 1 for ON and 0 for OFF,
and the origin at the top left."""
Size = tuple[int, int]
"""A sensor's width and height."""

MAX_SIDE = 8192
"""No event camera comes near this, so a larger size is a misread file."""
MAX_TIME_US = 2**61
"""Times stay within this either side of zero, so that no difference of two overflows."""
TIME_UNITS_US = {"ns": Decimal("0.001"), "us": Decimal(1), "ms": Decimal(1000), "s": Decimal(10**6)}


@dataclass(frozen=True, eq=False)
class Recording:
    """`events` from a sensor of `size`, that cover the time from `start_us` up to `stop_us`.

    Silence at either end is part of a recording, so the span is not that of its events. This
    trusts its arguments; `Recording.of` checks them.
    """

    events: Events
    size: Size
    start_us: int
    stop_us: int

    @classmethod
    def of(
        cls,
        events: Any,
        size: Size | None = None,
        start_us: int | None = None,
        stop_us: int | None = None,
    ) -> Recording:
        """Check events, and take what is not given of the size and span from them."""
        checked = as_events(events)
        seen = extent(checked)
        size = check_size(seen if size is None else size)
        if seen[0] > size[0] or seen[1] > size[1]:
            raise DataError(
                f"events reach x = {seen[0] - 1}, y = {seen[1] - 1}, "
                f"outside a sensor of {size[0]} x {size[1]}"
            )
        times = checked["t"]
        if start_us is None:
            start_us = int(times[0]) if len(times) else min(0, stop_us or 0)
        if stop_us is None:
            stop_us = int(times[-1]) + 1 if len(times) else start_us
        if stop_us < start_us or (len(times) and not start_us <= times[0] <= times[-1] < stop_us):
            raise DataError(f"the span {start_us} to {stop_us} us does not hold its events")
        return cls(checked, size, int(start_us), int(stop_us))

    @classmethod
    def joined(cls, chunks: Iterable[Recording]) -> Recording:
        """One recording from one or more chunks that follow each other."""
        parts = list(chunks)
        if len(parts) == 1:
            return parts[0]
        # As bytes, since NumPy copies a structured array field by field.
        events = np.concatenate([np.ascontiguousarray(p.events).view(np.uint8) for p in parts])
        size = max(p.size[0] for p in parts), max(p.size[1] for p in parts)
        return cls(events.view(EVENT), size, parts[0].start_us, parts[-1].stop_us)

    def __len__(self) -> int:
        return len(self.events)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Recording)
            and (self.size, self.start_us, self.stop_us)
            == (other.size, other.start_us, other.stop_us)
            and np.array_equal(self.events, other.events)
        )

    @property
    def duration_us(self) -> int:
        return self.stop_us - self.start_us

    def between(self, start_us: int, stop_us: int) -> Recording:
        """The part from `start_us` up to `stop_us` on the recording's own clock, as a view."""
        times = self.events["t"]
        # Not searchsorted, which first copies a strided array.
        first, stop = bisect_left(times, start_us), bisect_left(times, stop_us)
        return Recording(self.events[first:stop], self.size, start_us, stop_us)

    def with_events(self, events: Events) -> Recording:
        """The same sensor and span, with events that are known to fit them."""
        return replace(self, events=events)


def make_events(x: ArrayLike, y: ArrayLike, t: ArrayLike, p: ArrayLike) -> Events:
    """Check columns and pack them, in time order. `p` is 0 and 1, or -1 and 1."""
    columns = dict(zip("xytp", np.broadcast_arrays(*map(np.atleast_1d, (x, y, t, p))), strict=True))
    if columns["t"].ndim != 1:
        raise DataError(f"events must be a flat list, got shape {columns['t'].shape}")
    _check_columns(columns)
    events = np.empty(len(columns["t"]), EVENT)
    for name, column in columns.items():
        events[name] = column > 0 if name == "p" else column
    return _sorted(events)


def as_events(events: Any) -> Events:
    """Check a structured array with `x`, `y`, `t` and `p`. One that is right is not copied."""
    names = getattr(getattr(events, "dtype", None), "names", None) or ()
    if not set("xytp") <= set(names):
        found = f"fields {', '.join(names)}" if names else type(events).__name__
        raise DataError(f"events must be a structured array with x, y, t and p, got {found}")
    if events.dtype != EVENT or events.ndim != 1 or events["p"].min(initial=0) < 0:
        return make_events(*(events[name] for name in "xytp"))
    _check_columns({name: events[name] for name in "xytp"})
    return _sorted(np.ascontiguousarray(events))


def as_recording(sample: Any, size: Size) -> Recording:
    """A `Recording` as it is, or bare events as seen by a sensor of `size`."""
    return sample if isinstance(sample, Recording) else Recording.of(sample, size)


def extent(events: Events) -> Size:
    """The smallest sensor that holds `events`."""
    return int(events["x"].max(initial=0)) + 1, int(events["y"].max(initial=0)) + 1


def check_size(size: Iterable[int]) -> Size:
    """Check a sensor's width and height. A third number, tonic's polarities, is dropped."""
    sides = [int(side) for side in size]
    if len(sides) not in (2, 3) or not all(1 <= side <= MAX_SIDE for side in sides[:2]):
        given = " x ".join(map(str, sides))
        raise DataError(f"a sensor's width and height must be from 1 to {MAX_SIDE}, got {given}")
    return sides[0], sides[1]


def parse_time_us(text: str) -> int:
    """Read a time with its unit, such as `5ms`, as whole microseconds."""
    match = re.fullmatch(
        r"\s*(\d+\.?\d*|\.\d+)\s*(us|ms|s)\s*", text.casefold().replace("\u03bc", "u")
    )
    if not match:
        raise OptionError(f"a time needs a number and a unit (us, ms or s), got {text!r}")
    time_us = Decimal(match[1]) * TIME_UNITS_US[match[2]]
    if time_us > MAX_TIME_US or time_us % 1:
        raise OptionError(f"a time must be whole microseconds, and below 2**61, got {text!r}")
    return int(time_us)


def format_time(time_us: int) -> str:
    """The shortest exact spelling that `parse_time_us` reads."""
    unit = next(u for u in ("s", "ms", "us") if not time_us % TIME_UNITS_US[u])
    return f"{time_us // int(TIME_UNITS_US[unit])}{unit}"


def _check_columns(columns: dict[str, NDArray[Any]]) -> None:
    bounds = {"x": (0, MAX_SIDE - 1), "y": (0, MAX_SIDE - 1), "t": (-MAX_TIME_US, MAX_TIME_US)}
    for name, column in columns.items():
        low, high = bounds.get(name, (-1, 1))
        if column.dtype.kind not in "biuf":
            raise DataError(f"an event's {name} must be a number, got {column.dtype.name}")
        for extreme in (column.min(initial=0).item(), column.max(initial=0).item()):
            if not low <= extreme <= high:
                raise DataError(f"an event's {name} must be from {low} to {high}, got {extreme}")
        if column.dtype.kind == "f" and (broken := column % 1 != 0).any():
            unit = " of microseconds" if name == "t" else ""
            raise DataError(
                f"an event's {name} must be a whole number{unit}, got {column[broken][0]}"
            )


def _sorted(events: Events) -> Events:
    times = events["t"]
    return events[np.argsort(times, kind="stable")] if (times[1:] < times[:-1]).any() else events
