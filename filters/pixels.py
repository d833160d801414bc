"""Causal filters that judge an event by its own pixel's past: refractory and hot-pixel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snnkit.engine.jit import kernel
from snnkit.events import Events, Size
from snnkit.filters.base import MAX_COUNT, MAX_PERIOD_US, NEVER_US, CausalFilter, PixelMap, State
from snnkit.filters.selection import Keep
from snnkit.specs import keyed


@dataclass(frozen=True, eq=False)
class Refractory(CausalFilter):
    """Drop an event that comes less than `period_us` after the last one kept from its pixel."""

    name = "refractory"
    period_us: int = keyed("t", 1_000)

    def __post_init__(self) -> None:
        self._check(period_us=(0, MAX_PERIOD_US))

    def start(self) -> State:
        return _PixelTimes(_refractory, self.period_us)


@dataclass(frozen=True, eq=False)
class HotPixel(CausalFilter):
    """Silence a pixel while it keeps firing more often than once in `period_us`.

    Each pixel is a leaky bucket. An event adds 1, kept or not, and 1 drains in each `period_us`.
    An event is dropped if it leaves the level above `burst`. The level stops at twice that, so a
    pixel that calms down is soon heard again.
    """

    name = "hot"
    period_us: int = keyed("t", 10_000)
    burst: int = keyed("n", 50)

    def __post_init__(self) -> None:
        self._check(period_us=(1, MAX_PERIOD_US), burst=(1, MAX_COUNT))

    def start(self) -> State:
        return _PixelTimes(_leaky_bucket, self.period_us, self.burst * self.period_us)


class _PixelTimes(State):
    """One time for each pixel, which a kernel reads and updates."""

    def __init__(self, run: Callable[..., None], *settings: int) -> None:
        self._run, self._settings, self._times = run, settings, PixelMap(NEVER_US)

    def _advance(self, events: Events, size: Size, keep: Keep) -> None:
        self._run(events, self._times.covering(size), keep, *self._settings)


@kernel
def _refractory(events: Events, ready_us: NDArray[np.int64], keep: Keep, period_us: int) -> None:
    for i in range(len(events)):
        now, pixel = events[i]["t"], (events[i]["y"], events[i]["x"])
        keep[i] = now >= ready_us[pixel]
        ready_us[pixel] = max(ready_us[pixel], now + period_us if keep[i] else NEVER_US)


@kernel
def _leaky_bucket(
    events: Events, empty_us: NDArray[np.int64], keep: Keep, period_us: int, limit_us: int
) -> None:
    # A level is held as the time at which it will have drained, which is exact in integers.
    for i in range(len(events)):
        now, pixel = events[i]["t"], (events[i]["y"], events[i]["x"])
        level_us = max(empty_us[pixel] - now, 0) + period_us
        keep[i] = level_us <= limit_us
        empty_us[pixel] = now + min(level_us, 2 * limit_us)
