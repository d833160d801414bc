"""Writing a chain of LIF layers as a NetX file, in the layers that stock lava-dl loads."""

from __future__ import annotations

import io
import warnings
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from snnkit.deploy.netx.layers import BIAS_EXP
from snnkit.deploy.pools import pool_kernel, pool_size
from snnkit.errors import NetworkError, OutputError, SnnkitWarning
from snnkit.files import PathLike, atomic_path
from snnkit.network import LIF, Connection, Conv, Dense, Network, Population, limits

_MAX_MATRIX = 1 << 26
"""The most weights of a sparse or delayed layer, which NetX takes only as a full matrix."""


def write(network: Network, path: PathLike) -> None:
    """Stock netx gives the network's spikes, a step later for each connection of no delay."""
    try:
        layers = _layers(network)
    except NetworkError as error:
        raise OutputError(f"cannot write {path}: {error}") from None
    buffer = io.BytesIO()  # HDF5 does not survive a write that fails
    with h5py.File(buffer, "w") as file:
        for index, layer in enumerate(layers):
            for key, value in layer.items():
                data = np.array([value], "S10") if key == "type" else value
                file.create_dataset(f"layer/{index}/{key}", data=data, track_times=False)
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def _layers(network: Network) -> list[dict[str, Any]]:
    for population in network.firing_order[1:]:
        if not isinstance(neuron := population.neuron, LIF):
            raise NetworkError(
                f"{population} has {type(neuron).__name__} neurons, and NetX is written with "
                "hard-reset LIF neurons only"
            )
    if network[network.input].neuron.sends_graded:
        raise NetworkError("a NetX file cannot say that its input is graded spikes")
    layers: list[dict[str, Any]] = [{"type": "input", "shape": network.input_shape}]
    late, early = False, []
    for link, loop in _chain(network):
        spatial = len(layers[-1]["shape"]) == 3 and layers[-1]["type"] in ("input", "conv")
        try:
            layer = (spatial and not loop and _conv(network, link)) or _dense(network, link, loop)
            layer |= _neuron(network[link.target], layer["type"] == "conv")
        except NetworkError as error:
            raise NetworkError(f"layer {link.target!r}: {error}") from None
        if spatial and layer["type"] != "conv":
            layers.append({"type": "flatten", "shape": (network[link.source].size, 1, 1)})
        late |= not link.min_delay
        early += [link.target] * (late and "bias" in layer)
        layers.append(layer | {"aligned": not link.min_delay})
    if early:
        warnings.warn(
            f"netx starts the bias of {early[0]!r} before its input arrives; for the same spikes, "
            "load the file with a reset_interval",
            SnnkitWarning,
            stacklevel=3,
        )
    return layers


def _chain(network: Network) -> list[tuple[Connection, Connection | None]]:
    """The connections from input to output, each with its target's loop if it has one."""
    links: list[tuple[Connection, Connection | None]] = []
    name = network.input
    while name != network.output and len(links) < len(network.populations):
        onward = [c for c in network.outgoing(name) if c.target != name]
        if len(onward) != 1:
            break
        name = onward[0].target
        links.append(
            (onward[0], next((c for c in network.outgoing(name) if c.target == name), None))
        )
    used = len(links) + sum(loop is not None for _, loop in links)
    if used != len(network.connections) or len(links) != len(network.populations) - 1:
        raise NetworkError("NetX holds one chain of layers, with no branch or skip path")
    return links


def _conv(network: Network, link: Connection) -> dict[str, Any] | None:
    """A conv or a pool as NetX's conv, which has no delay beyond the hop's own step."""
    source, target = network.shapes(link)
    if link.max_delay > 1 or link.min_delay != link.max_delay:
        return None
    if isinstance(link, Conv):
        kernel = _plain(link, link.weights)
        geometry = {key: getattr(link, key) for key in ("stride", "padding", "dilation", "groups")}
    elif tile := pool_size(network, link):
        kernel, geometry = pool_kernel(
            _plain(link, np.full(tile, link.weights.flat[0])), source, target
        )
    else:
        return None
    sizes = {"inChannels": source[0], "outChannels": target[0], "kernelSize": kernel.shape[2:]}
    return {"type": "conv", "shape": target, "weight": kernel, **sizes, **geometry}


def _dense(network: Network, link: Connection, loop: Connection | None) -> dict[str, Any]:
    weights, delays = _matrix(network, link)
    outputs, inputs = weights.shape
    layer: dict[str, Any] = {
        "type": "dense",
        "shape": network[link.target].shape,
        "weight": weights,
    }
    layer |= {"inFeatures": inputs, "outFeatures": outputs}
    if delays.any():
        layer["delay"] = limits.SYNAPSE_DELAY.array("its delays", delays)
    if loop:
        if delays.any() or loop.max_delay > 1:
            raise NetworkError("NetX has no delays in a recurrent layer")
        layer |= {"type": "dense_rec", "weight_rec": _matrix(network, loop)[0]}
        _check_weights(np.hstack([weights, layer["weight_rec"]]))  # netx packs the two as one
    elif not weights.any():
        raise NetworkError("netx cannot load weights that are all 0")
    return layer


def _matrix(network: Network, link: Connection) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weights and delays `[target, source]`. The hop's own step is taken off the delays."""
    shape = network[link.target].size, network[link.source].size
    if shape[0] * shape[1] > max(_MAX_MATRIX, link.weights.size):
        raise NetworkError(f"NetX would need a full matrix of {shape[0]} x {shape[1]} weights")
    if isinstance(link, Dense):
        by_source = np.broadcast_to(link.axon_delay, network[link.source].shape).ravel()
        held = np.broadcast_to(link.delay + by_source - bool(link.min_delay), shape)
        return _plain(link, link.weights), held.astype(np.int8) * (link.weights != 0)
    wires = link.synapses(*network.shapes(link))
    weights, delays = np.zeros(shape, np.int32), np.zeros(shape, np.int8)
    weights[wires.targets, wires.sources] = wires.weights
    delays[wires.targets, wires.sources] = wires.delays - bool(link.min_delay)
    return _plain(link, weights), delays


def _plain(link: Connection, weights: NDArray[Any]) -> NDArray[np.float32]:
    """The weights with their exponent in them, as NetX has none."""
    plain: NDArray[np.float32] = np.multiply(weights, 2.0**link.weight_exp, dtype=np.float32)
    if link.weight_exp < 0 and (plain % 1).any():
        raise NetworkError(f"NetX has no weight_exp, and {link.weight_exp} leaves fractions")
    _check_weights(plain)
    return plain


def _check_weights(weights: NDArray[Any]) -> None:
    low, high = weights.min(), weights.max()
    signed = low < 0 <= high  # as netx judges it
    field = limits.MIXED_WEIGHT if signed else limits.ONE_SIGNED_WEIGHT
    # netx doubles odd weights, if there is room.
    room = 2 if signed and (weights.astype(np.int32) & 1).any() else 1
    if low * room < field.low or high * room > field.high:
        raise NetworkError(f"its weights, from {low:g} to {high:g}, do not fit NetX's 8 bits")


def _neuron(population: Population, spatial: bool) -> dict[str, Any]:
    neuron = population.neuron
    assert isinstance(neuron, LIF)
    fields = {"type": "CUBA", "iDecay": neuron.du + 1, "vDecay": neuron.dv}
    fields |= {"vThMant": neuron.threshold, "refDelay": 1, "gradedSpike": False}
    layer: dict[str, Any] = {f"neuron/{key}": value for key, value in fields.items()}
    if neuron.bias_mant.any():
        bias = np.broadcast_to(
            neuron.bias_mant * 2.0 ** (neuron.bias_exp - BIAS_EXP), population.shape
        )
        bias = limits.BIAS_MANT.array("for NetX, its bias in units of weight", bias)
        layer["bias"] = bias.T if spatial else bias.ravel()
    return layer
