"""`random_faults`: a model's score as more of its weight bits are flipped at random."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import BITS, flipped, flipped_network, lowest_bit
from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.faults.sweep import SAMPLES, Bench, Fault, Sweep, ascending, chosen_layers
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model import Model
from snnkit.model.evaluation import Progress
from snnkit.model.model import as_model
from snnkit.network import Network
from snnkit.parallel import Cluster

PATTERNS = 20
MULTI_BIT = 1 / 11
"""The share of upsets that flip two adjacent bits: one for every ten that flip one."""
_RATES = (1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3)
_FEWEST_RATES = 3


@dataclass(frozen=True)
class Upsets(Fault):
    """Flips among these `bits`, where stored, in `layers`: exactly `flips`, or else at `rate`."""

    layers: tuple[str, ...]
    bits: tuple[int, ...] = tuple(range(BITS))
    rate: float = 0.0
    flips: int | None = None
    multi_bit: float = MULTI_BIT

    def values(self, rerun: Rerun) -> NDArray[np.float64]:
        network = rerun.model.network
        return rerun.values(flipped_network(network, self.draw(network)))

    def draw(self, network: Network) -> NDArray[np.intp]:
        """A row for each flip, all different. The work follows the flips, and not the bits."""
        rng, bits = self.generator(), np.array(self.bits)
        sizes, widths = _eligible(network, self.layers, self.bits)
        # The eligible bits are numbered by connection, then by weight, then by bit.
        starts, total = _starts(sizes * widths), int(sizes @ widths)
        count = int(rng.binomial(total, self.rate)) if self.flips is None else self.flips

        lower, skipped = np.flatnonzero(np.diff(bits) == 1), len(bits) - widths
        least = np.searchsorted(lower, skipped)
        paired = sizes * (least < len(lower))
        room = min(count // 2, int(paired.sum()))
        expected = count * self.multi_bit / (1 + self.multi_bit)
        pairs = int(rng.binomial(room, min(1, expected / max(room, 1))))
        hit = _distinct(rng, int(paired.sum()), pairs)
        owner = np.searchsorted(_starts(paired)[1:], hit, side="right")
        first = starts[owner] + (hit - _starts(paired)[owner]) * widths[owner]
        first += lower[rng.integers(least[owner], len(lower))] - skipped[owner]
        double = np.add.outer(first, (0, 1)).ravel()
        single = _distinct(rng, total - len(double), count - len(double))
        single += np.searchsorted(double - np.arange(len(double)), single, "right")  # skip those

        # Filled in place: with millions of flips, fresh memory costs more than the arithmetic.
        connection, weight, bit = rows = np.empty((3, count), np.intp)
        np.concatenate([double, single], out=weight)
        connection[:] = np.searchsorted(starts[1:], weight, side="right")
        weight -= starts[connection]
        np.divmod(weight, widths[connection], weight, bit)
        bit += skipped[connection]
        bit[:] = bits[bit]
        return rows.T


@dataclass(frozen=True, eq=False)
class RandomFaults(Sweep):
    original: Model
    upsets: dict[str, list[Upsets]]

    @property
    def model(self) -> Model:
        """The model under the first pattern of a sweep that has one row and one level."""
        cells = [upsets for row in self.upsets.values() for upsets in row]
        if len(cells) > 1:
            raise OptionError("only a sweep with one row and one rate or count gives a model")
        return flipped(self.original, cells[0].draw(self.original.network))


def random_faults(
    model: Model | PathLike,
    data: Any,
    *,
    rates: float | Iterable[float] | None = None,
    flips: int | Iterable[int] | None = None,
    by: str | None = None,
    layers: str | Iterable[str] = (),
    bits: int | Iterable[int] | None = None,
    multi_bit: float = MULTI_BIT,
    patterns: int = PATTERNS,
    split: str | None = None,
    limit: int | None = SAMPLES,
    seed: int = 0,
    cluster: Cluster = None,
    progress: Progress | None = None,
    **file_options: Any,
) -> RandomFaults:
    """Score `patterns` random patterns at each of `rates`, or of `flips`, which are counts of bits.

    `layers` and `bits` restrict the flips. `by` is "layer" or "bit" to give each a row of its own.
    """
    model = as_model(model)
    places = ascending("bits", range(BITS) if bits is None else bits, int, BITS - 1)
    rows = _rows(by, tuple(chosen_layers(model.network, layers)), places)
    counts = {row: int(np.dot(*_eligible(model.network, *where))) for row, where in rows.items()}
    if not (sizes := {row: count for row, count in counts.items() if count}):
        raise OptionError(f"these weights are too narrow to have a bit {places[-1]}, or any below")
    (share,) = ascending("multi_bit", [multi_bit], float, 1)
    axis, levels = _levels(rates, flips, sizes)
    amounts: list[dict[str, Any]] = [{axis: level} for level in levels]
    upsets = {
        row: [Upsets(names, own, multi_bit=share, seed=int(seed), **amount) for amount in amounts]
        for row, (names, own) in rows.items()
        if row in sizes
    }
    bench = Bench.open(model, data, limit, seed, split=split, **file_options)
    scores, clean = bench.sweep(upsets, levels, patterns, progress, cluster)
    return RandomFaults(scores, clean, axis, levels, "bits", sizes, model, upsets)


def _rows(
    by: str | None, layers: tuple[str, ...], bits: tuple[int, ...]
) -> dict[str, tuple[tuple[str, ...], tuple[int, ...]]]:
    if by == "layer":
        return {layer: ((layer,), bits) for layer in layers}
    if by == "bit":
        return {f"bit {bit}": (layers, (bit,)) for bit in bits}
    if by is not None:
        raise OptionError(f"by must be layer or bit, got {by!r}")
    return {layers[0] if len(layers) == 1 else f"{len(layers)} layers": (layers, bits)}


def _levels(rates: Any, flips: Any, sizes: dict[str, int]) -> tuple[str, tuple[float, ...]]:
    if flips is not None:
        if rates is not None:
            raise OptionError("give rates or flips, not both")
        row = min(sizes, key=lambda name: sizes[name])
        return "flips", ascending(f"flips in {row}", flips, int, sizes[row])
    if rates is not None:
        return "rate", ascending("rates", rates, float, 1)
    telling = sum(rate * max(sizes.values()) >= 1 for rate in _RATES)
    return "rate", _RATES[-max(telling, _FEWEST_RATES) :]


def _eligible(
    network: Network, layers: tuple[str, ...], bits: tuple[int, ...]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each connection's weights, or 0 if it leads elsewhere, and how many of `bits` it stores."""
    sizes = [c.weights.size * (c.target in layers) for c in network.connections]
    widths = [sum(bit >= lowest_bit(c) for bit in bits) for c in network.connections]
    return np.array(sizes, np.intp), np.array(widths, np.intp)


def _starts(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.cumsum(sizes) - sizes


def _distinct(rng: np.random.Generator, total: int, count: int) -> NDArray[np.intp]:
    """`count` different numbers below `total`, in order, with every such set as likely.

    `rng.choice` would shuffle all of `total` from a share of 2% on. This takes each number with a
    chance slightly too high, by drawing the gaps between them, and then drops the surplus.
    """
    slack = 4 * math.isqrt(count) + 16
    chance = (count + slack) / max(total, count + slack)
    while True:
        places = np.cumsum(rng.geometric(chance, count + 3 * slack), dtype=np.intp) - 1
        if count <= (found := int(np.searchsorted(places, total))) < len(places):
            return np.delete(places[:found], rng.choice(found, found - count, replace=False))
