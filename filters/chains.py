"""Filters by name, and several in a row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from snnkit import specs
from snnkit.errors import OptionError
from snnkit.events import Recording
from snnkit.filters.base import Chunks, Filter, opened
from snnkit.filters.mask import Mask
from snnkit.filters.neighbours import BackgroundActivity, SpatioTemporalCorrelation
from snnkit.filters.pixels import HotPixel, Refractory
from snnkit.filters.selection import Sample
from snnkit.filters.surge import Surge

FILTERS: dict[str, type[Filter]] = {
    kind.name: kind
    for kind in (BackgroundActivity, SpatioTemporalCorrelation, Mask, HotPixel, Refractory, Surge)
}

Filters = str | Filter | Iterable[str | Filter]
"""One filter or several, each built or as its SPEC."""


def parse(spec: str) -> Filter:
    """The filter that a SPEC such as `baf:s=1,t=5ms` names. `str` of a filter gives its SPEC."""
    return specs.parse(spec, FILTERS, "filter")


def chain(filters: Filters) -> tuple[Filter, ...]:
    """`filters`, all built. In text, `+` joins SPECs, and `none` is no filter."""
    if isinstance(filters, str):
        return () if filters.strip().casefold() == "none" else tuple(map(parse, filters.split("+")))
    if isinstance(filters, Filter):
        return (filters,)
    if not isinstance(filters, Iterable) or isinstance(filters, bytes):
        raise OptionError(f"a filter must be a SPEC or a Filter, got {type(filters).__name__}")
    return tuple(built for item in filters for built in chain(item))


def spelt(filters: Filters) -> str:
    """The text that `chain` reads as `filters`."""
    return "+".join(map(str, chain(filters))) or "none"


def merged(filters: Filters, own: Filters) -> tuple[Filter, ...]:
    """Add `filters` to a chain that is there already, and keeps its order.

    One that is in `own` is not added again: it marks the place that the next ones go after.
    """
    kept = rest = chain(own)
    steps: list[Filter] = []
    for step in chain(filters):
        if step in rest:
            after = rest.index(step) + 1
            steps += rest[:after]
            rest = rest[after:]
        elif step not in kept:
            steps.append(step)
    return (*steps, *rest)


def apply(filters: Filters, sample: Sample) -> Sample:
    """Put a recording, or bare events, through each filter in turn."""
    for step in chain(filters):
        sample = step(sample)
    return sample


def stream(filters: Filters, chunks: Chunks) -> Iterator[Recording]:
    """Put chunks through each filter in turn. Joined, the results equal `apply` on the whole.

    If `chunks` is a function that gives them afresh, memory is bounded even with a mask filter.
    """
    for step in chain(filters):
        chunks = partial(step.stream, chunks) if callable(chunks) else step.stream(chunks)
    return opened(chunks)
