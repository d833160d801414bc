"""`Synapses`: one connection as a torch module, with float shadows of its weights and delays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from snnkit.engine.wiring import in_order, neuron_order
from snnkit.errors import OptionError
from snnkit.network import Connection, Dense, Population, Sparse, limits
from snnkit.training.delays import delayed, window
from snnkit.training.products import Product
from snnkit.training.tensors import straight_through


class Rounded(NamedTuple):
    """The chip's weights, still as floats and with the shadows' gradients, and their exponent."""

    weights: Tensor
    exp: int


class Synapses(nn.Module):
    """`weight` is the connection's weights over `scale`. `delay` is each source's, in steps.

    Weights of one sign keep it if any is odd, which only one-signed weights can be.
    """

    def __init__(
        self, connection: Connection, source: Population, target: Population, scale: float
    ) -> None:
        super().__init__()
        self.connection, self.source, self.target, self.scale = connection, source, target, scale
        weights = torch.tensor(connection.weights) / scale
        if isinstance(connection, Dense):  # a spike's weights lie side by side
            weights = weights.T.contiguous().T
        self.weight = nn.Parameter(weights)
        delays = torch.tensor(in_order(connection.axon_delay, source)).float()
        self.delay = nn.Parameter(delays, requires_grad=False)
        self._grid = _grid(connection.weights)
        # A right shift rounds the sum of each delay by itself, so such delays cannot be moved
        # from the synapses to the spikes.
        varied = connection.min_delay != connection.max_delay
        self._by_delay = bool(connection.delay.ndim or (varied and connection.weight_exp < 0))
        self._terms = self._split() if self._by_delay else []
        self._product = None if self._by_delay else Product(connection, source, target)

    def learn_delays(self) -> None:
        if self._by_delay or self.connection.weight_exp < 0:
            raise OptionError(
                f"{self.connection}: learned delays need a weight_exp of 0 or more, "
                "and no delay for each synapse"
            )
        self.delay.requires_grad_()

    def rounded(self, gain: Tensor | None = None) -> Rounded:
        """Round the weights. With a `gain` for each target channel, pick the exponent afresh."""
        real, exp = self.weight * self.scale, self.connection.weight_exp
        low, high, spacing = self._grid
        if gain is not None:
            real = real * self._per_weight(gain)
            peak = float(real.detach().abs().max())
            lowest = 0 if self._moves_spikes else limits.WEIGHT_EXP.low
            wanted = exp + math.ceil(math.log2(peak / limits.MIXED_WEIGHT.high)) if peak else exp
            fitted = min(max(wanted, lowest), limits.WEIGHT_EXP.high)
            real, exp = real * 2.0 ** (exp - fitted), fitted
        chip = (real.detach() / spacing).round_().mul_(spacing).clamp_(low, high)
        return Rounded(straight_through(real, chip), exp)

    def forward(
        self, rounded: Rounded, sent: Sequence[Tensor], blank: Tensor, start: int, steps: int
    ) -> Tensor:
        """The target's input for `steps` steps from `start`, given the chunks that were `sent`."""

        def through(product: Product, weights: Tensor, spikes: Tensor) -> Tensor:
            return product(spikes.flatten(0, 1), weights, rounded.exp).unflatten(0, (-1, steps))  # type: ignore[no-any-return, no-untyped-call]

        def earlier(shortest: int, longest: int) -> Tensor:
            return window(sent, start - longest, start - shortest + steps, blank)

        if self._product is None:
            weights = rounded.weights.flatten()
            sums = (through(p, weights[entries], earlier(d, d)) for d, entries, p in self._terms)
            return sum(sums, blank.new_zeros((len(blank), steps, self.target.size)).float())
        if not self._moves_spikes:
            delay = self.connection.min_delay
            return through(self._product, rounded.weights, earlier(delay, delay))
        delays = self._rounded_delays() + int(self.connection.delay)
        shortest, longest = (int(d) for d in delays.detach().aminmax())
        spikes = delayed(earlier(shortest, longest), delays - shortest, steps)
        return through(self._product, rounded.weights, spikes)

    @torch.no_grad()
    def clamp_(self, *, weights: bool = True) -> None:
        """Bring the shadows back into the chip's range, beyond which they would learn nothing."""
        if weights:
            self.weight.clamp_(self._grid[0] / self.scale, self._grid[1] / self.scale)
        self.delay.clamp_(0, self._longest_delay)

    def export(self, gain: Tensor | None = None) -> Connection:
        weights, exp = self.rounded(gain)
        connection = replace(
            self.connection, weights=weights.detach().cpu().numpy(), weight_exp=exp
        )
        if not self.delay.requires_grad:
            return connection
        delays = (
            self._rounded_delays().detach().cpu().numpy()[np.argsort(neuron_order(self.source))]
        )
        return replace(connection, axon_delay=delays.reshape(self.source.shape))

    @property
    def _moves_spikes(self) -> bool:
        varied = self.connection.min_delay != self.connection.max_delay
        return self.delay.requires_grad or (varied and not self._by_delay)

    @property
    def _longest_delay(self) -> int:
        own = int(self.connection.axon_delay.max())
        return max(own, limits.SYNAPSE_DELAY.high - int(self.connection.delay.max()))

    def _rounded_delays(self) -> Tensor:
        return straight_through(
            self.delay, self.delay.detach().floor().clamp(0, self._longest_delay)
        )

    def _per_weight(self, gain: Tensor) -> Tensor:
        """Each weight's factor, from one for each of the target's channels."""
        per_neuron = gain.repeat_interleave(self.target.size // len(gain))
        if isinstance(self.connection, Sparse):
            return per_neuron[self.connection.targets.astype(np.int64)]
        rows = per_neuron if isinstance(self.connection, Dense) else gain
        return rows.view(-1, *[1] * (self.weight.ndim - 1))

    def _split(self) -> list[tuple[int, Tensor, Product]]:
        """For each delay: it, the weights that have it, and their product."""
        c = self.connection
        wires, terms = c.synapses(self.source.shape, self.target.shape, zeros=True), []
        for delay in np.unique(wires.delays):
            own = wires.delays == delay
            ends = {"sources": wires.sources[own], "targets": wires.targets[own]}
            part = Sparse(c.source, c.target, wires.weights[own] * 0, **ends)
            product = Product(part, self.source, self.target)
            terms.append((int(delay), torch.from_numpy(wires.entries[own]), product))
        return terms


def _grid(weights: np.ndarray[tuple[int, ...], np.dtype[np.int32]]) -> tuple[int, int, int]:
    """The lowest and highest weight, and their spacing."""
    mixed, one_signed = limits.MIXED_WEIGHT, limits.ONE_SIGNED_WEIGHT
    if (weights & 1).any():
        return (one_signed.low, 0, 1) if weights.min() < 0 else (0, one_signed.high, 1)
    return min(-mixed.high, int(weights.min(initial=0))), mixed.high, 2
