from dataclasses import replace

import numpy as np
import pytest
from random_networks import random_input, random_network

from snnkit.attacks.faults import rerun as module
from snnkit.attacks.faults.bits import flipped
from snnkit.attacks.faults.rerun import Injection, Rerun
from snnkit.engine import Engine
from snnkit.model.model import bare
from snnkit.network import Dense, Graded, Input, Network, Population

pytestmark = pytest.mark.filterwarnings("ignore:.*overflowed")


def case(seed):
    model = bare(random_network(seed), {"steps": 12})
    return model, model.open(random_input(model.network, seed))


@pytest.mark.parametrize("memory", [0, 8000, 1 << 20])
def test_a_rerun_equals_a_full_run_on_random_graphs(memory):
    changed = 0
    for seed in range(16):
        model, data = case(seed)
        rerun, rng = Rerun(model, data, memory), np.random.default_rng(seed)
        np.testing.assert_array_equal(rerun.values(model.network), clean := model.outputs(data))
        assert sum(a.nbytes for kept, _ in rerun._batches for a in kept.values()) <= memory
        for index, connection in enumerate(model.network.connections):
            places = rng.integers(connection.weights.size, size=6)
            faulty = flipped(model, [(index, place, 7) for place in places])
            np.testing.assert_array_equal(
                rerun.values(faulty.network), full := faulty.outputs(data)
            )
            changed += not np.array_equal(full, clean)
    assert changed > 16


def chain():
    populations = [Population(name, (2,), Graded(relu=False)) for name in "abc"]
    connections = [Dense(*ends, np.eye(2)) for ends in ("ia", "ab", "bc")]
    network = Network([Population("i", (2,), Input(graded=True)), *populations], connections)
    model = bare(network, {"steps": 3})
    return model, model.open(np.arange(24).reshape(4, 3, 2))


def test_only_the_layers_after_the_fault_are_run(monkeypatch):
    model, data = chain()
    rerun, built = Rerun(model, data), []
    monkeypatch.setattr(module, "Engine", lambda network: built.append(network) or Engine(network))
    rerun.values(model.network)
    rerun.values(flipped(model, [(2, 0, 1)]).network)
    assert [[p.name for p in network.populations] for network in built] == [["b", "c"]]


def test_a_changed_neuron_and_injected_input_act_like_a_bias():
    model, data = chain()
    populations = list(model.network.populations)
    populations[2] = replace(populations[2], neuron=Graded(relu=False, bias=5))
    rerun, expected = Rerun(model, data), model.outputs(data) + 15
    biased = replace(model.network, populations=populations)
    np.testing.assert_array_equal(rerun.values(biased), expected)
    extra = Injection("b", lambda shape: np.full(shape, 5, np.int32))
    np.testing.assert_array_equal(rerun.values(model.network, extra), expected)
