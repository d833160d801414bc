"""Seeded random graphs that cover every kind of neuron, connection and delay."""

import math
from dataclasses import replace

import numpy as np

from snnkit.network import (
    LIF,
    Conv,
    Delta,
    Dense,
    Graded,
    Input,
    Network,
    Population,
    Sigma,
    SigmaDelta,
    SoftResetIF,
    Sparse,
)


def random_network(seed):
    """A chain with skip paths. By seed: 1 in 3 has no delays or cycles, and 1 in 4 overflows."""
    rng = np.random.default_rng(seed)
    timed, loud = seed % 3 != 0, seed % 4 == 1
    shape = (int(rng.choice([1, 2, 4])), int(rng.integers(4, 8)), int(rng.integers(4, 8)))
    populations = [Population("in", shape, Input(graded=rng.random() < 0.4))]
    connections = []
    for index in range(rng.integers(1, 5)):
        source, name = populations[-1], f"p{index}"
        if len(source.shape) == 3 and rng.random() < 0.6:
            connection = _conv(rng, source, name)
            shape = connection.output_shape(source.shape)
        else:
            shape = (int(rng.integers(2, 40)),) if rng.random() < 0.7 else (2, 3, 4)
            connection = _matrix(rng, source, name, shape)
        target = Population(name, shape, _neuron(rng, shape, loud))
        connections.append(_tuned(rng, connection, source, target, timed, loud))
        if rng.random() < 0.4:
            skipped = populations[rng.integers(len(populations))]
            connection = _matrix(rng, skipped, name, shape)
            connections.append(_tuned(rng, connection, skipped, target, timed, loud))
        populations.append(target)
    for last in range(1, len(populations)):
        first = int(rng.integers(1, last + 1))
        source, target = populations[last], populations[first]
        # Graded feedback can grow past 32 bits, where the simulator's arithmetic is undefined.
        if timed and not source.neuron.sends_graded and rng.random() < 0.5:
            back = _matrix(rng, source, target.name, target.shape)
            back = _tuned(rng, back, source, target, timed, loud)
            connections.append(replace(back, delay=back.delay + last - first + 1))
    return Network(populations, connections)


def random_input(network, seed, batch=3, steps=12):
    rng = np.random.default_rng([seed, 1])
    shape = (batch, steps, *network.input_shape)
    spikes = rng.random(shape) < rng.uniform(0.1, 0.6)
    if network[network.input].neuron.sends_graded:
        return (spikes * rng.integers(-100, 256, shape)).astype(np.int32)
    return spikes.astype(np.uint8)


def _neuron(rng, shape, loud):
    def per_neuron(low, high):
        layouts = [(), shape, (shape[0],) + (1,) * (len(shape) - 1)]
        return rng.integers(low, high, layouts[rng.integers(3)]) * (rng.random() < 0.7)

    def decay():
        return 0 if loud else rng.choice([0, 4095, rng.integers(4096), rng.integers(4096)])

    def coder():
        exps = {"spike_exp": rng.integers(2), "state_exp": rng.integers(3)}
        return {"threshold": rng.integers(60), "cum_error": rng.random() < 0.5, **exps}

    def lif():
        threshold = rng.integers(100_000, 131_072) if loud else rng.integers(600)
        return LIF(threshold, decay(), decay(), per_neuron(-2000, 4096), per_neuron(0, 4))

    def soft():
        threshold = rng.integers(1, 256) << rng.integers(8 if loud else 3)
        return SoftResetIF(threshold, per_neuron(-150, 400), per_neuron(-50, 300))

    def graded():
        return Graded(rng.random() < 0.5, rng.choice([0, 20]), per_neuron(-700, 700))

    def sigma_delta():
        return SigmaDelta(**coder(), relu=rng.random() < 0.5, bias=per_neuron(-200, 300))

    kinds = [
        lif,
        lif,
        lif,
        soft,
        soft,
        graded,
        graded,
        Sigma,
        lambda: Delta(**coder()),
        sigma_delta,
    ]
    return kinds[rng.integers(len(kinds))]()


def _weights(rng, shape):
    if rng.random() < 0.7:
        weights = 2 * rng.integers(-128, 128, shape)
        return weights if weights.max() > 0 else weights.clip(-254)
    return rng.choice([1, 1, -1]) * rng.integers(0, 256, shape)


def _conv(rng, source, target):
    channels, *sizes = source.shape
    groups = int(rng.choice([g for g in (1, 1, 2, channels) if channels % g == 0]))
    padding, dilation = rng.integers(0, 3, 2), rng.integers(1, 3, 2)
    widest = (np.array(sizes) + 2 * padding - 1) // dilation + 1
    kernel = rng.integers(1, np.minimum(widest, 3) + 1)
    outputs = groups * int(rng.choice([1, 2, 3, 5, 21] if groups == 1 else [1, 2]))
    weights = _weights(rng, (outputs, channels // groups, *kernel))
    geometry = {"stride": rng.integers(1, 3, 2), "padding": padding, "dilation": dilation}
    return Conv(source.name, target, weights, groups=groups, **geometry)


def _matrix(rng, source, target, shape):
    weights = _weights(rng, (math.prod(shape), source.size))
    if rng.random() < 0.5:
        return Dense(source.name, target, weights)
    kept = rng.random(weights.shape) < 0.3
    kept[0, 0] = True
    targets, sources = np.nonzero(kept)
    return Sparse(source.name, target, weights[kept], sources=sources, targets=targets)


def _tuned(rng, connection, source, target, timed, loud):
    """Give the connection an exponent that keeps its target active, and perhaps delays."""
    if source.neuron.sends_graded:
        exp = rng.integers(-10, -6)
        exp += 4 * (loud and not target.neuron.sends_graded)
    else:
        exp = 7 if loud and not target.neuron.sends_graded else rng.integers(-2, 2)
    delays = [
        {},
        {"delay": rng.integers(1, 5)},
        {"delay": rng.integers(2), "axon_delay": rng.integers(0, 4, source.shape)},
        {"delay": rng.integers(0, 4, connection.weights.shape)},
    ]
    chosen = delays[rng.choice(4, p=[0.4, 0.2, 0.2, 0.2])] if timed else {}
    return replace(connection, weight_exp=exp, **chosen)
