import dataclasses

import numpy as np
import pytest
import torch
from random_networks import random_network

from snnkit.errors import NetworkError
from snnkit.network import (
    LIF,
    Conv,
    Delta,
    Dense,
    Graded,
    Input,
    Network,
    Population,
    SigmaDelta,
    SoftResetIF,
    Sparse,
)

TWO = np.full((2, 2), 2)


def pair(*connections, neuron=None):
    populations = [Population("in", 2, Input()), Population("a", 2, neuron or LIF(1))]
    return Network([*populations, Population("b", 2, LIF(1))], connections)


@pytest.mark.parametrize(
    ("build", "low", "high"),
    [
        (LIF, 0, 131_071),
        (lambda x: LIF(1, du=x), -1, 4095),
        (lambda x: LIF(1, dv=x), 0, 4096),
        (lambda x: LIF(1, bias_mant=[0, x]), -4096, 4095),
        (lambda x: LIF(1, bias_exp=x), 0, 7),
        (SoftResetIF, 1, 255 * 128),
        (lambda x: SoftResetIF(1, bias=x), -32_768, 32_767),
        (lambda x: SoftResetIF(1, head_start=x), -4096, 4095),
        (lambda x: Graded(bias=x), -(2**23), 2**23 - 1),
        (lambda x: Delta(x, state_exp=3), 0, 2**20 - 1),
        (lambda x: Delta(spike_exp=x), 0, 7),
        (lambda x: SigmaDelta(bias=x, spike_exp=2), -8192, 8191),
        (lambda x: Dense("a", "b", [[x]]), -255, 255),
        (lambda x: Dense("a", "b", [[x, -2, 2]]), -256, 254),
        (lambda x: Dense("a", "b", TWO, weight_exp=x), -16, 7),
        (lambda x: Dense("a", "b", TWO, delay=x), 0, 63),
        (lambda x: Dense("a", "b", TWO, axon_delay=[0, x]), 0, 62),
        (lambda x: Conv("a", "b", TWO[None, None], stride=x), 1, 127),
    ],
)
def test_a_field_takes_its_whole_range_and_nothing_more(build, low, high):
    build(low), build(high)
    for value in (low - 1, high + 1, low + 0.5, np.nan, 2**32 + low):
        with pytest.raises(NetworkError):
            build(value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LIF(1, du=-2), "LIF du must be whole and from -1 to 4095, got -2"),
        (lambda: LIF([1, 2]), "LIF threshold must be one number"),
        (lambda: SoftResetIF(257), "at most 255 times a power of two, got 257"),
        (lambda: Dense("a", "b", [[3, -2]]), "'a' -> 'b': weights of both signs must be even"),
        (lambda: Dense("a", "b", TWO, delay=[1, 2]), "delay must be one number or have"),
        (lambda: Dense("a", "b", TWO, delay=40, axon_delay=40), "delay plus axon_delay"),
        (lambda: Sparse("a", "b", [2, 2], sources=[1, 1], targets=[0, 0]), "1 to neuron 0 twice"),
        (lambda: pair(Sparse("in", "a", [2], sources=[2], targets=[0])), "sources must be"),
        (lambda: pair(Dense("in", "a", np.ones((2, 3)))), r"must have shape \(2, 2\)"),
        (lambda: pair(Conv("in", "a", TWO[None, None])), "needs a source of shape"),
        (lambda: pair(Dense("in", "c", TWO)), "no population is named 'c'"),
        (lambda: pair(Dense("a", "in", TWO)), "cannot be a target"),
        (lambda: pair(Dense("in", "a", TWO, axon_delay=[1, 2, 3])), "axon_delay must broadcast"),
        (lambda: pair(neuron=LIF(1, bias_mant=[1, 2, 3])), "'a': bias_mant must broadcast"),
        (lambda: pair(neuron=Input()), "one Input population, got 2"),
        (lambda: Network([Population("a", 1, Input())] * 2, []), "2 populations are named 'a'"),
        (lambda: Population("a", (3, 0), LIF(1)), "shape must be"),
    ],
)
def test_an_error_names_the_field_and_the_rule(build, message):
    with pytest.raises(NetworkError, match=message):
        build()


def test_a_neurons_synapses_must_fit_on_one_core():
    size = 192 * 1024 + 1
    populations = [Population("in", size, Input()), Population("out", 1, LIF(1))]
    with pytest.raises(NetworkError, match="a core holds"):
        Network(populations, [Dense("in", "out", np.ones((1, size)))])


def test_a_cycles_delays_must_cover_its_hops():
    def cycle(there, back):
        return pair(Dense("a", "b", TWO, delay=there), Dense("b", "a", TWO, delay=back))

    assert [p.name for p in cycle(2, 0).firing_order] == ["in", "b", "a"]
    assert [p.name for p in cycle(0, 2).firing_order] == ["in", "a", "b"]
    for delays in ((0, 0), (0, 1), (1, 0)):
        with pytest.raises(NetworkError, match="delays of a cycle"):
            cycle(*delays)
    with pytest.raises(NetworkError, match="through Dense 'a' -> 'a'"):
        pair(Dense("a", "a", TWO), Dense("a", "b", TWO))


def test_a_network_cannot_be_changed_afterwards():
    weights = TWO.copy()
    network = pair(Dense("in", "a", weights))
    weights[:] = 999
    assert network == pair(Dense("in", "a", TWO)) != pair(Dense("in", "a", 2 * TWO))
    with pytest.raises(ValueError, match="read-only"):
        network.connections[0].weights[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        network.output = "a"


def test_a_convs_synapses_compute_torchs_convolution():
    networks = [random_network(seed) for seed in range(80)]
    convs = [(c, n.shapes(c)) for n in networks for c in n.connections if isinstance(c, Conv)]
    assert len(convs) > 50
    for conv, (source, target) in convs:
        image = np.random.default_rng(0).integers(-9, 9, source)
        wires = conv.synapses(source, target, zeros=True)
        sums = np.bincount(
            wires.targets, wires.weights * image.flat[wires.sources], np.prod(target)
        )
        geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        tensors = (torch.tensor(a, dtype=torch.float64) for a in (image, conv.weights))
        assert np.array_equal(sums.reshape(target), torch.conv2d(*tensors, None, *geometry))
        assert conv.count_synapses(source, target) == len(wires.weights)
