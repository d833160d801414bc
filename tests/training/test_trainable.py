import numpy as np
import pytest
import torch
from random_networks import random_input, random_network

from snnkit.engine import Engine
from snnkit.errors import DataError, OptionError
from snnkit.network import LIF, Dense, Graded, Input, Network, Population, SoftResetIF
from snnkit.training import Trainable


def assert_equals_engine(trainable, network, spikes, note=None):
    activity = trainable.run(torch.from_numpy(spikes))
    run = Engine(network).run(spikes, record=activity.spikes)
    for name, fired in activity.spikes.items():
        assert np.array_equal(fired.detach(), run.spikes[name]), (note, name)
        assert np.array_equal(activity.overflows[name], run.counts.overflows[name]), (note, name)


def test_the_forward_pass_gives_the_engines_spikes():
    for seed in range(150):
        network = random_network(seed)
        spikes, trainable = random_input(network, seed), Trainable(network)
        assert_equals_engine(trainable, network, spikes, seed)
        assert_equals_engine(trainable, trainable.to_network(), spikes, seed)


@pytest.mark.parametrize("normalised", [False, True])
def test_it_still_does_while_it_learns(normalised):
    changed = 0
    for seed in range(0, 120, 2):
        network = random_network(seed)
        spikes, kinds = random_input(network, seed), LIF | SoftResetIF | Graded
        names = [p.name for p in network.populations if normalised and isinstance(p.neuron, kinds)]
        try:
            learn = ["weights", "biases", "decays", "delays"]
            trainable = Trainable(network, learn=learn, normalise=names)
        except OptionError:
            trainable = Trainable(network, learn=learn[:3], normalise=names)
        optimiser = torch.optim.Adam(trainable.parameters(), lr=0.3)
        for _ in range(3):
            optimiser.zero_grad()
            (trainable(torch.from_numpy(spikes)) - 0.3).square().mean().backward()
            optimiser.step()
            trainable.clamp_()
        trained = trainable.to_network()
        changed += trained.connections != network.connections
        assert_equals_engine(trainable.train(not normalised), trained, spikes, seed)
    assert changed > 50


def test_decays_one_beyond_the_chips_range_are_kept():
    ends = [Population("in", 3, Input()), Population("out", 2, LIF(900, du=-1, dv=4096))]
    network = Network(ends, [Dense("in", "out", np.full((2, 3), 100))])
    trainable = Trainable(network)
    trainable.clamp_()
    assert trainable.to_network() == network
    assert_equals_engine(trainable, network, np.ones((1, 9, 3), np.uint8))


def test_input_of_the_wrong_shape_is_refused():
    with pytest.raises(DataError, match=r"must be \[batch, steps, "):
        Trainable(random_network(0))(torch.zeros(1, 2, 3))
