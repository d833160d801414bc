"""`Network`: an immutable graph of populations and connections, in the chip's own integers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.errors import DataError, NetworkError
from snnkit.network import limits
from snnkit.network.connections import Connection, Shape
from snnkit.network.neurons import Input, Neuron
from snnkit.network.record import Record


@dataclass(frozen=True, eq=False)
class Population(Record):
    """Neurons of one kind. A conv needs the shape `(channels, height, width)`."""

    name: str
    shape: Shape
    neuron: Neuron

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise NetworkError(f"a population's name must be text, got {self.name!r}")
        shape = limits.COUNT.array(f"{self}: shape", self.shape)
        self._set(shape=tuple(shape.ravel().tolist()))
        if not self.shape:
            raise NetworkError(f"{self}: shape must have an axis, got ()")
        for field in fields(self.neuron):
            _check_broadcast(f"{self}: {field.name}", getattr(self.neuron, field.name), self.shape)

    def __str__(self) -> str:
        return f"population {self.name!r}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Network(Record):
    """A graph with one `Input` population and the one named `output`, by default the last.

    Time is aligned: a connection of delay 0 delivers in the step in which its source fires.
    Skip paths, several inputs to a population and recurrence are all allowed.
    """

    populations: Sequence[Population]
    connections: Sequence[Connection]
    output: str = ""

    def __post_init__(self) -> None:
        self._set(populations=tuple(self.populations), connections=tuple(self.connections))
        self._check_populations()
        self._set(output=self[self.output or self.populations[-1].name].name)
        if self.output == self.input:
            raise NetworkError(f"the output cannot be the input population {self.input!r}")
        for connection in self.connections:
            self._check_connection(connection)
        self._check_fan_in()
        self._check_cycles()

    def __getitem__(self, name: str) -> Population:
        if name not in self._by_name:
            raise NetworkError(f"no population is named {name!r}; there are {list(self._by_name)}")
        return self._by_name[name]

    @cached_property
    def input(self) -> str:
        """The name of the input population."""
        return next(p.name for p in self.populations if isinstance(p.neuron, Input))

    @property
    def input_shape(self) -> Shape:
        return self[self.input].shape

    @property
    def output_shape(self) -> Shape:
        return self[self.output].shape

    @property
    def neurons(self) -> int:
        """The number of neurons on the chip, which the input is not."""
        return sum(p.size for p in self.populations if p.name != self.input)

    @property
    def synapses(self) -> int:
        return sum(c.count_synapses(*self.shapes(c)) for c in self.connections)

    @property
    def weight_bytes(self) -> int:
        """The size of the stored weights, each connection's at its width. A conv's are shared."""
        return sum(c.weight_bytes for c in self.connections)

    @cached_property
    def firing_order(self) -> tuple[Population, ...]:
        """The populations, input first, each after those that reach it within a step."""
        order: TopologicalSorter[str] = TopologicalSorter()
        for population in self.populations:
            if population.name != self.input:
                feeds = self.incoming(population.name)
                order.add(
                    population.name, self.input, *(c.source for c in feeds if not c.min_delay)
                )
        return tuple(self[name] for name in order.static_order())

    def incoming(self, name: str) -> tuple[Connection, ...]:
        return tuple(c for c in self.connections if c.target == name)

    def outgoing(self, name: str) -> tuple[Connection, ...]:
        return tuple(c for c in self.connections if c.source == name)

    def shapes(self, connection: Connection) -> tuple[Shape, Shape]:
        """The shapes of a connection's source and target."""
        return self[connection.source].shape, self[connection.target].shape

    def check_input(self, spikes: ArrayLike) -> NDArray[Any]:
        """Check spikes `[batch, steps, *input_shape]`; give them as uint8, or int32 if graded.

        Input that is broadcast along its steps stays so, and costs the memory of one step.
        """
        given = np.asarray(spikes)
        self.check_input_shape(given.shape)
        if given.dtype.kind not in "biuf":
            raise DataError(f"input spikes must be numbers, got {given.dtype.name}")
        values = given[:, :1] if given.strides[1] == 0 else given
        graded = self[self.input].neuron.sends_graded
        if values.dtype == bool:
            values = values.view(np.uint8)
        else:
            self.check_input_range(values.min(initial=0).item(), values.max(initial=0).item())
        checked = values.astype(np.int32 if graded else np.uint8, copy=False)
        if values.dtype.kind == "f" and (fractional := checked != values).any():
            raise DataError(f"input spikes must be whole numbers, got {values[fractional][0]}")
        return np.broadcast_to(checked, given.shape)

    def check_input_shape(self, shape: Shape) -> None:
        if shape[2:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise DataError(f"input must be [batch, steps, {expected}], got {list(shape)}")

    def check_input_range(self, *extremes: float) -> None:
        bounds = limits.STATE if self[self.input].neuron.sends_graded else limits.Bounds(0, 1)
        for extreme in extremes:
            if not bounds.low <= extreme <= bounds.high:
                raise DataError(
                    f"input spikes must be from {bounds.low} to {bounds.high}, got {extreme}"
                )

    @cached_property
    def _by_name(self) -> dict[str, Population]:
        return {p.name: p for p in self.populations}

    def _check_populations(self) -> None:
        for name, count in Counter(p.name for p in self.populations).items():
            if count > 1:
                raise NetworkError(f"{count} populations are named {name!r}")
        inputs = sum(isinstance(p.neuron, Input) for p in self.populations)
        if inputs != 1:
            raise NetworkError(f"a network must have one Input population, got {inputs}")
        if (size := sum(p.size for p in self.populations)) > limits.MAX_NEURONS:
            raise NetworkError(f"a network can have {limits.MAX_NEURONS} neurons, got {size}")

    def _check_connection(self, connection: Connection) -> None:
        source, target = self.shapes(connection)
        if connection.target == self.input:
            raise NetworkError(f"{connection}: the input population cannot be a target")
        connection.check_shapes(source, target)
        _check_broadcast(f"{connection}: axon_delay", connection.axon_delay, source)

    def _check_fan_in(self) -> None:
        for population in self.populations:
            feeds = self.incoming(population.name)
            fan_in = sum(int(c.sum_by_target(c.weights != 0).max()) for c in feeds)
            if fan_in > limits.MAX_FAN_IN:
                raise NetworkError(
                    f"{population}: a core holds {limits.MAX_FAN_IN} synapses for one neuron, "
                    f"got {fan_in}"
                )

    def _check_cycles(self) -> None:
        # Bellman-Ford. Each hop takes a step on the chip, which the delays of a cycle must
        # cover; if they do not, the lag that is left over grows with every round.
        lag = dict.fromkeys(self._by_name, 0)
        cause: dict[str, Connection] = {}
        for _ in self.populations:
            last = None
            for c in self.connections:
                if (needed := lag[c.source] + 1 - c.min_delay) > lag[c.target]:
                    lag[c.target], cause[c.target], last = needed, c, c
            if last is None:
                return
        assert last is not None
        for _ in self.populations:  # walk back until surely on the cycle
            last = cause[last.source]
        raise NetworkError(
            f"the delays of a cycle must add up to at least its hops; those through {last} do not"
        )


def _check_broadcast(field: str, values: ArrayLike, shape: Shape) -> None:
    try:
        np.broadcast_to(values, shape)
    except ValueError:
        raise NetworkError(
            f"{field} must broadcast to shape {shape}, got {np.shape(values)}"
        ) from None
