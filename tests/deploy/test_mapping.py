"""Every mapping passes a checker that is written from lists of synapses."""

from dataclasses import replace

import numpy as np
import pytest
from random_networks import random_network

from snnkit.deploy import chips
from snnkit.deploy.mapping import map_cores
from snnkit.deploy.plan import Plan
from snnkit.errors import NetworkError, OptionError
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population, SoftResetIF

LOIHI1 = {"neurons": 1024, "memory": 128 * 1024, "axons_in": 4096, "axons_out": 4096}


def check(network, mapping, neurons, memory, axons_in, axons_out, neuron_bytes=0, axon_bytes=0):
    """Takes from the mapping only the core of each neuron, and counts the rest afresh."""
    home, relays, n = {}, {}, mapping.cores
    for layer, placement in mapping.placed.items():
        cores = placement.neuron_cores(layer)
        if layer.owner == layer.repeats and layer.level == Plan(network).levels[layer.owner]:
            home[layer.owner] = cores
        else:
            relays.setdefault(layer.owner, []).append(cores)
    held, stored, into, out = np.zeros((4, n), int)

    def per_core(cores):
        return np.bincount(cores, minlength=n)

    def one_to_one(senders, cores):
        stored[:] += per_core(cores)
        into[:] += per_core(cores)
        if senders is not None:
            out[:] += per_core(senders)

    for p in network.populations:
        if p.name == network.input:
            continue
        cores = home[p.name]
        assert len(cores) == p.size
        held += per_core(cores)
        if isinstance(p.neuron, SoftResetIF):
            one_to_one(cores, cores)
        if isinstance(p.neuron, SoftResetIF | Graded):
            stored += per_core(cores[np.broadcast_to(p.neuron.bias, p.shape).ravel() != 0])
    for c in network.connections:
        senders = home.get(c.source)
        for _ in Plan(network).relays(c):
            relay = relays[c.target].pop(0)
            held += per_core(relay)
            one_to_one(senders, relay)
            senders = relay
        synapses = c.synapses(*network.shapes(c), zeros=True)
        cores = home[c.target][synapses.targets]
        axons = np.flatnonzero(np.bincount(synapses.sources * n + cores))
        into += per_core(axons % n)
        if senders is not None:
            out += per_core(senders[axons // n])
        if isinstance(c, Conv) and c.min_delay == c.max_delay:
            cores = np.flatnonzero(np.bincount(synapses.entries * n + cores)) % n
        stored += per_core(cores)
    out += per_core(home[network.output])
    assert 0 < held.min() <= held.max() <= neurons
    assert (2 * stored + neuron_bytes * held + axon_bytes * (into + out)).max() <= memory
    assert into.max() <= axons_in
    assert out.max() <= axons_out


def chain(shape, *specs):
    """A number is a dense layer, and a tuple a conv's channels, kernel, stride, padding, groups."""
    rng = np.random.default_rng(0)
    populations, connections = [Population("0", shape, Input())], []
    for index, spec in enumerate(specs):
        ends = str(index), str(index + 1)
        if isinstance(spec, int):
            connection = Dense(*ends, rng.integers(1, 256, (spec, np.prod(shape))))
            shape = (spec,)
        else:
            channels, kernel, stride, padding, groups = spec
            weights = rng.integers(1, 256, (channels, shape[0] // groups, kernel, kernel))
            connection = Conv(*ends, weights, stride=stride, padding=padding, groups=groups)
            shape = connection.output_shape(shape)
        populations.append(Population(ends[1], shape, LIF(100)))
        connections.append(connection)
    return Network(populations, connections)


CONV, POOL = (32, 3, 1, 1, 1), (32, 2, 2, 0, 32)
CNET = (16, 4, 2, 0, 1), (32, 3, 1, 0, 1), (64, 3, 2, 0, 1), (10, 4, 1, 0, 1), 10
THESIS = {
    "cnet": (16, (1, 28, 28), CNET),
    "lanesnn-600": (24, (1, 20, 80), (600, 400)),
    "carsnn-128": (100, (2, 128, 128), ((2, 4, 4, 0, 2), CONV, POOL, CONV, POOL, 1024, 2)),
}


@pytest.mark.parametrize("name", THESIS)
def test_the_networks_of_the_thesis_fit_loihi_1(name):
    most, shape, specs = THESIS[name]
    network = chain(shape, *specs)
    mapping = map_cores(network, "loihi1")
    check(network, mapping, **LOIHI1)
    assert mapping.cores <= most


def test_loihi_2_shares_one_memory():
    network = chain((1, 20, 80), 600, 400)
    check(network, map_cores(network), 8192, 192 * 1024, np.inf, np.inf, 8, 4)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_fit_small_cores(seed, monkeypatch):
    network = random_network(seed)
    # Small enough to cut most layers, and large enough for any one neuron.
    widest = max(64, *(p.size for p in network.populations))
    small = {"neurons": 24, "memory": 24 * widest, "axons_in": 3 * widest, "axons_out": 2 * widest}
    monkeypatch.setitem(chips.CHIPS, "small", replace(chips.CHIPS["loihi2"], **small))
    check(network, map_cores(network, "small"), **small, neuron_bytes=8, axon_bytes=4)


def test_the_checker_refuses_a_crowded_core():
    network = chain((1600,), 80)
    mapping = map_cores(network, "loihi1")
    for placement in mapping.placed.values():
        placement.cores[:] = 0
    with pytest.raises(AssertionError):
        check(network, mapping, **LOIHI1)


def test_a_large_conv_network_stays_near_what_its_neurons_need():
    network = chain((3, 128, 128), (64, 3, 1, 1, 1), (64, 3, 2, 1, 1))
    assert map_cores(network, "loihi1").cores < 2 * network.neurons / 1024


def test_a_wide_recurrent_layer_settles():
    network = chain((10,), 900)
    back = Dense("1", "1", np.ones((900, 900)), delay=1)
    network = Network(network.populations, [*network.connections, back])
    check(network, map_cores(network, "loihi1"), **LOIHI1)


def test_what_a_chip_cannot_hold_is_named():
    with pytest.raises(NetworkError, match=r"4,096 axons in, .* population '1' needs 4,097"):
        map_cores(chain((4097,), 2), "loihi1")
    graded = Network([Population("in", (1,), Input()), Population("out", (1,), Graded())], [])
    with pytest.raises(NetworkError, match="no graded spikes, which population 'out' sends"):
        map_cores(graded, "loihi1")
    with pytest.raises(OptionError, match="loihi1, loihi2"):
        map_cores(graded, "loihi3")
