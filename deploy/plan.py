"""When each population runs on the chip, where every hop takes a step. Needs no Lava."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from snnkit.errors import OptionError
from snnkit.network import (
    Connection,
    Conv,
    Graded,
    Network,
    Neuron,
    Population,
    SoftResetIF,
    limits,
)

LONGEST_HOP = limits.SYNAPSE_DELAY.high + 1


@dataclass(frozen=True)
class Plan:
    """The timing of `network` for samples of `steps` steps each, or with None for one stream.

    Sample `n` enters from chip step `n * period`, counted from 0. A population computes step `t`
    of it at chip step `n * period + t + levels[name]`.
    """

    network: Network
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise OptionError(f"steps must be at least 1, got {self.steps}")

    @cached_property
    def levels(self) -> Mapping[str, int]:
        """The fewest steps by which each population can run behind the input."""
        # A bias that comes through a synapse takes a hop as well.
        levels = {p.name: int(has_synaptic_bias(p.neuron)) for p in self.network.populations}
        for _ in self.network.populations:
            for c in self.network.connections:
                levels[c.target] = max(levels[c.target], levels[c.source] + 1 - c.min_delay)
        return levels

    @property
    def latency(self) -> int:
        """The steps by which the output runs behind the input."""
        return self.levels[self.network.output]

    @cached_property
    def pipelined(self) -> bool:
        """Whether a sample can enter while the last is still in the deeper levels.

        With a delay, and so with any cycle, spikes in flight would cross into the next sample.
        """
        return self.steps is not None and not any(c.max_delay for c in self.network.connections)

    @property
    def flush(self) -> int:
        """The blank steps that a sample needs before the next may enter."""
        return 0 if self.pipelined else max(self.levels.values())

    @property
    def period(self) -> int | None:
        """The steps from one sample to the next. The chip resets only at a power of two."""
        return None if self.steps is None else 1 << (self.steps + self.flush - 1).bit_length()

    def padding(self, connection: Connection) -> int:
        """The steps by which the connection's earliest spikes are held, beyond the hop's own."""
        gap = self.levels[connection.target] - self.levels[connection.source]
        return connection.min_delay + gap - 1

    def relays(self, connection: Connection) -> tuple[int, ...]:
        """The steps taken by each copy of the source that the connection's spikes pass through.

        Relays hold what a connection cannot: any padding of a conv, or more than the chip's delay.
        """
        spread = connection.max_delay - connection.min_delay
        room = 0 if keeps_kernel(connection) else limits.SYNAPSE_DELAY.high - spread
        full, rest = divmod(max(0, self.padding(connection) - room), LONGEST_HOP)
        return (LONGEST_HOP,) * full + (rest,) * bool(rest)


def has_synaptic_bias(neuron: Neuron) -> bool:
    """Whether the neuron has a bias for which its stock process has no field."""
    return isinstance(neuron, Graded | SoftResetIF) and bool(np.any(neuron.bias))


def keeps_kernel(connection: Connection) -> bool:
    """Whether this is a conv that shares its weights on the chip, which needs a single delay."""
    return isinstance(connection, Conv) and connection.min_delay == connection.max_delay


def spike_dtype(population: Population) -> type[np.integer[Any]]:
    return np.int32 if population.neuron.sends_graded else np.uint8
