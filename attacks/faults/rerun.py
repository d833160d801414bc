"""`Rerun`: exact results of changed networks on fixed samples, running only what a change reaches.

The spikes of the unchanged network are kept. The populations that a change can reach, in a cycle
too, form a smaller network for the engine, whose input replays the kept spikes that lead into it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.engine import Engine
from snnkit.model import Model
from snnkit.model.intake import Windows
from snnkit.model.model import WindowMeans
from snnkit.network import Graded, Input, Network, Population, Sparse, limits

_MEMORY = 1 << 28
_VALUES_AT_ONCE = 1 << 22

Spikes = dict[str, NDArray[Any]]


class Injection(NamedTuple):
    """Extra input to a population. `draw` is given the shape `[windows, steps, neurons]`."""

    population: str
    draw: Callable[[tuple[int, ...]], NDArray[np.int32]]


class Rerun:
    """Runs `dataset`, from `Model.open`, once, and keeps at most `memory` bytes of its spikes.

    Populations that do not fit, the largest first, are run again when they are needed. If even the
    input does not fit, the samples are also read and encoded again.
    """

    def __init__(self, model: Model, dataset: Dataset, memory: int = _MEMORY) -> None:
        self.model, self.dataset = model, dataset
        self._batches: list[tuple[Spikes, Windows]] = []
        network, engine, rows = model.network, Engine(model.network), 0
        costs = {
            p.name: model.steps * p.size * (4 if p.neuron.sends_graded else 1)
            for p in network.populations
        }
        for given, windows in model.encode(dataset, model.batch_size):
            spikes = network.check_input(given)
            rows += len(spikes)
            if spikes.strides[1] == 0:  # held for all steps, and stored once
                costs[network.input] = spikes[0, 0].nbytes
            while costs and sum(costs.values()) * max(rows, len(dataset)) > memory:
                del costs[max(costs, key=lambda name: (name != network.input, costs[name]))]
            if not costs:
                self._batches.clear()
                break
            recorded = engine.run(spikes, record=costs.keys() - {network.input}).spikes
            kept = {network.input: spikes}
            for name, sent in recorded.items():
                if limits.STATE.low <= sent.min() and sent.max() <= limits.STATE.high:
                    kept[name] = sent.copy()  # a view would hold on to all that was recorded
                else:  # it overflowed, and no input can replay that
                    del costs[name]
            self._batches.append((kept, windows._replace(pieces=None)))
            for earlier, _ in self._batches:
                for name in earlier.keys() - costs.keys():
                    del earlier[name]
        self._kept = {network.input, *costs}

    def values(self, network: Network, extra: Injection | None = None) -> NDArray[np.float64]:
        """What `Model.outputs` would give with `network` in place of the model's own."""
        pool, readout = WindowMeans(), self.model.readout
        return np.concatenate(
            [
                pool.add(readout.ballots(readout.values(output)), windows)
                for output, windows in self.outputs(network, extra)
            ]
        )

    def outputs(
        self, network: Network, extra: Injection | None = None
    ) -> Iterator[tuple[NDArray[Any], Windows]]:
        """The output spikes of `network`, batch by batch."""
        stale = self._stale(network, extra)
        if network.output not in stale:
            yield from ((kept[network.output], windows) for kept, windows in self._batches)
            return
        tail = _Tail(network, stale, extra)
        if self._batches:
            yield from ((tail.run(kept), windows) for kept, windows in self._batches)
            return
        for spikes, windows in self.model.encode(self.dataset, self.model.batch_size):
            yield tail.run({network.input: network.check_input(spikes)}), windows

    def _stale(self, network: Network, extra: Injection | None) -> set[str]:
        """The populations that the output depends on, and whose spikes are changed or not kept."""
        old = self.model.network
        known = {p.name: p for p in old.populations}
        changed = [
            p.name
            for p in network.populations
            if (known.get(p.name), old.incoming(p.name)) != (p, network.incoming(p.name))
            or (extra and extra.population == p.name)
        ]
        reached = _closure(changed, lambda name: (c.target for c in network.outgoing(name)))
        valid = self._kept - reached | {network.input}
        return _closure(
            {network.output} - valid,
            lambda name: {c.source for c in network.incoming(name)} - valid,
        )


class _Tail:
    """The `stale` populations of a network, behind an input that stands in for all the others."""

    def __init__(self, network: Network, stale: set[str], extra: Injection | None) -> None:
        connections = [c for c in network.connections if c.target in stale]
        sources = {c.source for c in connections} - stale or {network.input}
        self._sources = [p for p in network.populations if p.name in sources]
        self._extra = extra if extra and extra.population in stale else None
        self._noisy = network[self._extra.population].size if self._extra else 0
        if len(sources) == 1 and not self._extra:
            front = [replace(p, neuron=Input(p.neuron.sends_graded)) for p in self._sources]
        else:
            # A network has one input, so theirs lie end to end in it, each behind a relay.
            name, start = unused_name(network), 0
            front = [replace(p, neuron=Graded(relu=False)) for p in self._sources]
            for p in front + ([network[self._extra.population]] if self._extra else []):
                each = np.arange(p.size, dtype=np.int32)
                ones = np.ones_like(each)
                connections.append(Sparse(name, p.name, ones, sources=start + each, targets=each))
                start += p.size
            front.append(Population(name, (start,), Input(graded=True)))
        rest = [p for p in network.populations if p.name in stale]
        self._engine = Engine(Network(front + rest, connections, network.output))

    def run(self, kept: Spikes) -> NDArray[Any]:
        parts = [kept[p.name] for p in self._sources]
        if len(parts) == 1 and not self._extra:
            return self._engine.run(parts[0]).output
        count, steps = parts[0].shape[:2]
        rows = max(1, _VALUES_AT_ONCE // (steps * self._engine.network.input_shape[0]))
        outputs = []
        for start in range(0, count, rows):
            shape = min(rows, count - start), steps
            flat = [part[start : start + rows].reshape(*shape, -1) for part in parts]
            if self._extra:
                flat.append(self._extra.draw((*shape, self._noisy)))
            outputs.append(self._engine.run(np.concatenate(flat, axis=2, dtype=np.int32)).output)
        return np.concatenate(outputs)


def unused_name(network: Network) -> str:
    return max((p.name for p in network.populations), key=len) + "'"


def _closure(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += neighbours(name)
    return found
