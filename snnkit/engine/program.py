"""A network flattened into a few arrays, so that one compiled kernel runs any network."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from snnkit.engine.wiring import FAN, LINE, ROW, in_order, neuron_order, padded, wire
from snnkit.network import (
    LIF,
    Delta,
    Graded,
    Input,
    Network,
    Population,
    Sigma,
    SigmaDelta,
    SoftResetIF,
)


class Kind(IntEnum):
    INPUT = 0
    LIF = 1
    SOFT_RESET = 2
    GRADED = 3
    SIGMA = 4
    DELTA = 5
    SIGMA_DELTA = 6


class Constants(NamedTuple):
    """What all the neurons of a population share. `stride` is their number, padded."""

    kind: int
    stride: int
    threshold: int = 0
    du: int = 0
    dv: int = 0
    relu: int = 0
    cum_error: int = 0
    scale_exp: int = 0
    state_exp: int = 0


POPULATION = np.dtype(
    [
        (name, np.int64)
        for name in (
            "size",
            "neurons_at",  # in `order`, `bias` and `head_start`
            "variables",
            "state_at",  # in a sample's memory: one stride for each variable
            "inbox_at",  # in a sample's memory: a ring of one stride for each of `slots` steps
            "slots",
            "first_connection",
            "stop_connection",
            "graded",
            "swept",  # its channels, if it sends binary spikes through depthwise convs alone
        )
    ]
    + [(name, np.int32) for name in Constants._fields]
)
CONNECTION = np.dtype(
    [
        (name, np.int64)
        for name in (
            "target",
            "fans_at",
            "rows_at",
            "weights_at",
            "narrow",  # whether every row is one weight wide
            "binary",  # whether its source sends binary spikes
            "depthwise",
            "mask",
            "scale",
            "weight_exp",
            "delay",  # the shortest
            "span",  # the number of delays from the shortest to the longest
            "sums_at",  # in a thread's sums
            "safe_spike",  # the largest spike with which no sum can pass 32 bits
        )
    ]
)


class Program(NamedTuple):
    """Populations in firing order, each with the connections that leave it."""

    populations: NDArray[Any]
    connections: NDArray[Any]
    order: NDArray[np.uint32]
    bias: NDArray[np.int32]
    head_start: NDArray[np.int32]
    fans: NDArray[Any]
    rows: NDArray[Any]
    weights: NDArray[np.int8]
    memory_size: int
    sums_size: int


def flatten(network: Network) -> Program:
    populations = np.zeros(len(network.populations), POPULATION)
    connections = np.zeros(len(network.connections), CONNECTION)
    index = {p.name: i for i, p in enumerate(network.firing_order)}
    order, bias, head_start = _Heap(np.uint32), _Heap(np.int32), _Heap(np.int32)
    fans, rows, weights = _Heap(FAN), _Heap(ROW), _Heap(np.int8)
    memory_size = sums_size = wired = 0

    for entry, population in zip(populations, network.firing_order, strict=True):
        constants, own_bias, own_head_start = neuron_fields(population)
        stride, variables = constants.stride, len(population.neuron.variables)
        slots = 1 + max((c.max_delay for c in network.incoming(population.name)), default=0)
        outgoing = network.outgoing(population.name)
        bias.add(own_bias)
        head_start.add(own_head_start)
        _fill(
            entry,
            size=population.size,
            neurons_at=order.add(neuron_order(population)),
            variables=variables,
            state_at=memory_size,
            inbox_at=memory_size + variables * stride,
            slots=slots,
            first_connection=wired,
            stop_connection=wired + len(outgoing),
            graded=population.neuron.sends_graded,
            **constants._asdict(),
        )
        if population.name != network.input:
            memory_size += (variables + slots) * stride

        for connection in outgoing:
            target = network[connection.target]
            wiring = wire(connection, population, target)
            stored, mask, scale = as_bytes(connection.weights.ravel()[wiring.entries])
            span = connection.max_delay - connection.min_delay + 1
            gain = int(connection.sum_by_target(np.abs(connection.weights)).max())
            _fill(
                connections[wired],
                target=index[target.name],
                fans_at=fans.add(wiring.fans),
                rows_at=rows.add(wiring.rows),
                weights_at=weights.add(stored),
                narrow=wiring.narrow,
                binary=not population.neuron.sends_graded,
                depthwise=wiring.depthwise,
                mask=mask,
                scale=scale,
                weight_exp=connection.weight_exp,
                delay=connection.min_delay,
                span=span,
                sums_at=sums_size,
                safe_spike=(2**31 - 1) // max(1, gain << max(0, connection.weight_exp)),
            )
            sums_size += span * padded(target.size)
            wired += 1
        own = connections[entry["first_connection"] : wired]
        entry["swept"] = min(own["depthwise"] * own["binary"], default=0)

    heaps: Sequence[Any] = [h.joined() for h in (order, bias, head_start, fans, rows, weights)]
    return Program._make([populations, connections, *heaps, memory_size, sums_size])


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, as vectors are loaded fastest."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + size].view(dtype)


class _Heap:
    """Arrays laid end to end, each starting on a cache line."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._size = dtype, 0
        self._parts: list[tuple[int, NDArray[Any]]] = []

    def add(self, part: NDArray[Any]) -> int:
        start = self._size
        self._parts.append((start, part))
        self._size += padded(len(part))
        return start

    def joined(self) -> NDArray[Any]:
        whole = aligned_zeros(self._size, self._dtype)
        for start, part in self._parts:
            whole[start : start + len(part)] = part
        return whole


def neuron_fields(population: Population) -> tuple[Constants, NDArray[Any], NDArray[Any]]:
    """A population's constants, and its biases and head starts in order, as its step takes them."""
    n, bias, head_start = population.neuron, 0, 0
    fields = Constants(Kind.INPUT, padded(population.size))
    match n:
        case LIF():
            fields = fields._replace(kind=Kind.LIF, threshold=n.threshold, du=n.du, dv=n.dv)
            bias = n.bias_mant << n.bias_exp
        case SoftResetIF():
            fields = fields._replace(kind=Kind.SOFT_RESET, threshold=n.threshold, du=n.du, dv=n.dv)
            bias, head_start = n.bias, n.head_start
        case Graded():
            fields = fields._replace(kind=Kind.GRADED, threshold=n.threshold, relu=n.relu)
            bias = n.bias
        case Sigma():
            fields = fields._replace(kind=Kind.SIGMA)
        case Delta() | SigmaDelta():
            fields = fields._replace(
                kind=Kind.DELTA,
                threshold=n.threshold << n.scale_exp,
                cum_error=n.cum_error,
                scale_exp=n.scale_exp,
                state_exp=n.state_exp,
            )
            if isinstance(n, SigmaDelta):
                fields = fields._replace(kind=Kind.SIGMA_DELTA, relu=n.relu)
                bias = n.bias << n.scale_exp
        case _ if not isinstance(n, Input):
            raise NotImplementedError(f"the engine has no step for {type(n).__name__}")
    constants = Constants._make(map(int, fields))
    return constants, in_order(bias, population), in_order(head_start, population)


def as_bytes(weights: NDArray[Any]) -> tuple[NDArray[np.int8], int, int]:
    """Store weights in a byte each, as the chip does: `weight = scale * (byte & mask)`."""
    low, high = weights.min(initial=0), weights.max(initial=0)
    if low < 0 < high:
        return (weights >> 1).astype(np.int8), -1, 2
    return np.abs(weights).astype(np.int8), 255, -1 if low < 0 else 1


def _fill(entry: Any, **fields: int) -> None:
    for name, value in fields.items():
        entry[name] = value
