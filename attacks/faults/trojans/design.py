"""Choosing the target neuron, and generating its trigger. This module imports torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.trojans.circuit import reached
from snnkit.attacks.faults.trojans.probe import Probe
from snnkit.attacks.faults.trojans.trigger import Style, Trigger
from snnkit.attacks.images.pixels import Image, Pixels
from snnkit.errors import OptionError
from snnkit.model import Model
from snnkit.network import Conv, Dense, Network

_LAYERS = 3
_SIDES = 0.18, 0.25, 0.32, 0.43, 0.6
"""Shares of the image's side. Of 28 pixels they make 5 to 17, the range that the thesis tries."""
_CANDIDATES = 96, 2048
"""The least and the most. Between them, there is one for each channel."""
_FINALISTS = 12
_TRIED_IMAGES, _SURVEYED_IMAGES = 300, 200
_ITERATIONS = 12
_CLEAR = 0.1
"""A gap of this share of the stamped activation ends the search."""


class Design(NamedTuple):
    """`gap` runs from the highest clean activation to what nearly all stamped images reach."""

    probe: Probe
    neuron: int
    trigger: Trigger
    gap: float
    """As a share of the larger of the two."""
    rate: float
    """The share of stamped images that are above every clean one."""
    strongest: int
    """The neuron that the thesis would take: the first with the largest sum of absolute weights."""


def design(
    model: Model,
    images: Image,
    style: Style,
    layer: str | None,
    neuron: int | None,
    patch: int | None,
    rng: np.random.Generator,
) -> Design:
    """The first design that tells stamped `images` from clean ones clearly, or else the best."""
    layers = [layer] if layer else _layers(model.network)[: _LAYERS if neuron is None else 1]
    size = model.network[layers[0]].size
    if neuron is not None and not 0 <= neuron < size:
        raise OptionError(f"neuron must be from 0 to {size - 1} in {layers[0]!r}, got {neuron}")
    tried = []
    for name in layers:
        for found in _designs(Probe(model, name), images, style, neuron, _sides(style, patch), rng):
            if found.gap >= _CLEAR:
                return found
            tried.append(found)
    if not tried:
        raise OptionError("no pixel reaches the target neuron; choose another layer or neuron")
    return max(tried, key=lambda found: (max(found.gap, 0), found.rate))


def _layers(network: Network) -> list[str]:
    """Those with learned weights, if any are known: pools and relays are sparse."""
    learned = {c.target for c in network.connections if isinstance(c, Conv | Dense)}
    names = [p.name for p in network.firing_order[1:]]
    return [name for name in names if name in learned] or names


def _sides(style: Style, patch: int | None) -> Sequence[int | None]:
    if patch or style.mode == "noise":
        return [patch]
    _, height, width = style.pixels.planes
    side = min(height, width) if height > 1 else width
    return sorted({max(2, round(share * side)) for share in _SIDES})


def _designs(
    probe: Probe,
    images: Image,
    style: Style,
    neuron: int | None,
    sides: Sequence[int | None],
    rng: np.random.Generator,
) -> Iterator[Design]:
    """The best design for each size of patch."""
    pixels, some = style.pixels, images[rng.permutation(len(images))[:_TRIED_IMAGES]]
    highest = np.array([sums.max(axis=0) for sums in probe.layer(images)]).max(axis=0)
    weights = probe.weight_sums()
    neurons = _candidates(probe, some, highest, weights) if neuron is None else np.array([neuron])
    usual = images.mean(axis=0)
    ground = np.broadcast_to(usual, (len(neurons), *usual.shape))
    gradients = _planes(style, probe.gradient(ground, neurons))
    felt = gradients.any(axis=(1, 2, 3))
    neurons, gradients, ground = neurons[felt], gradients[felt], ground[felt]
    # Without it, a silent neuron that a trigger barely wakes would look as good as any.
    unit = max(1.0, 0.5 * float(np.abs(highest).mean()))
    before = None
    for side in sides if len(neurons) else ():
        masks = np.array([style.mask(g, pixels.unit(usual), side) for g in gradients])
        if before is not None and np.array_equal(masks, before):
            return  # the patch covers all that these neurons see
        before, patterns = masks, np.where(gradients > 0, *style.bounds[::-1]).astype(np.float32)
        promise = probe.neuron(style.lay(patterns, masks, ground), neurons)
        lead = (promise - highest[neurons]) / (np.abs(highest[neurons]) + unit)
        best = np.argsort(-lead, kind="stable")[:_FINALISTS]
        patterns = _generated(probe, style, patterns[best], masks[best], neurons[best], some, rng)
        triggers = [
            Trigger(style, pattern * masks[i], masks[i], gradients[i])
            for i, pattern in zip(best, patterns, strict=True)
        ]
        chosen, tops = neurons[best], highest[neurons[best]]
        seen = np.array([probe.neuron(t(some), n) for t, n in zip(triggers, chosen, strict=True)])
        lows, rates = np.array(list(map(reached, seen))), (seen > tops[:, None]).mean(axis=1)
        leads = (lows - tops) / (np.abs(tops) + unit)
        i = int(np.argmax(np.where(leads > 0, 1 + leads, rates)))
        gap = float((lows[i] - tops[i]) / max(abs(lows[i]), abs(tops[i]), 1))
        yield Design(probe, int(chosen[i]), triggers[i], gap, rates[i], int(weights.argmax()))


def _candidates(
    probe: Probe, images: Image, highest: NDArray[np.int64], weights: NDArray[np.float64]
) -> NDArray[np.intp]:
    """The thesis's neuron, and those whose weights are largest beside their input's spread."""
    spread = probe.spread(images[:_SURVEYED_IMAGES])
    merit = weights / (spread + 0.01 * spread.mean() + 1)
    population = probe.population
    if not population.neuron.sends_graded:
        merit[highest >= probe.encoder.steps] = 0  # clean images saturate it, and none can do more
    # The places of one channel are much alike, so each channel puts its best forward first.
    by_channel = merit.reshape(population.shape[0], -1)
    ranks = np.argsort(np.argsort(-by_channel, axis=1, kind="stable"), axis=1).ravel()
    order = np.lexsort((-merit, ranks, merit == 0))[: np.clip(len(by_channel), *_CANDIDATES)]
    return np.array(list(dict.fromkeys([weights.argmax(), *order])), np.intp)


def _generated(
    probe: Probe,
    style: Style,
    patterns: Image,
    masks: NDArray[np.bool_],
    neurons: NDArray[np.intp],
    images: Image,
    rng: np.random.Generator,
) -> Image:
    """The thesis's loop of masked and clipped steps, on a new clean image each time.

    Steps go by the gradient's sign, so that no rate needs tuning to the layer's scale.
    """
    low, high = style.bounds
    for iteration in range(_ITERATIONS):
        stamped = style.lay(patterns, masks, images[rng.integers(len(images), size=len(neurons))])
        step = np.sign(_planes(style, probe.gradient(stamped, neurons))) * masks[:, None]
        moved = (patterns + step * ((high - low) / (iteration + 3))).clip(low, high)
        if np.array_equal(moved, patterns):
            break
        patterns = moved
    return patterns


def _planes(style: Style, slopes: Image) -> Image:
    """Lay slopes out as planes, with no shift or scale."""
    return Pixels(style.pixels.shape).unit(slopes)
