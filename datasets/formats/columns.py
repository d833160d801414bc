"""Tables of events: which column is which, the unit of time, and the coding of polarity."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.formats.contents import Source
from snnkit.errors import DataError, OptionError
from snnkit.events import MAX_TIME_US, TIME_UNITS_US, Events, make_events

Block = Mapping[str, NDArray[Any]]
"""Some rows of the columns `x`, `y`, `t` and, if there is one, `p`."""

_UNITS = {
    "ns": "ns|nsecs?|nanoseconds?",
    "us": "[u\u03bc]s|[u\u03bc]secs?|microseconds?",
    "ms": "ms|msecs?|milliseconds?",
    "s": "s|secs?|seconds?",
}
_PIXELS = "(?:s|px|pixels?|pos|coord|addr)?"
_ROLES = {
    "x": f"x{_PIXELS}|col|column",
    "y": f"y{_PIXELS}|row",
    # "ts" and "times" are plurals, and say nothing of seconds.
    "t": f"ts|times|timestamps|(?:t|ts|time|timestamp)(?:in)?(?:{'|'.join(_UNITS.values())})?",
    "p": r"(?:p|ps|pol|polarity|polarities|on)\d*",
}


class Layout(NamedTuple):
    """The place of each of `x`, `y`, `t` and perhaps `p` among a table's columns."""

    places: dict[str, int]
    time_unit: str


def role_of(name: str) -> str | None:
    """Which of `x`, `y`, `t` and `p` a column's name stands for."""
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, letters)), None)


def unit_in(name: str) -> str | None:
    """The unit that ends a name such as `t_us`, `Time (s)` or `timeMs`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold())
    last = words[-1] if words else ""
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, last)), None)


def column_names(columns: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """Check the user's names for a table's columns, such as `t,x,y,p`."""
    if columns is None:
        return None
    names = tuple(columns.replace(",", " ").split() if isinstance(columns, str) else columns)
    roles = sorted(role_of(name) or "?" for name in names if name != "_")
    if "".join(roles) not in ("txy", "ptxy"):
        raise OptionError(
            f"columns must name x, y, t and perhaps p once each, with _ for any other, "
            f"got {','.join(names)!r}"
        )
    return names


def names_events(names: Iterable[str]) -> bool:
    return {"x", "y", "t"} <= set(map(role_of, names))


def layout_of(
    source: Source, names: Sequence[str], unit: str | None = None, usual_unit: str | None = None
) -> Layout:
    """Lay out columns called `names`, which are empty where the file has none.

    The file may state a `unit` apart from the names. `usual_unit` is the format's convention.
    """
    given = source.columns or names
    if source.columns and len(given) != len(names):
        raise DataError(f"it has {len(names)} columns, and --columns names {len(given)}")
    roles = [role_of(name) for name in given]
    unknown = [name for name, role in zip(given, roles, strict=True) if name and not role]
    # Polarity under an unknown name would else be dropped without a word.
    unsure = unknown and "p" not in roles and not source.columns
    if unsure or any(roles.count(role) != 1 for role in "xyt") or roles.count("p") > 1:
        found = f"are {', '.join(map(repr, names))}" if any(names) else "have no names"
        raise DataError(
            f"its {len(names)} columns {found}: say which are x, y, t and p with --columns, "
            "such as t,x,y,p (_ skips one)"
        )
    places = {role: place for place, role in enumerate(roles) if role}
    stated = unit_in(given[places["t"]]) or unit_in(names[places["t"]]) or unit
    if stated and source.time_unit not in (None, stated):
        raise DataError(f"it says that its times are in {stated}, not {source.time_unit}")
    if not (unit := stated or source.time_unit or usual_unit):
        raise DataError("it does not state its unit of time: give --time-unit s, ms, us or ns")
    return Layout(places, unit)


def usual_unit(names: Sequence[str], dtypes: Iterable[np.dtype[Any]]) -> str | None:
    """Whole times in an array's named field are microseconds, as in tonic. Others vary."""
    kinds = {dtype.kind for name, dtype in zip(names, dtypes, strict=True) if role_of(name) == "t"}
    return "us" if kinds and kinds <= set("iu") else None


def events_of(blocks: Iterable[Block], time_unit: str, offset: int = 0) -> Iterator[Events]:
    """Check and pack blocks of columns. `offset` is added to times, in their own unit."""
    from_one, negative, zero = None, False, False
    for block in blocks:
        if not len(block["t"]):
            continue
        for name, column in block.items():
            if column.dtype.kind not in "biuf" or column.ndim != 1:
                raise DataError(f"an event's {name} must be one number, got {column.dtype}")
        p = block.get("p", np.ones(1, np.int8))
        if from_one is None:  # MATLAB's users count polarity from 1
            from_one = p.min() >= 1 and p.max() == 2
        if from_one and p.min() < 1:
            raise DataError(f"its polarities are 1 and 2, but also {p.min()}")
        negative, zero = negative or p.min() == -1, zero or not p.all()
        if negative and zero:
            raise DataError("its polarities include both -1 and 0, and only one can mean OFF")
        t = _microseconds(block["t"], time_unit) + int(offset * TIME_UNITS_US[time_unit])
        yield make_events(block["x"], block["y"], t, p - 1 if from_one else p)


def _microseconds(times: NDArray[Any], unit: str) -> NDArray[Any]:
    scale = TIME_UNITS_US[unit]
    for extreme in (times.min().item(), times.max().item()):
        if not abs(extreme) <= min(int(MAX_TIME_US / scale), 2**63 - 1000):
            raise DataError(f"an event's time cannot be {extreme} {unit}")
    if times.dtype.kind == "f":
        if scale > 1:
            times, scale = (
                np.floor(times.astype(np.float64) * int(scale) + 0.5),
                TIME_UNITS_US["us"],
            )
        elif (broken := times % 1 != 0).any():
            raise DataError(f"a time of {times[broken][0]} {unit} is not whole: is the unit right?")
    whole = times.astype(np.int64)
    return np.asarray(whole * int(scale) if scale >= 1 else (whole + 500) // 1000)
