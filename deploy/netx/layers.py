"""From a chain of layers, each with the fields that a NetX file gives it, to a `Network`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit import network as net
from snnkit.deploy.pools import pool_kernel
from snnkit.errors import NetworkError, SnnkitWarning
from snnkit.network import Connection, Network, Population, limits
from snnkit.network.connections import Shape

Layer = Mapping[str, Any]
"""Beside NetX's fields, `hop` and `shift` are the steps by which its input and output are late."""

BIAS_EXP = limits.VOLTAGE_SHIFT
_DELTA = {"spike_exp": 6, "state_exp": 6}
_NO_NEURON = {"type": "CUBA", "iDecay": 0, "vDecay": 4096, "vThMant": limits.THRESHOLD.high}


def build(layers: Sequence[Layer], shape: Shape, graded: bool) -> Network:
    """The network of `layers`, behind an input of this `shape`."""
    chain = _Chain(Population("input", shape, net.Input(graded)))
    for index, layer in enumerate(layers):
        try:
            chain.add(f"{layer['type']}{index}", layer)
        except NetworkError as error:
            raise NetworkError(f"layer {index} ({layer['type']}): {error}") from None
        except KeyError as error:
            raise NetworkError(f"layer {index} ({layer.get('type')}) has no {error}") from None
    return chain.network()


class _Chain:
    def __init__(self, source: Population) -> None:
        self.populations, self.connections = [source], list[Connection]()
        self.owed: Any = np.array(0)
        """The delays of the last population's axons, which the next connection takes on."""

    def add(self, name: str, layer: Layer) -> None:
        kind, source = layer["type"], self.populations[-1]
        if kind == "flatten" or (kind == "input" and "neuron" not in layer):
            self.owed = self.owed + layer.get("shift", 0)
            return
        if kind not in _SYNAPSES:
            raise NetworkError(f"snnkit takes {', '.join(_SYNAPSES)} and flatten layers only")
        link, shape = _SYNAPSES[kind](source, name, layer)
        delay, onward = np.asarray(layer.get("delay", 0)), np.array(layer.get("shift", 0))
        if delay.shape == shape[:1]:  # SLAYER delays what a neuron, or a channel, sends
            delay, onward = np.array(0), onward + delay.reshape(-1, *(1,) * (len(shape) - 1))
        elif delay.shape == (source.size,):
            delay = np.broadcast_to(delay, link.weights.shape)
        neuron = net.Graded(relu=False) if kind == "average" else _neuron(name, layer, shape)
        self._append(Population(name, shape, neuron), replace(link, delay=delay + layer["hop"]))
        if kind == "dense_rec":
            weights, exp = _exact(np.reshape(layer["weight_rec"], (math.prod(shape), -1)))
            self.connections.append(net.Dense(name, name, weights, weight_exp=exp, delay=1))
        self.owed = onward

    def network(self) -> Network:
        if self.owed.any():  # only a connection can hold spikes back
            last = self.populations[-1]
            relay = (
                net.Graded(relu=False)
                if last.neuron.sends_graded
                else net.LIF(0, dv=limits.DECAY.high)
            )
            self._append(Population("output", last.shape, relay), _sums(last, "output", last.size))
        return Network(self.populations, self.connections)

    def _append(self, population: Population, link: Connection) -> None:
        self.populations.append(population)
        self.connections.append(replace(link, axon_delay=self.owed))


def _neuron(name: str, layer: Layer, shape: Shape) -> net.Neuron:
    fields, is_input = layer.get("neuron", _NO_NEURON), layer["type"] == "input"
    if "weight_exp" in fields:
        raise NetworkError("its batch norm scales the current, which no neuron on the chip does")
    bias = np.asarray(0 if is_input else layer.get("bias", 0))
    if bias.ndim == 1:
        bias = bias.reshape(shape if bias.size == math.prod(shape) else (-1, 1, 1)[: len(shape)])
    elif bias.ndim == 3:  # in Lava's order
        bias = bias.T
    if fields["type"] == "SDNN":
        if is_input:
            return net.Delta(fields["vThMant"], False, **_DELTA)
        if "sigma_output" not in fields:
            return net.SigmaDelta(fields["vThMant"], False, relu=True, bias=bias, **_DELTA)
        if bias.any():
            raise NetworkError("a sigma output has no bias on the chip")
        return net.Sigma()
    if fields["type"] not in ("CUBA", "LOIHI"):
        raise NetworkError(f"snnkit has CUBA and SDNN neurons, but not {fields['type']}")
    if fields.get("gradedSpike"):
        raise NetworkError("the chip's CUBA neuron sends no graded spikes")
    if (threshold := fields["vThMant"]) >= limits.THRESHOLD.high:
        threshold = limits.THRESHOLD.high
        message = f"layer {name!r} never fires: its result is its voltage, which no readout takes"
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    # A bias goes straight to the voltage, as does a current that lasts one step.
    du = limits.DECAY.high if layer.get("by_bias") else fields["iDecay"] - 1
    return net.LIF(threshold, du, fields["vDecay"], bias, BIAS_EXP * bool(bias.any()))


def _exact(given: Any) -> tuple[NDArray[Any], int]:
    """Legal weights, and the exponent with which they equal the `given` ones."""
    weights = np.asarray(given, np.float64)
    mixed = weights.min() < 0 < weights.max()
    field, step = (limits.MIXED_WEIGHT, 2) if mixed else (limits.ONE_SIGNED_WEIGHT, 1)
    if np.isfinite(weights).all() and not (weights % 1).any():
        for exp in (0, -1, *range(1, limits.WEIGHT_EXP.high + 1)):
            scaled = weights / 2.0**exp
            fits = field.low <= scaled.min() and scaled.max() <= field.high
            if fits and not (scaled % step).any():
                return scaled, exp
    raise NetworkError(
        f"its weights, from {weights.min():g} to {weights.max():g}, are not whole numbers of 8 bits"
    )


def _dense(source: Population, name: str, layer: Layer) -> tuple[Connection, Shape]:
    shape = _shape(layer)
    weights, exp = _exact(np.reshape(layer["weight"], (math.prod(shape), -1)))
    flat = (math.prod(shape),) if max(shape) == math.prod(shape) else shape
    return net.Dense(source.name, name, weights, weight_exp=exp), flat


def _conv(source: Population, name: str, layer: Layer) -> tuple[Connection, Shape]:
    weights, exp = _exact(np.reshape(layer["weight"], layer["weight"].shape[:4]))
    geometry = {key: layer[key] for key in ("stride", "padding", "dilation", "groups")}
    return net.Conv(source.name, name, weights, weight_exp=exp, **geometry), _shape(layer)


def _pool(source: Population, name: str, layer: Layer) -> tuple[Connection, Shape]:
    tile, shape = np.broadcast_to(layer["kernelSize"], 2), _shape(layer)
    plain = (tile == layer["stride"]) & (layer["padding"] == 0) & (layer["dilation"] == 1)
    if not plain.all() or len(source.shape) != 3:
        raise NetworkError("a pool must tile its input's images, with no padding or dilation")
    # lava-dl stacks the channels, and pads each by the remainder and not by what it lacks.
    if source.shape[0] > 1 and 2 * source.shape[1] % tile[0]:
        raise NetworkError(
            f"lava-dl mixes channels as it pools {source.shape[1]} rows by {tile[0]}"
        )
    weights, exp = _exact(np.reshape(layer["weight"], tile))
    kernel, geometry = pool_kernel(weights, source.shape, shape)
    return net.Conv(source.name, name, kernel, weight_exp=exp, **geometry), shape


def _average(source: Population, name: str, layer: Layer) -> tuple[Connection, Shape]:
    if source.size % (groups := math.prod(_shape(layer))):
        raise NetworkError(f"{source.size} neurons do not split into {groups} groups")
    return _sums(source, name, groups), (groups,)


def _input(source: Population, name: str, layer: Layer) -> tuple[Connection, Shape]:
    return _sums(source, name, source.size), source.shape


def _sums(source: Population, name: str, groups: int) -> Connection:
    """Each target gets the sum of a run of sources."""
    each = np.arange(source.size, dtype=np.int32)
    targets = each // (source.size // groups)
    return net.Sparse(source.name, name, np.ones_like(each), sources=each, targets=targets)


def _shape(layer: Layer) -> Shape:
    return tuple(limits.COUNT.array("shape", layer["shape"]).ravel().tolist())


_SYNAPSES = {
    "input": _input,
    "dense": _dense,
    "dense_rec": _dense,
    "conv": _conv,
    "pool": _pool,
    "average": _average,
}
