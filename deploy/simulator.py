"""The Lava back ends: they lay samples and streams out in chip steps, and align the results."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.deploy.loihi import Chip, Measurement, find_chip
from snnkit.deploy.plan import Plan, spike_dtype
from snnkit.deploy.runtime import Runtime
from snnkit.deploy.tiling import copies_for, tiled
from snnkit.engine import Run
from snnkit.errors import DataError
from snnkit.network import Network

MAX_STREAMS = 8
"""Each row of a stream's batch takes a runtime, with an OS process for each Lava process."""

Spikes = dict[str, NDArray[Any]]


class LavaBackend:
    """Runs `network` on `chip`, or on the CPU. `run` compiles again only for a longer period."""

    def __init__(self, network: Network, record: tuple[str, ...], chip: Chip | None = None) -> None:
        self._network, self._record, self._chip = network, record, chip
        self._names = [n for n in dict.fromkeys((network.output, *record)) if n != network.input]
        self._runtime: Runtime | None = None
        self._streams = ExitStack()
        self._tiles: tuple[int, LavaBackend] | None = None

    def run(self, spikes: ArrayLike) -> Run:
        inputs = self._network.check_input(spikes)
        undecided = not (self._tiles or self._chip or self._runtime)
        if undecided and (copies := copies_for(self._network, len(inputs))) > 1:
            self._tiles = copies, LavaBackend(tiled(self._network, copies), self._record)
        return self._run_tiled(inputs, *self._tiles) if self._tiles else self._run_whole(inputs)

    def _run_tiled(self, inputs: NDArray[Any], copies: int, tiles: LavaBackend) -> Run:
        batch, steps, first, *rest = inputs.shape
        rounds = -(-batch // copies)
        padded = np.zeros((rounds * copies, *inputs.shape[1:]), inputs.dtype)
        padded[:batch] = inputs
        together = padded.reshape(rounds, copies, *inputs.shape[1:]).swapaxes(1, 2)
        run = tiles._run_whole(together.reshape(rounds, steps, copies * first, *rest))

        def apart(spikes: NDArray[Any], name: str) -> NDArray[Any]:
            shape = self._network[name].shape
            by_copy = spikes.reshape(rounds, steps, copies, *shape).swapaxes(1, 2)
            return by_copy.reshape(rounds * copies, steps, *shape)[:batch]

        recorded = {name: apart(spikes, name) for name, spikes in run.spikes.items()}
        return Run(apart(run.output, self._network.output), recorded)

    def _run_whole(self, inputs: NDArray[Any]) -> Run:
        batch, steps = inputs.shape[:2]
        results = {name: _blank(self._network, name, batch, steps) for name in self._names}
        if inputs.size:
            runtime = self._runtime_for(steps)
            try:
                _run_samples(runtime, inputs, results)
            except BaseException:  # stopped within a period, it cannot take another sample
                runtime.close()
                raise
        return self._result(inputs, results)

    def stream(self, chunks: Iterable[ArrayLike]) -> Iterator[Run]:
        plan = Plan(self._network)
        if self._chip and self._runtime:  # which holds the board
            self._runtime.close()
        waiting: deque[NDArray[Any]] = deque()
        with ExitStack() as stack:
            self._streams.push(stack)
            stream = None
            for chunk in chunks:
                inputs = self._network.check_input(chunk)
                stream = stream or _Stream(plan, self._names, len(inputs), stack, self._chip)
                stream.feed(inputs)
                waiting.append(inputs.copy())  # the caller may fill its array again
                while waiting and waiting[0].shape[1] <= stream.ready:
                    inputs = waiting.popleft()
                    yield self._result(inputs, stream.take(inputs.shape[1]))
            if stream and waiting:
                stream.flush()
                for inputs in waiting:
                    yield self._result(inputs, stream.take(inputs.shape[1]))

    def close(self) -> None:
        with self._streams:
            if self._tiles:
                self._streams.callback(self._tiles[1].close)
            if self._runtime:
                self._runtime.close()

    def _runtime_for(self, steps: int) -> Runtime:
        plan = Plan(self._network, steps)
        if self._runtime and not self._runtime.closed:
            if _period(plan) <= _period(self._runtime.plan):
                return self._runtime
            self._runtime.close()
        self._runtime = Runtime(plan, self._names, self._chip)
        return self._runtime

    def _result(self, inputs: NDArray[Any], results: Spikes) -> Run:
        spikes = {n: results[n] if n in results else inputs.copy() for n in self._record}
        return Run(results[self._network.output], spikes)


def measure(network: Network, spikes: ArrayLike) -> Measurement:
    """Run `spikes[batch, steps, *input_shape]` on Loihi 2, with probes for time and power."""
    chip, inputs, names = find_chip(), network.check_input(spikes), [network.output]
    if not inputs.size:
        raise DataError("there is no input to measure a run on")
    batch, steps = inputs.shape[:2]
    plan = Plan(network, steps)
    probed = replace(chip, probed_steps=_chip_steps(plan, names, batch, steps))
    with closing(Runtime(plan, names, probed)) as runtime:
        _run_samples(runtime, inputs, {name: _blank(network, name, batch, steps) for name in names})
        return runtime.read_probes()


def _chip_steps(plan: Plan, names: Iterable[str], batch: int, steps: int) -> int:
    """The steps to the end of the period in which the last sample has come out of `names`."""
    last = steps - 1 + max(plan.levels[name] for name in names)
    return (batch + last // _period(plan)) * _period(plan)


def _run_samples(runtime: Runtime, inputs: NDArray[Any], results: Spikes) -> None:
    """Send one sample a period, and go on to the end of a period until the last has come out."""
    levels, period = runtime.plan.levels, _period(runtime.plan)
    batch, steps = inputs.shape[:2]

    def locate(times: NDArray[Any]) -> tuple[NDArray[np.bool_], tuple[NDArray[Any], ...]]:
        sample, step = np.divmod(times, period)
        used = (sample >= 0) & (sample < batch) & (step < steps)
        return used, (sample[used], step[used])

    end = _chip_steps(runtime.plan, results, batch, steps)
    for start in range(0, end, runtime.block):
        times = np.arange(start, min(start + runtime.block, end))
        frames = np.zeros((len(times), *inputs.shape[2:]), inputs.dtype)
        used, where = locate(times)
        frames[used] = inputs[where]
        for name, spikes in runtime.advance(frames).items():
            used, where = locate(times - levels[name])
            results[name][where] = spikes[used]


class _Stream:
    """A runtime for each row of a batch, and the spikes that they have given but nobody taken."""

    def __init__(
        self, plan: Plan, names: list[str], batch: int, stack: ExitStack, chip: Chip | None
    ) -> None:
        if chip and batch > 1:
            raise DataError(f"a Loihi 2 board runs one stream at once, got {batch}")
        if batch > MAX_STREAMS:
            raise DataError(f"Lava runs at most {MAX_STREAMS} streams at once, got {batch}")
        self._plan = plan
        self._runtimes = [
            stack.enter_context(closing(Runtime(plan, names, chip))) for _ in range(batch)
        ]
        self._held = {name: _blank(plan.network, name, batch, 0) for name in names}
        self._depth = max(plan.levels[name] for name in names)
        self._fed = self._taken = 0

    @property
    def ready(self) -> int:
        """The steps that every population has computed, and that have not been taken."""
        return max(0, self._fed - self._depth) - self._taken

    def feed(self, inputs: NDArray[Any]) -> None:
        batch, steps = inputs.shape[:2]
        if batch != len(self._runtimes):
            raise DataError(f"the stream holds {len(self._runtimes)} samples, a chunk {batch}")
        new = {name: _blank(self._plan.network, name, batch, steps) for name in self._held}
        for row, runtime in enumerate(self._runtimes):
            for start in range(0, steps, runtime.block):
                part = slice(start, start + runtime.block)
                for name, spikes in runtime.advance(inputs[row, part]).items():
                    new[name][row, part] = spikes
        for name, held in self._held.items():
            early = max(0, self._plan.levels[name] - self._fed)
            self._held[name] = np.concatenate([held, new[name][:, early:]], axis=1)
        self._fed += steps

    def flush(self) -> None:
        network = self._plan.network
        self.feed(_blank(network, network.input, len(self._runtimes), self._depth))

    def take(self, steps: int) -> Spikes:
        taken = {name: held[:, :steps] for name, held in self._held.items()}
        self._held = {name: held[:, steps:] for name, held in self._held.items()}
        self._taken += steps
        return taken


def _blank(network: Network, name: str, batch: int, steps: int) -> NDArray[Any]:
    return np.zeros((batch, steps, *network[name].shape), spike_dtype(network[name]))


def _period(plan: Plan) -> int:
    assert plan.period
    return plan.period
