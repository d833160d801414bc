"""Compares Lava with the engine on a random graph, and says what that graph exercised."""

from collections import Counter

import numpy as np
from random_networks import random_input, random_network

from snnkit.deploy.backends import open_backend
from snnkit.deploy.plan import Plan
from snnkit.engine import Engine
from snnkit.network import LIF, SoftResetIF


def differences(network, spikes, cuts):
    """Name the populations that differ: run as samples, and the last as a stream cut at `cuts`."""
    names = [p.name for p in network.populations]
    expected = Engine(network).run(spikes, record=names).spikes
    with open_backend(network, "lava", names) as lava:
        samples = lava.run(spikes).spikes
        chunks = [run.spikes for run in lava.stream(np.split(spikes[-1:], cuts, axis=1))]
    stream = {name: np.concatenate([chunk[name] for chunk in chunks], axis=1) for name in names}
    return [f"{n} as samples" for n in names if not np.array_equal(samples[n], expected[n])] + [
        f"{n} as a stream" for n in names if not np.array_equal(stream[n], expected[n][-1:])
    ]


def random_case(seed):
    """A graph, its input and the cuts. 16 steps fill a period, and leave no blank step."""
    rng = np.random.default_rng([seed, 2])
    network, steps = random_network(seed), int(rng.choice([12, 16, 16, 27]))
    return network, random_input(network, seed, steps=steps), np.sort(rng.integers(0, steps, 3))


def coverage(network, spikes):
    """Count the graph's parts by kind, and the spikes, wraps and saturations that it gives."""
    plan = Plan(network, spikes.shape[1])
    names = [p.name for p in network.populations if p.name != network.input]
    run = Engine(network).run(spikes, record=names, record_state=names)
    counts = Counter(type(network[name].neuron).__name__ for name in names)
    counts.update(type(c).__name__ for c in network.connections)
    counts["pipelined graphs"] += plan.pipelined
    for c in network.connections:
        counts["delayed connections"] += c.max_delay > 0
        counts["recurrent connections"] += c.source in names[names.index(c.target) :]
        counts["padded connections"] += plan.padding(c) > 0
    for name in names:
        counts["spikes"] += np.count_nonzero(run.spikes[name])
        if isinstance(neuron := network[name].neuron, LIF | SoftResetIF):
            u, v = (run.states[name][variable].astype(np.int64) for variable in "uv")
            # Both count low: only jumps of over half the range, and more than a bias could undo.
            counts["wraps"] += np.count_nonzero(abs(np.diff(u, axis=1)) > 2**23)
            unclipped = v[:, :-1] * (4096 - neuron.dv) // 4096 + u[:, 1:]
            counts["saturations"] += np.count_nonzero(abs(unclipped) > 2**23 + 2**20)
    return +counts
