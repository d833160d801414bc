"""Reading a NIR graph: its neurons become populations, and the paths between them connections."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from snnkit.deploy.hdf5 import DAMAGE, self_contained
from snnkit.deploy.nir import maps, nodes
from snnkit.deploy.nir.fitting import Feed, Fitted, fit_output, fit_spiking
from snnkit.deploy.nir.nodes import kind, naming
from snnkit.errors import ModelFileError, NetworkError, OptionError
from snnkit.files import PathLike
from snnkit.network import LIF, Input, Network, Population, limits
from snnkit.network.connections import Shape
from snnkit.network.quantise import Floats

_CLOCK = Population("(bias)", (1,), LIF(threshold=0, bias_mant=1))
"""Fires in every step, for a bias that must pass a delay or a synaptic filter."""
_MAX_PATHS = 1024


@dataclass
class _Signal:
    """What a node gets or gives: weighted spikes, and constants by the step in which they start."""

    feeds: list[Feed] = field(default_factory=list)
    biases: dict[int, Floats] = field(default_factory=dict)

    def add(self, feeds: list[Feed], biases: dict[int, Floats]) -> None:
        self.feeds += feeds
        if len(self.feeds) > _MAX_PATHS:
            raise ValueError(f"more than {_MAX_PATHS} paths lead to it")
        for start, bias in biases.items():
            if bias.any():
                self.biases[start] = self.biases.get(start, 0) + bias


def read(
    path: PathLike, *, dt: float | None = None, input_levels: int = 1
) -> tuple[Network, dict[str, Any]]:
    """Read a NIR file onto the chip's integers. The second result says what that cost.

    `dt` is the time step, if the file's own is missing or wrong. An input of `input_levels`
    stands for the graph's 1, so 255 suits a network that was trained on pixels from 0 to 1.
    """
    if input_levels < 1:
        raise OptionError(f"input_levels must be at least 1, got {input_levels}")
    try:
        stored = _open(path)
        graph = _flatten(stored)
        dt, origin = _time_step(stored, graph, dt)
        network, fitted = _build(graph, dt, input_levels)
    except (ModelFileError, NetworkError) as error:
        raise ModelFileError(f"cannot open {path}: {error}") from None
    report: dict[str, Any] = {"source": Path(path).name, "format": "NIR"}
    report |= {"time_step": dt, "time_step_from": origin}
    for name, fit in fitted.items():
        report[f"weight_error.{name}"] = round(fit.weight_error, 5)
    report["decay_error"] = round(float(max(fit.decay_error for fit in fitted.values())), 6)
    if network[network.output].neuron.sends_graded:
        report["output_scale"] = 1 / fitted[network.output].scale
    return network, report


def _open(path: PathLike) -> Any:
    import nir

    try:
        with self_contained(path) as stream:
            # Shapes are checked as they are followed: NIR's own check refuses published files.
            return nir.read(stream, type_check=False)
    except AssertionError as error:  # which is how nir refuses, and for a kind it says no more
        cause = str(error) or "it has a kind of node that this version of nir lacks"
        raise ModelFileError(f"it is not a readable NIR graph ({cause})") from None
    except DAMAGE as error:
        reason = getattr(error, "strerror", None) or f"it is not a readable NIR graph ({error})"
        raise ModelFileError(reason) from None


def _time_step(stored: Any, graph: Any, given: float | None) -> tuple[float, str]:
    stated = stored.metadata.get("dt") if given is None else given
    if stated is None:
        return nodes.infer_dt(dict(graph.nodes(data="node")))
    if not (isinstance(stated, int | float | np.number) and 0 < float(stated) < math.inf):
        raise ModelFileError(f"dt must be a number above 0, got {stated!r}")
    return float(stated), "metadata" if given is None else "option"


def _flatten(stored: Any, prefix: str = "") -> Any:
    """One graph of all nodes, in which those of a nested graph are named `outer.inner`."""
    graph = nx.DiGraph()
    ports = {}
    for name, node in stored.nodes.items():
        if kind(node) == "NIRGraph":
            graph.update(_flatten(node, f"{prefix}{name}."))
            ports[name] = [[f"{name}.{p}" for p in side] for side in (node.inputs, node.outputs)]
        else:
            graph.add_node(prefix + name, node=node, outer=not prefix)
    for source, target in stored.edges:
        sources = ports[source][1] if source in ports else [source]
        targets = ports[target][0] if target in ports else [target]
        if (
            len(sources) != 1
            or len(targets) != 1
            or {prefix + n for n in sources + targets} - {*graph}
        ):
            raise ModelFileError(f"the edge {source!r} -> {target!r} does not join two nodes")
        graph.add_edge(prefix + sources[0], prefix + targets[0])
    return graph


def _only(graph: Any, wanted: str) -> str:
    found = [n for n, data in graph.nodes.items() if data["outer"] and kind(data["node"]) == wanted]
    if len(found) != 1:
        raise ModelFileError(f"a network has one {wanted} node, but this graph has {found}")
    return str(found[0])


def _build(graph: Any, dt: float, levels: int) -> tuple[Network, dict[str, Fitted]]:
    start, end = _only(graph, "Input"), _only(graph, "Output")
    node = dict(graph.nodes(data="node"))
    for name in sorted({*graph} - nx.descendants(graph, start) - {start}):
        raise ModelFileError(f"{kind(node[name])} node {name!r}: the input does not reach it")
    shapes, steps = _follow_shapes(graph, start)
    signals = _follow_signals(graph, start, shapes, steps, dt, levels)
    neurons = [name for name in shapes if kind(node[name]) in nodes.NEURONS]
    last = signals[end]
    plain = len(last.feeds) == 1 and last.feeds[0][1] is None and not last.feeds[0].delay
    output = last.feeds[0].source if plain and not last.biases else end
    if output not in neurons:
        neurons.append(output := end)
    _delay_loops(signals, [start, *neurons])
    fitted = {}
    for name in neurons:
        with naming(name, node[name]):
            if kind(node[name]) not in nodes.SPIKING and name != output:
                raise ValueError("a neuron without spikes can only be the output")
            fitted[name] = _fit(name, node[name], shapes, signals[name], dt)
    connections = [c for fit in fitted.values() for c in fit.connections]
    graded = bool(node[start].metadata.get("graded", True)) or levels > 1
    populations = [Population(start, shapes[start], Input(graded))]
    populations += [_CLOCK] * any(c.source == _CLOCK.name for c in connections)
    populations += [p for fit in fitted.values() for p in fit.populations]
    return Network(populations, connections, output), fitted


def _follow_shapes(graph: Any, start: str) -> tuple[dict[str, Shape], dict[str, nodes.Linear]]:
    """The shape that each node gives, from the input onward, and what the linear ones do."""
    first = graph.nodes[start]["node"]
    with naming(start, first):
        shape = tuple(limits.COUNT.array("shape", first.input_type["input"]).ravel().tolist())
        limits.COUNT.scalar("size", math.prod(shape))
    while len(shape) not in (0, 1, 3) and shape[0] == 1:  # axes of batch and time
        shape = shape[1:]
    shapes, steps = {start: shape or (1,)}, {}
    sizes: dict[str, int] = {}
    for source, name in nx.edge_bfs(graph, start):
        node, given = graph.nodes[name]["node"], shapes[source]
        with naming(name, node):
            if name == start or sizes.setdefault(name, math.prod(given)) != math.prod(given):
                raise ValueError(f"what node {source!r} gives it, of shape {given}, does not fit")
            if name not in shapes and kind(node) in nodes.NEURONS:
                shapes[name] = given
            elif name not in shapes:
                steps[name] = nodes.linear(node, given)
                shapes[name] = steps[name].shape
    return shapes, steps


def _follow_signals(
    graph: Any,
    start: str,
    shapes: dict[str, Shape],
    steps: dict[str, nodes.Linear],
    dt: float,
    levels: int,
) -> dict[str, _Signal]:
    """What each linear node gives and each neuron gets, in terms of the spikes before it."""
    between = graph.subgraph(steps)
    if not nx.is_directed_acyclic_graph(between):
        raise ModelFileError(f"node {nx.find_cycle(between)[0][0]!r} is in a loop with no neuron")
    signals: dict[str, _Signal] = {}
    for name in [*nx.topological_sort(between), *(n for n in shapes if n not in steps)]:
        node, signal = graph.nodes[name]["node"], _Signal()
        with naming(name, node):
            for source in graph.predecessors(name):
                if source in steps:
                    signal.add(signals[source].feeds, signals[source].biases)
                else:
                    signal.add([Feed(source, None, peak=levels if source == start else 1)], {})
            if kind(node) == "Delay":
                signal = _delayed(signal, nodes.per_neuron(node, "delay", shapes[name]) / dt)
            elif name in steps:
                signal = _mapped(signal, steps[name])
        signals[name] = signal
    return signals


def _mapped(signal: _Signal, step: nodes.Linear) -> _Signal:
    if step.map is None:
        return signal
    result = _Signal()
    result.add(
        [feed._replace(map=maps.compose(feed.map, step.map)) for feed in signal.feeds],
        {start: maps.matrix(step.map) @ bias for start, bias in signal.biases.items()},
    )
    result.add([], {} if step.bias is None else {0: step.bias})
    return result


def _delayed(signal: _Signal, steps: Floats) -> _Signal:
    near = np.isclose(steps, np.rint(steps), rtol=0, atol=1e-3)
    whole = limits.DELAY.array("delay in time steps", np.where(near, np.rint(steps), steps))
    result = _Signal()
    for delay in np.unique(whole).tolist():
        mask = (whole == delay).astype(float)
        result.add(
            [
                f._replace(
                    map=f.map if mask.all() else maps.scale_rows(f.map, mask), delay=f.delay + delay
                )
                for f in signal.feeds
            ],
            {start + delay: bias * mask for start, bias in signal.biases.items()},
        )
    return result


def _delay_loops(signals: dict[str, _Signal], order: list[str]) -> None:
    """Give a loop that states no delay one step, where it leads back towards the input."""
    instant = nx.DiGraph([(f.source, n) for n in order for f in signals[n].feeds if not f.delay])
    for place, name in enumerate(order):
        signals[name].feeds = [
            feed._replace(delay=1)
            if not feed.delay
            and feed.source in order[place:]
            and nx.has_path(instant, name, feed.source)
            else feed
            for feed in signals[name].feeds
        ]


def _fit(name: str, node: Any, shapes: dict[str, Shape], signal: _Signal, dt: float) -> Fitted:
    shape = shapes[name]
    ones = np.ones(math.prod(shape))
    real = nodes.Dynamics(ones, ones, ones, 0 * ones, None)
    if kind(node) != "Output":
        real = nodes.dynamics(node, shape, dt)
    feeds = []
    for feed in signal.feeds:
        linear = feed.map
        if isinstance(linear, maps.Kernel) and (linear.source, linear.target) != (
            shapes[feed.source],
            shape,
        ):
            linear = maps.matrix(linear)
        feeds.append(feed._replace(map=maps.scale_rows(linear, ones / feed.peak)))
    for start, bias in signal.biases.items():
        if start or (real.du < 1).any() or kind(node) == "I":
            feeds.append(Feed(_CLOCK.name, bias[:, None], start))
        else:
            real = real._replace(drift=real.drift + real.gain * bias)
    return (fit_output if real.threshold is None else fit_spiking)(name, shape, real, feeds)
