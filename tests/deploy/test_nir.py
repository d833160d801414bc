"""NIR graphs run as their equations say, and our networks come back from NIR unchanged."""

import runpy
from pathlib import Path

import h5py
import nir
import numpy as np
import pytest
import torch
from lava_agreement import differences
from torch.nn import functional

import snnkit
from snnkit.deploy.nir import read, write
from snnkit.engine import Engine
from snnkit.errors import ModelFileError, OutputError, SnnkitWarning
from snnkit.network import (
    LIF,
    Conv,
    Dense,
    Graded,
    Input,
    Network,
    Population,
    Sigma,
    SoftResetIF,
    Sparse,
)

DT = 1e-4
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "nir_accuracy.py"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    """Read a chain of nodes `n0`, `n1`... with further `edges`."""

    def load(shape, *chain, edges=(), dt=DT, **options):
        nodes = {"in": nir.Input(np.array(shape)), **{f"n{i}": n for i, n in enumerate(chain)}}
        nodes["out"] = nir.Output(np.array([1]))
        edges = [*zip(nodes, list(nodes)[1:], strict=False), *edges]
        graph = nir.NIRGraph(nodes, edges, {"dt": dt} if dt else {}, type_check=False)
        nir.write(tmp_path / "graph.nir", graph)
        return read(tmp_path / "graph.nir", **options)

    return load


def scalars(kind, **values):
    return kind(**{name: np.float64(value) for name, value in {**values, "v_reset": 0}.items()})


def euler(node, drive, recurrent=None):
    """A CubaLIF or CubaLI from its definition, for input `[batch, steps, neurons]`."""
    spiking = hasattr(node, "v_threshold")
    i = spikes = np.zeros_like(drive[:, 0])
    v = i + (node.v_reset if spiking else 0)
    trace = []
    for x in drive.swapaxes(0, 1):
        x = x if recurrent is None else x + recurrent(spikes)
        i = i + DT / node.tau_syn * (node.w_in * x - i)
        v = v + DT / node.tau_mem * (node.v_leak - v + node.r * i)
        if spiking:
            spikes = v > node.v_threshold
            v = np.where(spikes, node.v_reset, v)
        trace.append(spikes if spiking else v)
    return np.stack(trace, 1)


def cuba(rng, n):
    return nir.CubaLIF(
        tau_syn=np.full(n, 3 * DT),
        tau_mem=np.full(n, 8 * DT),
        r=rng.uniform(2, 4, n),
        v_leak=rng.uniform(0, 0.3, n),
        v_threshold=rng.uniform(0.7, 2, n),
        v_reset=rng.uniform(-0.3, 0, n),
        w_in=rng.uniform(1, 2, n),
    )


def test_a_nested_recurrent_layer_with_values_for_each_neuron_follows_its_equations(load, rng):
    first = nir.Affine(rng.normal(0, 0.3, (20, 12)), rng.normal(0.3, 0.2, 20))
    lif, back = cuba(rng, 20), nir.Linear(rng.normal(0, 0.2, (20, 20)))
    layer = nir.NIRGraph(
        {"i": nir.Input(np.array([20])), "lif": lif, "w": back, "o": nir.Output(np.array([20]))},
        [("i", "lif"), ("lif", "w"), ("w", "lif"), ("lif", "o")],
    )
    network, report = load([12], first, layer)
    spikes = rng.random((20, 20, 12)) < 0.3
    expected = euler(lif, spikes @ first.weight.T + first.bias, lambda s: s @ back.weight.T)
    assert expected.mean() > 0.05
    assert np.mean(snnkit.simulate(network, spikes) != expected) < expected.mean() / 5
    assert 0 < report["weight_error.n1.lif"] < 0.02
    assert not differences(network, spikes[:2], [5])


def test_an_output_without_spikes_follows_its_equations(load, rng):
    first = nir.Affine(rng.normal(size=(4, 12)), rng.normal(size=4))
    taus = rng.uniform(2, 5, 4) * DT, rng.uniform(5, 90, 4) * DT
    leaky = nir.CubaLI(*taus, r=np.ones(4), v_leak=rng.normal(size=4))
    network, report = load([12], first, leaky)
    spikes = rng.random((3, 200, 12)) < 0.3
    expected = euler(leaky, spikes @ first.weight.T + first.bias)
    # The slowest neuron has the smallest weights, which keep only four or five of the eight bits.
    assert snnkit.simulate(network, spikes) * report["output_scale"] == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize("size", [8, 9])
@pytest.mark.parametrize("pool_first", [True, False])
def test_a_pool_and_a_padded_conv_are_exact_at_the_edge(load, rng, size, pool_first):
    weights, bias = rng.integers(-9, 9, (4, 1, 3, 3)) * 2.0, rng.integers(-9, 9, 4) * 1.0
    pairs = [
        (nir.SumPool2d(2, 2, 0), lambda x: functional.avg_pool2d(x, 2, divisor_override=1)),
        (
            nir.Conv2d((size, size), weights, 1, "same", 1, 2, bias),
            lambda x: functional.conv2d(x, torch.tensor(weights), torch.tensor(bias), 1, 1, 1, 2),
        ),
    ]
    (a, first), (b, second) = pairs if pool_first else pairs[::-1]
    network, _ = load([2, size, size], a, b)
    x = rng.integers(0, 3, (5, 2, size, size)) * 1.0
    assert np.array_equal(snnkit.simulate(network, x[None])[0], second(first(torch.tensor(x))))
    assert isinstance(network.connections[0], Conv) == (size == 8 or not pool_first)


def test_delays_hold_back_spikes_and_bias_alike(load):
    chain = nir.Affine(np.array([[2.0], [4.0]]), np.ones(2)), nir.Delay(np.array([1, 3]) * DT)
    network, _ = load([1], *chain, nir.Scale(np.array([1.0, 2.0])))
    output = snnkit.simulate(network, np.eye(5)[:1, :, None])[0]
    assert output.T.tolist() == [[0, 3, 1, 1, 1], [0, 0, 0, 10, 2]]


def test_input_levels_stand_for_fractions(load):
    neuron = scalars(nir.IF, r=1 / DT, v_threshold=1)
    network, _ = load([1], nir.Linear(np.array([[0.9]])), neuron, input_levels=255)
    assert snnkit.simulate(network, np.full((1, 12, 1), 102)).ravel().tolist() == [0, 0, 1] * 4


def test_a_neuron_without_v_reset_resets_to_zero(load, tmp_path):
    network, _ = load([3], scalars(nir.LIF, tau=5 * DT, r=2, v_leak=0, v_threshold=0.7))
    with h5py.File(tmp_path / "graph.nir", "r+") as file:
        del file["node/nodes/n0/v_reset"]
    assert read(tmp_path / "graph.nir")[0] == network
    assert snnkit.simulate(network, np.ones((1, 6, 3)))[0, :, 2].tolist() == [0, 1] * 3


def test_a_wide_layer_cannot_overflow_its_input(load, rng):
    weights = nir.Linear(rng.uniform(0, 1e-3, (3, 4000)))
    network, report = load([4000], weights, scalars(nir.IF, r=1 / DT, v_threshold=3))
    run = Engine(network).run(np.ones((1, 6, 4000)))
    assert run.output[0, :, 0].tolist() == [0, 1] * 3
    assert not run.counts.overflows["n1"].any()
    assert report["weight_error.n1"] < 0.01


@pytest.mark.parametrize(
    ("node", "dt"),
    [
        (scalars(nir.IF, r=1, v_threshold=1), 1),
        (scalars(nir.IF, r=1000, v_threshold=1), 1e-3),
        (scalars(nir.LIF, tau=0.02, r=10, v_leak=0, v_threshold=1), 2e-3),
    ],
)
def test_the_time_step_is_found_where_exporters_leave_it(load, node, dt):
    assert load([3], node, dt=None)[1]["time_step"] == dt


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ([nir.Threshold(np.ones(2))], "Threshold node 'n0'"),
        ([nir.Linear(np.ones((2, 3)))], "'n0'.*do not fit"),
        ([nir.Linear(np.full((2, 2), np.nan))], "'n0'.*NaN"),
        ([nir.Delay(np.full(2, 1.5 * DT))], "'n0'.*whole"),
        ([nir.IF(np.ones(3), np.ones(3))], "'n0'.*shape"),
        ([nir.IF(np.ones(2), -np.ones(2))], "'n0'.*above v_reset"),
        ([nir.I(np.ones(2)), nir.IF(np.ones(2), np.ones(2))], "'n0'.*only be the output"),
        ([nir.LIF(np.array([0.1, 0.01]), *np.ones((3, 2)))], "'n0'.*differ in time constant"),
        ([nir.LIF(np.full(2, DT / 2), *np.ones((3, 2)))], "'n0'.*below the time step"),
    ],
)
def test_what_cannot_run_is_refused_by_name(load, chain, message):
    with pytest.raises(ModelFileError, match=message):
        load([2], *chain)


def test_nodes_that_disagree_on_the_time_step_are_refused(load):
    with pytest.raises(ModelFileError, match="time step is unclear"):
        load([2], *(scalars(nir.IF, r=r, v_threshold=1) for r in (1, 1000)), dt=None)


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "text.nir").write_text("no graph")
    with pytest.raises(ModelFileError, match="not a readable NIR graph"):
        snnkit.load(tmp_path / "text.nir")


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "last", [LIF(90, 2047, 0, 70), LIF(0, dv=4095), LIF(1), Sigma(), Graded(False, bias=3)]
)
def test_a_network_survives_a_round_trip(tmp_path, rng, batch, last):
    def weights(*shape):
        return rng.integers(-30, 40, shape) * 2

    network = Network(
        [
            Population("in", (2, 7, 6), Input()),
            Population("conv", (3, 4, 3), LIF(150)),
            Population("more", (3, 4, 3), LIF(99, bias_mant=[[[5]], [[640]], [[-70]]])),
            Population("loop", (9,), LIF(201, 1023, 128, rng.integers(-999, 999, 9), 2)),
            Population("out", (4,), last),
        ],
        [
            Conv("in", "conv", weights(3, 2, 3, 3), stride=2, padding=1),
            Conv("conv", "more", weights(3, 1, 1, 1) + 60, groups=3, axon_delay=1),
            Dense("more", "loop", weights(9, 36), weight_exp=-2),
            Dense("loop", "loop", weights(9, 9), delay=rng.integers(1, 4, (9, 9))),
            Dense("loop", "out", weights(4, 9), weight_exp=1),
            Sparse("in", "out", [7, 9], sources=[0, 50], targets=[1, 3], delay=2),
        ],
    )
    snnkit.export(snnkit.model.model.bare(network, {}), tmp_path / "net.nir")
    stored = nir.read(tmp_path / "net.nir")  # with NIR's own check of shapes
    assert stored.nodes["conv"].v_threshold.shape == (3, 4, 3)
    spikes = rng.random((batch, 30, 2, 7, 6)) < 0.3
    expected = snnkit.simulate(network, spikes)
    assert expected.std()
    assert np.array_equal(snnkit.simulate(read(tmp_path / "net.nir")[0], spikes), expected)


def test_a_pool_with_short_last_tiles_survives_a_round_trip(tmp_path, rng):
    c, y, x = np.indices((2, 7, 7)).reshape(3, -1)
    targets = np.ravel_multi_index((c, y // 4, x // 4), (2, 2, 2))
    network = Network(
        [
            Population("in", (2, 7, 7), Input()),
            Population("pool", (2, 2, 2), LIF(50)),
            Population("conv", (1, 2, 2), LIF(20)),
        ],
        [
            Sparse("in", "pool", np.full(98, 9), sources=np.arange(98), targets=targets),
            Conv("pool", "conv", np.full((1, 2, 1, 1), 15)),
        ],
    )
    write(network, tmp_path / "net.nir")
    nir.read(tmp_path / "net.nir")
    spikes = rng.random((2, 20, 2, 7, 7)) < 0.3
    back = snnkit.simulate(read(tmp_path / "net.nir")[0], spikes)
    assert back.any()
    assert np.array_equal(back, snnkit.simulate(network, spikes))


@pytest.mark.parametrize("neuron", [SoftResetIF(10), Graded()])
def test_what_nir_cannot_hold_is_refused_by_name(tmp_path, neuron):
    populations = [Population("in", (1,), Input()), Population("odd", (1,), neuron)]
    with pytest.raises(OutputError, match="population 'odd'"):
        write(Network(populations, [Dense("in", "odd", [[1]])]), tmp_path / "net.nir")
    assert not list(tmp_path.iterdir())


def fire(folder, library):
    """The steps in which a one-neuron graph fires, and those of the exact solution."""
    with pytest.warns(SnnkitWarning, match="0.0001 is assumed"):
        network, _ = read(folder / f"lif_{library}.nir")
    given, _, exact = np.loadtxt(folder / "lif_exact.csv", delimiter=",").T
    return np.flatnonzero(snnkit.simulate(network, given[None, :, None])), np.flatnonzero(exact)


def test_the_published_neuron_fires_with_the_exact_solution(real_data):
    assert np.array_equal(*fire(real_data("models/nir/01_lif"), "norse"))


def test_rockpool_s_neuron_with_its_weaker_input_fires_a_little_later(real_data):
    ours, exact = fire(real_data("models/nir/01_lif"), "rockpool")  # weight * r is 0.96, not 1
    assert ours - exact == pytest.approx([10] * 4, abs=10)


def test_the_published_recurrent_graph_differs_by_its_rounded_weights_alone(real_data, rng):
    path = real_data("models/nir/03_rnn/braille_noDelay_bias_zero.nir")
    nodes, network = nir.read(path).nodes, snnkit.load(path).network
    weights = {
        (c.source, c.target): c.weights.T * 2.0**c.weight_exp / network[c.target].neuron.threshold
        for c in network.connections
    }
    hidden, last = "lif1.lif", "lif2"
    assert weights["input", hidden] == pytest.approx(nodes["fc1"].weight.T, abs=0.03)
    assert weights[hidden, hidden] == pytest.approx(nodes["lif1.w_rec"].weight.T, abs=0.06)
    spikes = rng.random((20, 256, 12)) < 0.05
    drive = spikes @ weights["input", hidden] + weights["(bias)", hidden]
    fired = euler(nodes[hidden], drive, lambda s: s @ weights[hidden, hidden])
    expected = euler(nodes[last], fired @ weights[hidden, last] + weights["(bias)", last])
    output = snnkit.simulate(network, spikes)
    assert output.mean((0, 1)) == pytest.approx(expected.mean((0, 1)), abs=0.01)


def test_the_published_cnn_stays_convolutional_and_near_its_weights(real_data):
    network, report = read(real_data("models/nir/02_cnn/cnn_sinabs.nir"))
    assert [type(c) for c in network.connections] == [Conv] * 3 + [Dense] * 2
    assert report["time_step"] == 1
    assert max(value for key, value in report.items() if "weight_error" in key) < 0.05


@pytest.mark.parametrize("peer", ["snntorch", "spikingjelly"])
def test_a_peer_s_network_keeps_its_accuracy(tmp_path, peer):
    pytest.importorskip(peer)
    pytest.importorskip("nirtorch")
    theirs, ours, _ = runpy.run_path(str(BENCHMARK))["through_nir"](peer, tmp_path, epochs=4)
    assert theirs > 0.7
    assert ours == pytest.approx(theirs, abs=0.01)
