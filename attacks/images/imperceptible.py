"""`imperceptible`: a greedy black-box search that hides its changes where contrast is high.

It is algorithm 23 of Marchisio's thesis, with the distance of its equations 7.1 and 7.2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.base import MAX_QUERIES
from snnkit.attacks.images.base import ImageAttack
from snnkit.attacks.images.corruption import (
    Pair,
    check_numbers,
    check_window,
    in_raw_units,
    window_in,
)
from snnkit.attacks.images.pixels import Distance, Image, Pixels
from snnkit.errors import OptionError

if TYPE_CHECKING:
    from snnkit.attacks.target import Target

_JUST_INSIDE = 1 - 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class Imperceptible(ImageAttack):
    """Each round tries every value of a window a `step` up and down, and moves the best `pixels`.

    It ends before the perceptual distance would pass `distance`, or the runs of the model
    `queries`. Unless `at` places it, the window is central.
    """

    name = "imperceptible"

    distance: float = 22.0
    step: float = 0.1
    pixels: int = 10
    window: Pair = (12, 12)
    at: Pair | None = None
    queries: int = 4000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(pixels=(1, MAX_QUERIES), queries=(1, MAX_QUERIES))
        check_numbers(self, distance=(0, math.inf), step=(0, 1))
        check_window(self, self.window, self.at)

    def contrast(self, image: Image) -> NDArray[np.float64]:
        """Each value's deviation by equation 7.1, within its channel. It is 0 off the window."""
        index = window_in(self, image, self.window, self.at)
        area = image[index].astype(np.float64)
        squares = np.square(area - area.mean((1, 2), keepdims=True))
        contrast = np.zeros(image.shape)
        contrast[index] = np.sqrt((squares.sum((1, 2), keepdims=True) - squares) / area[0].size)
        return contrast

    def propose(self, target: Target) -> Image:
        clean = target.pixels.unit(target.sample)
        self._check_a_round_fits(clean)
        contrast = self.contrast(clean)
        places = np.flatnonzero(contrast)
        start, weights = clean.flat[places], contrast.flat[places]
        reach = 1 if self.eps is None else self.eps
        low = np.minimum(start, np.maximum(start - reach, 0))
        high = np.maximum(start, np.minimum(start + reach, 1))
        levels = target.pixels.levels
        step = math.ceil(self.step * levels) / levels if levels else self.step
        steps = np.array([[step], [-step]], np.float32)

        image = best = clean
        margin = least = _margin(target, image)
        spent = 1
        while True:
            now = image.flat[places]
            tries = (now + steps).clip(low, high)
            ways, which = np.nonzero(tries != now)
            spent += len(which) + 1
            if spent > self.queries:
                break
            gains = np.zeros(tries.shape)
            gains[ways, which] = margin - _margins(target, image, places[which], tries[ways, which])
            priority = gains.max(axis=0) * weights
            chosen = np.argsort(-priority, kind="stable")[: self.pixels]
            chosen = chosen[priority[chosen] > 0]
            image = image.copy()
            image.flat[places[chosen]] = tries[gains.argmax(axis=0)[chosen], chosen]
            if not len(chosen) or perceptual_distance(clean, image, contrast) > self.distance:
                break
            # Steps that each help may not help together, above all in a spiking network.
            if (margin := _margin(target, image)) < least:
                best, least = image, margin
        return in_raw_units(target, best)

    def enforce(
        self, clean: Image, proposed: Any, pixels: Pixels | None = None
    ) -> tuple[Image, Distance]:
        """Also undo changes where there is no contrast, and scale the rest down to `distance`."""
        pixels = pixels or Pixels(clean.shape)
        held, _ = super().enforce(clean, proposed, pixels)
        unit = pixels.unit(clean)
        contrast = self.contrast(unit)
        held = np.where(pixels.raw(contrast > 0) > pixels.bounds[0], held, clean)
        change = held.astype(np.float64) - clean
        # Rounding to 32 bits can carry a scaled change back over the budget.
        while (far := perceptual_distance(unit, pixels.unit(held), contrast)) > self.distance:
            change *= self.distance / far * _JUST_INSIDE
            held, _ = super().enforce(clean, clean + change, pixels)
        return held, pixels.distance(clean, held)

    def _check_a_round_fits(self, image: Image) -> None:
        values = image[window_in(self, image, self.window, self.at)].size
        if (needed := 2 * values + 2) > self.queries:
            raise OptionError(
                f"attack {self.name}: one round on a window of {values:,} values takes up to "
                f"{needed:,} queries, but queries is {self.queries:,}; raise it or shrink window"
            )


def perceptual_distance(clean: Image, changed: Image, contrast: NDArray[np.float64]) -> float:
    """The sum of each change over its value's contrast, where there is any."""
    hides = contrast > 0
    return float((np.abs(changed[hides].astype(np.float64) - clean[hides]) / contrast[hides]).sum())


def _margin(target: Target, image: Image) -> float:
    return float(target.ask([in_raw_units(target, image)]).margin[0])


def _margins(
    target: Target, image: Image, places: NDArray[np.intp], values: Image
) -> NDArray[np.float64]:
    """The margin of `image` with each of `places`, one at a time, set to its value."""
    margins = np.empty(len(places))
    for start in range(0, len(places), target.victim.at_once):
        part = slice(start, start + target.victim.at_once)
        batch = np.tile(image.ravel(), (len(places[part]), 1))
        batch[np.arange(len(batch)), places[part]] = values[part]
        raw = in_raw_units(target, batch.reshape(-1, *image.shape))
        margins[part] = target.ask(list(raw)).margin
    return margins
