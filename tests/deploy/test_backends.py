"""Lava gives the engine's spikes, however the work is cut up."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from lava_agreement import coverage, differences, random_case
from random_networks import random_input, random_network

from snnkit.deploy import backends, runtime, simulator
from snnkit.deploy.backends import open_backend, simulate
from snnkit.deploy.verification import Mismatch, verify
from snnkit.engine import Engine
from snnkit.errors import DataError, NetworkError, OptionError
from snnkit.network import (
    CONNECTIONS,
    LIF,
    NEURONS,
    Conv,
    Dense,
    Graded,
    Input,
    Network,
    Population,
    Sigma,
    SigmaDelta,
    SoftResetIF,
)

SEEDS = range(10)


def chain(sizes, neurons, seed=0):
    rng = np.random.default_rng(seed)
    layers = enumerate(zip(sizes, [Input(), *neurons], strict=True))
    return Network(
        [Population(str(i), (size,), neuron) for i, (size, neuron) in layers],
        [
            Dense(str(i), str(i + 1), 2 * rng.integers(-40, 100, (sizes[i + 1], sizes[i])))
            for i in range(len(neurons))
        ],
    )


@pytest.fixture
def small():
    return chain([4, 8, 3], [LIF(300, du=1000, dv=200, bias_mant=900)] * 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_lava_equals_the_engine_on_a_random_graph(seed):
    assert differences(*random_case(seed)) == []


def test_those_graphs_cover_every_kind_and_both_overflows():
    counts = sum((coverage(*random_case(seed)[:2]) for seed in SEEDS), Counter())
    kinds = {kind.__name__ for kind in NEURONS + CONNECTIONS} - {"Input"}
    others = {"wraps", "saturations", "pipelined graphs", "recurrent connections"}
    assert kinds | others <= set(counts)


def test_samples_back_to_back_equal_each_alone_on_one_runtime(small, monkeypatch):
    started = []
    monkeypatch.setattr(runtime, "BLOCK_SPIKES", 35)  # blocks that end in the middle of samples
    monkeypatch.setattr(
        simulator, "Runtime", lambda *given: started.append(given) or runtime.Runtime(*given)
    )
    spikes = random_input(small, 0, batch=20, steps=8)
    with open_backend(small, "lava") as lava:
        together = lava.run(spikes).output
        alone = np.concatenate([lava.run(sample[None]).output for sample in spikes])
        shorter = lava.run(spikes[:, :3]).output
        assert len(started) == 1
        held = np.broadcast_to(spikes[:2, :1], (2, 9, 4))
        np.testing.assert_array_equal(lava.run(held).output, simulate(small, held))
    assert 0 < together.mean() < 1
    np.testing.assert_array_equal(together, alone)
    np.testing.assert_array_equal(together, simulate(small, spikes))
    np.testing.assert_array_equal(shorter, together[:, :3])


@pytest.mark.parametrize("steps", [1, 4])
def test_a_soft_reset_on_the_last_step_stays_in_its_sample(steps):
    network = chain([4, 8, 8, 3], [SoftResetIF(100, 7, 50), SoftResetIF(510, -3), Sigma()])
    result = verify(network, [random_input(network, 0, batch=9, steps=steps)])
    assert result.spikes
    assert not result.mismatches


def test_biases_do_not_run_ahead_of_the_input():
    neurons = [Graded(bias=5), LIF(90, bias_mant=4000), SoftResetIF(9, 4, 20), SigmaDelta(bias=7)]
    network = chain([2, 3, 3, 3, 3], neurons)
    assert differences(network, np.zeros((2, 6, 2), int), [1, 2]) == []


def test_a_graded_bias_is_exact_over_its_whole_range():
    bias = [-(2**23), 2**23 - 1, -65536, 65537, 255, -256, -1, 0]
    network = chain([1, 8], [Graded(relu=False, bias=bias)])
    assert simulate(network, np.zeros((2, 1, 1)), "lava").tolist() == [[bias]] * 2


def test_relays_carry_what_a_connection_cannot_hold():
    shape, rng = (2, 3, 4), np.random.default_rng(0)
    kernel, matrix = 2 * rng.integers(-9, 20, (2, 2, 3, 3)), rng.integers(0, 9, (24, 24))
    neurons = {"in": Input(), "a": Graded(), "b": LIF(3000), "c": Graded(relu=False)}
    network = Network(
        [Population(name, shape, neuron) for name, neuron in neurons.items()],
        [
            Conv("in", "a", kernel, padding=1),
            Conv("a", "b", kernel, padding=1, weight_exp=-1),
            Conv("b", "c", kernel, padding=1),
            Conv("in", "c", kernel, padding=1, delay=63),
            Dense("a", "c", matrix, weight_exp=-3, delay=rng.choice([0, 62], matrix.shape)),
        ],
    )
    result = verify(network, [random_input(network, 0, batch=1, steps=68)])
    assert result.spikes
    assert not result.mismatches


def test_a_conv_on_a_skip_path_is_relayed_in_a_pipeline():
    kernel = 2 * np.random.default_rng(0).integers(-9, 20, (2, 2, 3, 3))
    neurons = {"in": Input(), "a": LIF(90), "b": SoftResetIF(90), "c": LIF(150)}
    edges = [("in", "a"), ("a", "b"), ("b", "c"), ("in", "c"), ("a", "c")]
    network = Network(
        [Population(name, (2, 3, 4), neuron) for name, neuron in neurons.items()],
        [Conv(source, target, kernel, padding=1) for source, target in edges],
    )
    result = verify(network, [random_input(network, 0, batch=4, steps=2)])
    assert result.spikes
    assert not result.mismatches


def test_unreached_populations_and_empty_connections_run():
    network = Network(
        [
            Population("in", (2,), Input()),
            Population("alone", (2,), LIF(1, bias_mant=40)),
            Population("out", (2,), Graded(bias=3)),
        ],
        [Dense("in", "out", np.zeros((2, 2)), delay=2)],
    )
    assert differences(network, np.ones((2, 5, 2), int), [2]) == []


@pytest.mark.parametrize("backend", ["engine", "lava"])
def test_a_stream_gives_each_chunk_its_own_steps(small, backend):
    spikes = random_input(small, 0, batch=2, steps=12)
    chunks = np.split(spikes, [1, 1, 2, 9, 11], axis=1)
    with open_backend(small, backend) as opened:
        outputs = [run.output for run in opened.stream(chunks)]
    assert [o.shape for o in outputs] == [(*c.shape[:2], 3) for c in chunks]
    assert {o.dtype for o in outputs} == {np.dtype(np.uint8)}
    np.testing.assert_array_equal(np.concatenate(outputs, axis=1), simulate(small, spikes))


@pytest.mark.parametrize("backend", ["engine", "lava"])
def test_empty_input_gives_empty_output(small, backend):
    with open_backend(small, backend) as opened:
        assert opened.run(np.zeros((0, 5, 4))).output.shape == (0, 5, 3)
        assert opened.run(np.zeros((2, 0, 4))).output.shape == (2, 0, 3)
        assert list(opened.stream([])) == []


def test_bad_requests_are_refused_before_lava_starts(small, monkeypatch):
    monkeypatch.delattr(simulator, "Runtime")
    with pytest.raises(OptionError, match="engine, lava"):
        simulate(small, np.zeros((1, 1, 4)), "gpu")
    with pytest.raises(DataError, match="batch, steps, 4"):
        simulate(small, np.zeros((1, 1, 5)), "lava")
    with pytest.raises(NetworkError, match="'x'"), open_backend(small, "lava", ["x"]):
        pass
    with open_backend(small, "lava") as lava, pytest.raises(DataError, match="at most 8"):
        next(lava.stream([np.zeros((9, 1, 4))]))


def test_verify_finds_the_earliest_mismatch(monkeypatch):
    network = random_network(0)
    spikes = random_input(network, 0)
    names = [p.name for p in network.populations[1:]]
    truth = Engine(network).run(spikes, record=names).spikes

    class Faulty(backends._EngineBackend):
        def run(self, spikes):
            run = super().run(spikes)
            if len(spikes) == 2:
                run.spikes[names[0]][1, 5].flat[0] ^= 1
                run.spikes[names[-1]][1, 4].flat[0] ^= 1
            return run

    monkeypatch.setitem(backends._OPENERS, "lava", Faulty)
    result = verify(network, [spikes[:1], spikes[1:]])
    sent, neuron = truth[names[-1]][2, 4].flat[0], (0,) * len(network.output_shape)
    assert (result.samples, result.mismatches) == (3, 2)
    assert result.spikes == sum(map(np.count_nonzero, truth.values()))
    assert result.first == Mismatch(2, 4, names[-1], neuron, sent, sent ^ 1)


def test_importing_the_back_ends_does_not_import_lava():
    code = "import sys, snnkit.deploy.verification; sys.exit('lava' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
