"""Estimating the operations, energy and time of a run, from the spikes that the engine gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from snnkit.deploy import chips
from snnkit.deploy.layers import Layer
from snnkit.deploy.mapping import CoreMap
from snnkit.deploy.neurobench import workload_metrics
from snnkit.deploy.plan import Plan, keeps_kernel
from snnkit.engine import Engine
from snnkit.errors import DataError
from snnkit.network import Connection, Conv

_HELD_VALUES = 1 << 22
"""The spikes recorded at once, which keeps memory flat."""
_COUNTED = ("neuron_updates", "spikes", "messages", "synaptic_ops", "energy_uj")


def estimate(mapping: CoreMap, inputs: Iterable[NDArray[Any]], steps: int) -> dict[str, Any]:
    """The mean cost of one run, over batches `[batch, steps, *input_shape]`, fit for JSON.

    A run lasts the plan's whole period, of which the steps after the sample have no input.
    """
    meter = _Meter(mapping, steps)
    for batch in inputs:
        meter.add(batch)
    if not meter.runs:
        raise DataError("there is no input to estimate the cost from")
    by_population = meter.by_population()
    return {
        "runs": meter.runs,
        "period": meter.period,
        **{key: sum(row[key] for row in by_population.values()) for key in _COUNTED},
        "period_us": meter.period_ns / meter.runs / 1e3,
        "latency_us": meter.latency_ns / meter.runs / 1e3,
        "populations": by_population,
        "neurobench": workload_metrics(mapping.network, meter.in_sample, meter.runs, steps),
    }


class _Meter:
    """Prices each neuron's spike once, so that a batch costs two sparse products a layer."""

    def __init__(self, mapping: CoreMap, steps: int) -> None:
        self._mapping, self._steps = mapping, steps
        plan = Plan(mapping.network, steps)
        self.period, self._lag = plan.period or steps, plan.latency
        self._engine = Engine(mapping.network)
        self.runs, self.period_ns, self.latency_ns = 0, 0.0, 0.0
        self.in_sample = {p.name: np.zeros(p.size, np.int64) for p in mapping.network.populations}
        self._in_period = {name: fired.copy() for name, fired in self.in_sample.items()}

        self._links: list[tuple[Layer, Layer, chips.Price, NDArray[Any], NDArray[Any]]] = []
        axons = {layer: np.zeros(layer.size) for layer in mapping.layers}
        self._receiving = {s: sparse.csr_matrix((s.size, mapping.cores)) for s in mapping.layers}
        for target, placement in mapping.placed.items():
            for source, connection in target.feeds:
                routes, price = mapping.routes(source, connection, target), _price(connection)
                reached = routes.getnnz(axis=1)
                self._links.append((source, target, price, reached, routes.sum(axis=1).A1))
                axons[source] += reached
                busy = routes * price.ns + routes.sign() * chips.MESSAGE_IN.ns
                self._receiving[source] += busy @ self._onto_cores(placement.cores, 1.0)
        self._sending, self._idle_ns = {}, np.zeros(mapping.cores)
        for layer, placement in mapping.placed.items():
            each = chips.SPIKE.ns + axons[layer] * chips.MESSAGE_OUT.ns
            self._sending[layer] = self._onto_cores(placement.neuron_cores(layer), each)
            np.add.at(self._idle_ns, placement.cores, placement.usage[:, 0] * chips.NEURON.ns)
        routers = -(-mapping.cores // chips.CORES_A_ROUTER)
        self._barrier_ns = max(ns for least, ns in chips.BARRIER_NS.items() if routers >= least)

    def add(self, batch: NDArray[Any]) -> None:
        width = sum(len(fired) for fired in self.in_sample.values())
        size = max(1, _HELD_VALUES // (width * self.period))
        for start in range(0, len(batch), size):
            self._add_runs(batch[start : start + size], max(1, _HELD_VALUES // width))

    def by_population(self) -> dict[str, dict[str, float]]:
        """Messages and synapses are counted with the population that they reach."""
        totals = {layer.owner: np.zeros(len(_COUNTED)) for layer in self._mapping.placed}
        for layer in self._mapping.placed:
            updates, spikes = layer.size * self.period * self.runs, self._fired(layer).sum()
            energy = updates * chips.NEURON.pj + spikes * chips.SPIKE.pj
            totals[layer.owner] += (updates, spikes, 0, 0, energy / 1e6)
        for source, target, price, axons, synapses in self._links:
            messages, ops = self._fired(source) @ axons, self._fired(source) @ synapses
            energy = messages * (chips.MESSAGE_OUT.pj + chips.MESSAGE_IN.pj) + ops * price.pj
            totals[target.owner] += (0, 0, messages, ops, energy / 1e6)
        return {
            name: dict(zip(_COUNTED, (row / self.runs).tolist(), strict=True))
            for name, row in totals.items()
        }

    def _add_runs(self, batch: NDArray[Any], chunk: int) -> None:
        sending, receiving = np.zeros((2, len(batch), self.period, self._mapping.cores))
        for times, fired in self._activity(batch, chunk):
            for layer in self._mapping.layers:
                if layer.repeats is None:
                    receiving += self._receiving[layer].sum(axis=0).A1 * len(times) / self.period
                    continue
                # Samples follow one another, so what runs past the period wraps round.
                at, spikes = (times + layer.level) % self.period, fired[layer.repeats]
                shape = len(batch), len(times), -1
                receiving[:, at] += (spikes @ self._receiving[layer]).toarray().reshape(shape)
                if layer.on_chip:
                    sending[:, at] += (spikes @ self._sending[layer]).toarray().reshape(shape)
        # A core updates and receives side by side, and a step waits for the slowest core.
        step_ns = np.maximum(sending + self._idle_ns, receiving).max(axis=2) + self._barrier_ns
        self.runs += len(batch)
        self.period_ns += float(step_ns.sum())
        self.latency_ns += float(step_ns[:, np.arange(self._steps + self._lag) % self.period].sum())

    def _activity(
        self, batch: NDArray[Any], chunk: int
    ) -> Iterator[tuple[NDArray[Any], Mapping[str, Any]]]:
        """Some steps at a time, and by population a sparse `[run and step, neuron]` of spikes."""
        state = self._engine.new_state(len(batch))
        for start in range(0, self.period, chunk):
            times = np.arange(start, min(start + chunk, self.period))
            given = batch[:, start : start + chunk]
            inputs = np.zeros((len(batch), len(times), *batch.shape[2:]), batch.dtype)
            inputs[:, : given.shape[1]] = given
            run = self._engine.run(inputs, state=state, record=self.in_sample)
            fired = {}
            for name, spikes in run.spikes.items():
                active = (spikes != 0).reshape(len(batch), len(times), -1)
                self._in_period[name] += active.sum(axis=(0, 1))
                self.in_sample[name] += active[:, : given.shape[1]].sum(axis=(0, 1))
                fired[name] = sparse.csr_matrix(active.reshape(-1, active.shape[2]))
            yield times, fired

    def _fired(self, layer: Layer) -> NDArray[np.int64]:
        if layer.repeats is None:
            return np.full(layer.size, self.period * self.runs)
        return self._in_period[layer.repeats]

    def _onto_cores(self, cores: NDArray[Any], values: Any) -> Any:
        entries = np.broadcast_to(values, len(cores)), (np.arange(len(cores)), cores)
        return sparse.csr_matrix(entries, (len(cores), self._mapping.cores), copy=True)


def _price(connection: Connection) -> chips.Price:
    unshared = isinstance(connection, Conv) and not keeps_kernel(connection)
    return chips.SYNAPSE["Sparse" if unshared else type(connection).__name__]
