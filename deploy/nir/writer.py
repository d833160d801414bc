"""Writing a `Network` as a NIR graph, in the chip's own units of weight."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from snnkit.deploy.nir.maps import Kernel
from snnkit.deploy.nir.nodes import USUAL_DT as DT
from snnkit.deploy.pools import pool_kernel, pool_size
from snnkit.errors import OutputError
from snnkit.files import PathLike, atomic_path
from snnkit.network import LIF, Connection, Conv, Graded, Input, Network, Population, Sigma, limits
from snnkit.network.connections import Shape
from snnkit.network.quantise import Floats

_UNITY = limits.DECAY.high + 1
_NO_LEAK = 2.0**30
"""A time constant in steps, for the voltage of a CubaLIF that does not leak."""
_MAX_MATRIX = 1 << 27


def write(network: Network, path: PathLike) -> None:
    """Write the network, or refuse it by the name of the part that NIR cannot hold."""
    import nir

    for population in network.populations:
        _check_neuron(network, population)
    network = replace(network, connections=[_pool_as_conv(network, c) for c in network.connections])
    shapes = {p.name: _shape(network, p) for p in network.populations}
    graded = network[network.input].neuron.sends_graded
    nodes: dict[str, Any] = {}
    edges: list[tuple[str, str]] = []

    def add(name: str, node: Any, after: str | None = None) -> str:
        name = name.replace("/", "_")  # which would start a group in HDF5
        while name in nodes:
            name += "_"
        nodes[name] = node
        edges.extend([] if after is None else [(after, name)])
        return name

    first = nir.Input(np.array(shapes[network.input]), metadata={"graded": graded})
    names, biases = {network.input: add(network.input, first)}, {}
    for population in network.populations:
        if population.name != network.input:
            node, biases[population.name] = _neuron(population, shapes[population.name])
            names[population.name] = add(population.name, node)
    for connection in network.connections:
        for chain in _chains(network, connection, shapes, biases):
            last = names[connection.source]
            for node in chain:
                last = add(f"{connection.target}_{type(node).__name__.lower()}", node, last)
            edges.append((last, names[connection.target]))
    for name, bias in biases.items():
        if bias.any():
            raise OutputError(f"NIR cannot hold the bias of {network[name]}: no weights share it")
    if not isinstance(nodes[names[network.output]], nir.Output):
        add("output", nir.Output(np.array(shapes[network.output])), names[network.output])
    buffer = io.BytesIO()  # HDF5 does not survive a write that fails
    nir.write(buffer, nir.NIRGraph(nodes, edges, {"dt": DT}, type_check=False))
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def _check_neuron(network: Network, population: Population) -> None:
    neuron = population.neuron
    is_end = population.name == network.output and not network.outgoing(population.name)
    passes = isinstance(neuron, Graded) and not neuron.relu and not neuron.threshold
    if not (isinstance(neuron, Input | LIF) or (is_end and (passes or isinstance(neuron, Sigma)))):
        raise OutputError(
            f"NIR cannot hold {population}, of {type(neuron).__name__} neurons: "
            "it has spiking neurons with a hard reset, and linear outputs"
        )
    if isinstance(neuron, LIF) and neuron.du < 0:
        raise OutputError(f"NIR cannot hold {population}: its current never decays")


def _pool_as_conv(network: Network, link: Connection) -> Connection:
    """A pool whose last tiles are cut short is a list of synapses, which would lose its shape."""
    if isinstance(link, Conv) or link.delay.ndim or not (tile := pool_size(network, link)):
        return link
    kernel, layout = pool_kernel(np.full(tile, link.weights.flat[0]), *network.shapes(link))
    layout |= {name: getattr(link, name) for name in ("weight_exp", "delay", "axon_delay")}
    return Conv(link.source, link.target, kernel, **layout)


def _shape(network: Network, population: Population) -> Shape:
    """NIR can flatten but not the reverse, so only convs lead to a population with more axes."""
    feeds = network.incoming(population.name)
    if all(isinstance(c, Conv) for c in feeds):
        return population.shape
    if any(isinstance(c, Conv) for c in (*feeds, *network.outgoing(population.name))):
        raise OutputError(f"NIR cannot hold {population}: it cannot reshape a vector for a conv")
    return (population.size,)


def _neuron(population: Population, shape: Shape) -> tuple[Any, Floats]:
    """The node, and the bias that it leaves to the weights before it."""
    import nir

    def full(values: Any) -> Floats:
        return np.broadcast_to(values, population.shape).astype(np.float64).reshape(shape)

    neuron = population.neuron
    if isinstance(neuron, Sigma):
        return nir.I(full(1 / DT)), full(0)
    if isinstance(neuron, Graded):
        return nir.Output(np.array(shape)), full(neuron.bias)
    assert isinstance(neuron, LIF)
    bias = full(neuron.bias_mant * 2.0 ** (neuron.bias_exp - limits.VOLTAGE_SHIFT))
    firing = {"v_threshold": full(neuron.threshold), "v_reset": full(0)}
    if neuron.du == limits.DECAY.high and not neuron.dv:
        return nir.IF(r=full(1 / DT), **firing), bias
    mem, syn = _UNITY / neuron.dv if neuron.dv else _NO_LEAK, _UNITY / (neuron.du + 1)
    firing |= {"r": full(mem), "v_leak": bias * mem}
    if neuron.du == limits.DECAY.high:
        return nir.LIF(tau=full(mem * DT), **firing), full(0)
    node = nir.CubaLIF(tau_syn=full(syn * DT), tau_mem=full(mem * DT), w_in=full(syn), **firing)
    return node, full(0)


def _chains(
    network: Network, connection: Connection, shapes: dict[str, Shape], biases: dict[str, Floats]
) -> Iterator[list[Any]]:
    """A chain of nodes for each delay. The first that can hold the target's bias takes it."""
    import nir

    source = network[connection.source].shape
    given = shapes[connection.source]
    for delay in np.unique(connection.delay):
        weights = connection.weights * (connection.delay == delay)
        held = np.broadcast_to(connection.axon_delay + delay, source).reshape(given)
        chain = [nir.Delay(held * DT)] if held.any() else []
        bias = biases[connection.target]
        if isinstance(connection, Conv):
            shared = bias[:, 0, 0] * (bias == bias[:, :1, :1]).all()
            # One group, because NIR's check of shapes refuses a file that has more.
            layout = connection.stride, connection.padding, connection.dilation, 1
            kernel = Kernel(weights * 2.0**connection.weight_exp, source, connection)
            real: Floats = kernel.ungrouped().astype(np.float32)
            chain.append(nir.Conv2d(source[1:], real, *layout, shared.astype(np.float32)))
            biases[connection.target] = bias - shared[:, None, None]
        else:
            if len(given) > 1:
                chain.append(nir.Flatten(np.array(given), start_dim=0))
            real = _matrix(network, replace(connection, weights=weights))
            chain.append(
                nir.Affine(real, bias.astype(np.float32)) if bias.any() else nir.Linear(real)
            )
            biases[connection.target] = 0 * bias
        yield chain


def _matrix(network: Network, connection: Connection) -> Floats:
    shape = network[connection.target].size, network[connection.source].size
    if shape[0] * shape[1] > _MAX_MATRIX:
        raise OutputError(f"NIR cannot hold {connection}: its matrix of {shape} is too large")
    wires = connection.synapses(*network.shapes(connection))
    real = np.zeros(shape, np.float32)
    real[wires.targets, wires.sources] = np.ldexp(wires.weights, connection.weight_exp)
    return real
