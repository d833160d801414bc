"""`Ladder`: for one rounding scheme, widths from the original's down to the narrowest."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from snnkit.attacks.faults.rerun import Rerun
from snnkit.network import Network
from snnkit.network.connections import WEIGHT_BITS
from snnkit.search.compression.budget import Budget
from snnkit.search.compression.judging import Outputs, loss_of
from snnkit.search.compression.narrowing import Narrower, Widths, fewest_bits

_UNIFORM_SHARE = 0.05
"""The part of the tolerance that Q-CapsNets spends on narrowing all layers alike."""


class Ladder:
    """`rungs` narrow all layers alike, then one at a time: that which harms least for each byte.

    Harm is the squared change in the outputs on `probe`, with that layer alone narrowed. It needs
    no labels, and far fewer samples than a change in accuracy would.
    """

    def __init__(self, narrower: Narrower, scheme: str, probe: Rerun, tolerance: float) -> None:
        self.scheme, self._narrower, self._probe = scheme, narrower, probe
        self._connections = probe.model.network.connections
        self._original = self._outputs(probe.model.network)
        self._harms: dict[tuple[int, int], float] = {}
        uniform = [self._uniform(bits) for bits in range(WEIGHT_BITS, 0, -1)]
        harmless = first(len(uniform), lambda n: n > 0 and self._shows(uniform[n], tolerance))
        self.rungs = uniform[:harmless]
        while lower := [i for i, b in self.rungs[-1].items() if b > self._fewest(i)]:
            widths = self.rungs[-1]
            index = min(lower, key=lambda i: self._price(i, widths[i]))
            self.rungs.append({**widths, index: widths[index] - 1})

    def network(self, widths: Widths) -> Network:
        return self._narrower.network(widths, self.scheme)

    def fitted(self, budget: Budget) -> Widths | None:
        """The first rung within `budget`, with bits given back while there is room for them."""
        rung = first(len(self.rungs), lambda n: budget.holds(self.network(self.rungs[n])))
        if rung == len(self.rungs):
            return None
        widths, full = dict(self.rungs[rung]), self.rungs[0]
        wanting = {i for i in widths if widths[i] < full[i]}
        while wanting:
            index = max(sorted(wanting), key=lambda i: self._price(i, widths[i] + 1))
            wider = {**widths, index: widths[index] + 1}
            if fits := budget.holds(self.network(wider)):
                widths = wider
            if not fits or widths[index] == full[index]:
                wanting.remove(index)
        return widths

    def _fewest(self, index: int) -> int:
        return fewest_bits(self._connections[index])

    def _uniform(self, bits: int) -> Widths:
        return {
            i: min(max(bits, self._fewest(i)), self._connections[i].weight_bits)
            for i in self._narrower.free
        }

    def _shows(self, widths: Widths, tolerance: float) -> bool:
        """Whether these widths use up more of the tolerance than uniform ones may."""
        values = self._outputs(self.network(widths))
        loss = loss_of(self._probe.model.readout, self._original, values, None)
        lost = loss.bound if loss.agreement is None else (1 - loss.agreement) / 2
        # A few hundred decisions may all stand by luck, so the outputs must hold too.
        blur = np.square(values - self._original).mean() / (self._original.var() + 1e-30)
        return bool(max(lost, blur) > _UNIFORM_SHARE * tolerance)

    def _price(self, index: int, bits: int) -> float:
        """The harm of taking one of these bits away, for each weight that gives one up."""
        rise = self._harm(index, bits - 1) - self._harm(index, bits)
        return rise / self._connections[index].weights.size

    def _harm(self, index: int, bits: int) -> float:
        if bits >= self._connections[index].weight_bits:
            return 0.0
        if (index, bits) not in self._harms:
            change = self._outputs(self.network({index: bits})) - self._original
            self._harms[index, bits] = float(np.square(change).mean())
        return self._harms[index, bits]

    def _outputs(self, network: Network) -> Outputs:
        """Each window's values: a vote on them would hide most changes."""
        readout = self._probe.model.readout
        return np.concatenate([readout.values(out) for out, _ in self._probe.outputs(network)])


def first(count: int, holds: Callable[[int], bool]) -> int:
    """Bisect for the first number under `count` that `holds`, or give `count`."""
    return bisect_left(range(count), True, key=holds)
