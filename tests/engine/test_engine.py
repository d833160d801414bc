import itertools
import tracemalloc

import numpy as np
import pytest
from random_networks import random_input, random_network
from reference import reference

from snnkit.engine import Engine
from snnkit.errors import DataError, NetworkError
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population, Sigma, SoftResetIF


def names(network):
    return [p.name for p in network.populations]


def one_layer(neuron, weights, graded=False, **connection):
    weights = np.atleast_2d(weights)
    populations = [
        Population("in", weights.shape[1], Input(graded)),
        Population("out", len(weights), neuron),
    ]
    return Network(populations, [Dense("in", "out", weights, **connection)])


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_spikes_and_state_equal_the_plain_simulator(first):
    for seed in range(first, first + 50):
        network = random_network(seed)
        spikes = random_input(network, seed, batch=2)
        run = Engine(network).run(spikes, record=names(network), record_state=names(network))
        sent, traces = reference(network, spikes[1])
        for name in names(network):
            assert np.array_equal(run.spikes[name][1], sent[name]), (seed, name)
            for variable, trace in traces[name].items():
                assert np.array_equal(run.states[name][variable][1], trace), (seed, name, variable)
        assert np.array_equal(run.output[1], sent[network.output])


@pytest.mark.parametrize("density", [0.003, 0.6])
@pytest.mark.parametrize("signs", [(-128, 128, 2), (0, 256, 1), (0, 256, -1)])
def test_rows_of_every_vector_width_and_depthwise_convs(density, signs):
    rng, (low, high, unit) = np.random.default_rng(0), signs
    shapes = {"in": (255, 3, 3), "copy": (255, 3, 3), "depthwise": (255, 3, 3), "wide": (383,)}
    populations = [
        Population(name, shape, Input() if name == "in" else Graded(relu=False))
        for name, shape in shapes.items()
    ]
    kernels, matrix = (unit * rng.integers(low, high, s) for s in [(255, 1, 3, 3), (383, 2295)])
    connections = [
        Conv("in", "copy", np.ones((255, 1, 1, 1)), groups=255),
        Conv("copy", "depthwise", kernels, groups=255, padding=1, delay=1),
        Dense("depthwise", "wide", matrix, weight_exp=-8),
    ]
    network, spikes = Network(populations, connections), rng.random((1, 3, 255, 3, 3)) < density
    run, (sent, _) = Engine(network).run(spikes), reference(network, spikes[0])
    assert run.output.any()
    assert np.array_equal(run.output[0], sent["wide"])
    reached = np.array([[4, 6, 4], [6, 9, 6], [4, 6, 4]])
    assert run.counts.synaptic_ops["depthwise"] == (spikes * reached).sum()


@pytest.mark.parametrize("weight", [255, -255, -256])
def test_many_binary_spikes_through_the_largest_weights_sum_exactly(weight):
    weights = np.full((200, 300), weight)
    weights[0, 0] = 2 if weight == -256 else weight
    run = Engine(one_layer(Graded(relu=False), weights)).run(np.ones((1, 1, 300), bool))
    assert np.array_equal(run.output[0, 0], weights.sum(axis=1))


def test_counts_equal_a_count_over_the_recorded_spikes():
    for seed in range(40):
        network = random_network(seed)
        run = Engine(network).run(random_input(network, seed), record=names(network))
        sent = {name: (s != 0).sum(axis=1).reshape(3, -1) for name, s in run.spikes.items()}
        for name in names(network):
            operations = sum(
                sent[c.source][:, c.synapses(*network.shapes(c), zeros=True).sources].sum(axis=1)
                for c in network.incoming(name)
            )
            assert np.array_equal(run.counts.spikes[name], sent[name].sum(axis=1))
            assert np.all(run.counts.synaptic_ops[name] == operations)


def test_a_sample_does_not_depend_on_its_batch_or_the_thread_count():
    for seed in range(30):
        network = random_network(seed)
        spikes = random_input(network, seed, batch=17)
        alone = np.concatenate([Engine(network).run(sample[None]).output for sample in spikes])
        for threads in (1, 3):
            assert np.array_equal(Engine(network, threads=threads).run(spikes).output, alone)


def test_a_stream_cut_anywhere_gives_the_result_of_the_whole():
    for seed in range(60):
        network = random_network(seed)
        engine, spikes = Engine(network), random_input(network, seed, steps=30)
        cuts = np.sort(np.random.default_rng(seed).integers(0, 31, 6))
        parts = [run.output for run in engine.stream(np.split(spikes, cuts, axis=1))]
        assert np.array_equal(np.concatenate(parts, axis=1), engine.run(spikes).output)


def test_held_input_equals_the_same_input_repeated():
    for seed in range(60):
        network = random_network(seed)
        engine, frame = Engine(network), random_input(network, seed, steps=1)
        frame[1] = 0
        held = np.broadcast_to(frame, (3, 9, *network.input_shape))
        fast, plain = (engine.run(x, record=names(network)) for x in (held, held.copy()))
        np.testing.assert_equal(dict(fast.spikes), dict(plain.spikes))
        np.testing.assert_equal(vars(fast.counts), vars(plain.counts))


def test_a_copied_state_runs_on_by_itself():
    network = random_network(7)
    engine, spikes = Engine(network), random_input(network, 7)
    state = engine.new_state(3)
    engine.run(spikes[:, :5], state=state)
    for branch in (state.copy(), state):
        rest = engine.run(spikes[:, 5:], state=branch)
        assert np.array_equal(rest.output, engine.run(spikes).output[:, 5:])


def test_reproduces_the_hidden_spikes_recorded_from_a_loihi_chip(real_data):
    folder = real_data("models/loihi_chip_traces")
    times, neurons = np.loadtxt(folder / "spikeIn.txt", unpack=True)
    spikes = np.zeros((1, 600, 250), bool)
    spikes[0, np.rint(10 * times + 49).astype(int), neurons.astype(int) - 1] = True
    weights = 2 * np.round(4 * np.loadtxt(folder / "w1learned.txt") / 2)
    network = one_layer(LIF(80, du=1023, dv=128), weights, delay=1)

    steps, fired = np.nonzero(
        Engine(network).run(spikes[:, :500]).output[0]
    )  # as long as the trace

    chip = {tuple(row) for row in np.loadtxt(folder / "loihiHiddenSpikes.txt", int)}
    assert len(chip) == 639
    assert set(zip(fired, steps, strict=True)) == chip


def test_soft_reset_counts_round_to_nearest():
    drive = np.arange(256)
    network = one_layer(SoftResetIF(255, head_start=128), drive[:, None])
    counts = Engine(network).run(np.ones((1, 8, 1), bool)).output[0].sum(axis=0)
    assert np.abs(counts - drive * 8 / 255).max() < 0.52


@pytest.mark.parametrize(
    ("neuron", "weights", "value", "exp", "expected"),
    [
        (LIF(1), [255] * 128, 1, 0, 0),
        (LIF(1), [255] * 129, 1, 0, 6),  # the input passes 16 bits
        (LIF(1, du=0, dv=4095), [-255], 1, 7, 1),  # the current wraps in the fifth step
        (LIF(1), [-255], 1, 7, 2),  # the voltage saturates from the fifth step on
        (Graded(), [1], 2**23 - 1, 0, 0),
        (Graded(), [2], 2**22, 0, 6),
        (Sigma(), [1], 2**21, 0, 3),
        (Graded(), [128] * 8, 2**22, -16, 6),  # the sum is 2**32, which wraps to 0
    ],
)
def test_overflows_are_counted(neuron, weights, value, exp, expected):
    network = one_layer(neuron, weights, graded=True, weight_exp=exp)
    run = Engine(network).run(np.full((1, 6, len(weights)), value))
    assert run.counts.overflows["out"].tolist() == [expected]


def test_memory_does_not_grow_with_the_samples():
    engine = Engine(one_layer(LIF(100), np.ones((1, 500))))
    frame = np.ones((1, 1, 500), np.uint8)
    engine.run(frame)

    def peak(samples):
        tracemalloc.start()
        for _ in engine.stream(itertools.repeat(frame, samples)):
            pass
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3000) < 2 * peak(300) + 100_000


def test_no_samples_or_no_steps_give_empty_output():
    engine = Engine(one_layer(LIF(1), [[2, 2]]))
    assert engine.run(np.zeros((0, 4, 2))).output.shape == (0, 4, 1)
    assert engine.run(np.zeros((3, 0, 2))).output.shape == (3, 0, 1)


@pytest.mark.parametrize(
    ("spikes", "message"),
    [
        (np.zeros((4, 2)), r"must be \[batch, steps, 2\], got \[4, 2\]"),
        (np.full((1, 1, 2), 2), "from 0 to 1, got 2"),
        (np.full((1, 1, 2), 0.5), "whole numbers, got 0.5"),
        (np.full((1, 1, 2), np.nan), "got nan"),
    ],
)
def test_bad_input_is_refused(spikes, message):
    with pytest.raises(DataError, match=message):
        Engine(one_layer(LIF(1), [[2, 2]])).run(spikes)


def test_a_wrong_state_or_name_is_refused():
    engine, other = (Engine(one_layer(LIF(threshold), [[2]])) for threshold in (1, 2))
    spikes = np.ones((1, 1, 1))
    with pytest.raises(DataError, match="another network"):
        engine.run(spikes, state=other.new_state())
    with pytest.raises(DataError, match="holds 2 samples"):
        engine.run(spikes, state=engine.new_state(2))
    with pytest.raises(NetworkError, match="no population is named 'hidden'"):
        engine.run(spikes, record=["hidden"])
