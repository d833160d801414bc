"""Costs against sums by hand, the engine's own counts, and lists of synapses."""

import numpy as np
import pytest
from random_networks import random_input, random_network

from snnkit.deploy import cost
from snnkit.deploy.mapping import map_cores
from snnkit.deploy.plan import Plan
from snnkit.engine import Engine
from snnkit.network import Dense, Graded, Input, Network, Population, SoftResetIF


def test_a_soft_reset_neuron_costs_its_reset_its_bias_and_its_whole_period():
    network = Network(
        [Population("in", (1,), Input()), Population("out", (1,), SoftResetIF(100, bias=1))],
        [Dense("in", "out", [[100]])],
    )
    found = cost.estimate(map_cores(network, "loihi1"), [np.ones((2, 3, 1), bool)], 3)
    assert (found["period"], found["spikes"], found["synaptic_ops"]) == (4, 3, 3 + 3 + 4)
    pj = 4 * 72.8 + 3 * 69.3 + 10 * 111 + 3 * 35.5 + 7 * 33.6
    assert found["energy_uj"] == pytest.approx(pj / 1e6)
    received = 10 * 16 + 3 * 3.8 + 7 * 4.7
    # In the last step the neuron's spike takes longer than its reset and bias.
    ns = 4 * 600 + received + (9.7 + 30 + 5.1) - 2 * (16 + 4.7)
    assert found["period_us"] == found["latency_us"] == pytest.approx(ns / 1e3)


@pytest.mark.parametrize("seed", range(20))
def test_operations_are_the_engines_and_the_synapse_lists(seed):
    network = random_network(seed)
    spikes, plan = random_input(network, seed), Plan(network, 12)
    found = cost.estimate(map_cores(network), [spikes], 12)
    padded = np.pad(spikes, [(0, 0), (0, plan.period - 12), (0, 0), (0, 0), (0, 0)])
    run = Engine(network).run(padded, record=[p.name for p in network.populations])
    for name, row in found["populations"].items():
        relayed = any(plan.relays(c) for c in network.incoming(name))
        if not relayed and not isinstance(network[name].neuron, SoftResetIF | Graded):
            assert row["synaptic_ops"] == pytest.approx(run.counts.synaptic_ops[name].mean())
            assert row["spikes"] == pytest.approx(run.counts.spikes[name].mean())
    fired = {name: (s[:, :12] != 0).sum(axis=(0, 1)).ravel() for name, s in run.spikes.items()}
    effective = sum(
        fired[c.source][c.synapses(*network.shapes(c)).sources].sum() for c in network.connections
    )
    ops = found["neurobench"]["SynapticOperations"]
    assert ops["Effective_ACs"] + ops["Effective_MACs"] == pytest.approx(effective / 3)


def test_the_cost_does_not_depend_on_how_much_is_held_at_once(monkeypatch):
    network = random_network(2)
    arguments = map_cores(network), [random_input(network, 2)], 12
    whole = cost.estimate(*arguments)
    monkeypatch.setattr(cost, "_HELD_VALUES", 1)
    pieces = cost.estimate(*arguments)
    for key in ("energy_uj", "latency_us", "period_us"):
        assert pieces[key] == pytest.approx(whole[key])
