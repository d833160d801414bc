"""`Engine`: runs a network on batches of samples, or on a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit import parallel
from snnkit.engine.kernel import Scratch, Spikes, run_samples
from snnkit.engine.program import aligned_zeros, flatten
from snnkit.engine.results import Counts, Run
from snnkit.errors import DataError
from snnkit.network import Network, Population


@dataclass
class State:
    """The neurons and the spikes in flight of a batch of streams. `Engine.run` advances it."""

    network: Network
    memory: NDArray[np.int32]
    step: int = 0

    def copy(self) -> State:
        return State(self.network, self.memory.copy(), self.step)


class Engine:
    """An event-driven simulator that gives the same spikes as Lava's fixed-point models."""

    def __init__(self, network: Network, *, threads: int | None = None) -> None:
        self.network = network
        self._threads = threads
        self._program = flatten(network)
        self._index = {p.name: i for i, p in enumerate(network.firing_order)}

    def new_state(self, batch: int = 1) -> State:
        """The state at rest, from which every sample starts."""
        size = self._program.memory_size
        return State(self.network, aligned_zeros(batch * size, np.int32).reshape(batch, size))

    def run(
        self,
        spikes: ArrayLike,
        *,
        state: State | None = None,
        record: Iterable[str] = (),
        record_state: Iterable[str] = (),
    ) -> Run:
        """Run `spikes[batch, steps, *input_shape]`, each sample from rest or on from `state`.

        `record` and `record_state` name the populations whose spikes and state are wanted.
        """
        inputs = self.network.check_input(spikes)
        batch, steps = inputs.shape[:2]
        if state is not None:
            self._check_state(state, batch)
        record, record_state = _names(record), _names(record_state)
        tape = _Tape(self.network, [self.network.output, *record], record_state, batch, steps)
        counts = np.zeros((batch, 3, len(self._index)), np.int64)

        def run_part(part: slice) -> None:
            run_samples(
                self._program,
                _as_kernel_input(inputs[part]),
                state.step if state else 0,
                state.memory[part] if state else self.new_state().memory,
                state is None,
                tape.columns,
                Spikes(tape.narrow[part], tape.wide[part]),
                counts[part],
                Scratch.of(self._program),
            )

        parallel.thread_map(run_part, parallel.split(batch, self._threads), self._threads)
        if state:
            state.step += steps
        return Run(
            tape.spikes[self.network.output],
            {name: tape.spikes[name] for name in record},
            tape.states,
            Counts(
                *(dict(zip(self._index, row, strict=True)) for row in counts.transpose(1, 2, 0))
            ),
        )

    def stream(
        self,
        chunks: Iterable[ArrayLike],
        *,
        record: Iterable[str] = (),
        record_state: Iterable[str] = (),
    ) -> Iterator[Run]:
        """Run chunks `[batch, steps, *input_shape]`, each on from where the last one ended."""
        state, record, record_state = None, _names(record), _names(record_state)
        for chunk in chunks:
            state = state or self.new_state(len(self.network.check_input(chunk)))
            yield self.run(chunk, state=state, record=record, record_state=record_state)

    def _check_state(self, state: State, batch: int) -> None:
        if state.network is not self.network and state.network != self.network:
            raise DataError("the state belongs to another network")
        if state.memory.shape != (batch, self._program.memory_size):
            raise DataError(f"the state holds {len(state.memory)} samples, the input {batch}")


class _Tape:
    """The arrays that the kernel records into, and each population's view of them."""

    def __init__(
        self, network: Network, spikes: list[str], states: list[str], batch: int, steps: int
    ) -> None:
        columns = {p.name: [-1, -1] for p in network.firing_order}
        widths = {False: 0, True: 0}  # by whether they are wide
        for name in dict.fromkeys(spikes):
            graded = network[name].neuron.sends_graded
            columns[name][0] = widths[graded]
            widths[graded] += network[name].size
        for name in states:
            size = network[name].size * len(network[name].neuron.variables)
            columns[name][1] = widths[True]
            widths[True] += size
        self.columns = np.array(list(columns.values()), np.int64)
        self.narrow = np.zeros((batch, steps, widths[False]), np.uint8)
        self.wide = np.zeros((batch, steps, widths[True]), np.int32)

        def view(p: Population, wide: bool, start: int) -> NDArray[Any]:
            source = self.wide if wide else self.narrow
            return source[:, :, start : start + p.size].reshape(batch, steps, *p.shape)

        self.spikes = {
            name: view(network[name], network[name].neuron.sends_graded, columns[name][0])
            for name in spikes
        }
        self.states = {
            name: {
                variable: view(network[name], True, columns[name][1] + i * network[name].size)
                for i, variable in enumerate(network[name].neuron.variables)
            }
            for name in states
        }


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _as_kernel_input(inputs: NDArray[Any]) -> Spikes:
    """Always the same array types, so that the kernel is compiled only once."""
    if inputs.strides[1] == 0:
        inputs = inputs[:, :1]
    flat = np.ascontiguousarray(inputs).reshape(*inputs.shape[:2], np.prod(inputs.shape[2:]))
    narrow, wide = (
        flat if flat.dtype == dtype else np.empty((*flat.shape[:2], 0), dtype)
        for dtype in (np.uint8, np.int32)
    )
    narrow.flags.writeable = wide.flags.writeable = False
    return Spikes(narrow, wide)
