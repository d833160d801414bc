"""NetX files against their shipped references, and against stock netx on Lava."""

import tarfile
from dataclasses import replace

import h5py
import numpy as np
import pytest
import stock_netx

import snnkit
from snnkit.deploy import netx
from snnkit.errors import ModelFileError, OutputError, SnnkitWarning
from snnkit.network import LIF, Conv, Dense, Input, Network, Population, SoftResetIF, Sparse

NEURON = LIF(60, du=2047, dv=400)


def noise(*shape, rate=0.3):
    return np.random.default_rng(0).random(shape) < rate


def weights(*shape):
    return 2 * np.random.default_rng(shape).integers(-14, 17, shape)


def output(network, spikes):
    return snnkit.simulate(network, spikes[None])[0]


def write_layers(path, *layers):
    with h5py.File(path, "w") as file:
        for index, layer in enumerate(layers):
            for key, value in layer.items():
                file[f"layer/{index}/{key}"] = value
    return path


def dense(matrix, kind="CUBA", **fields):
    neuron = {"type": kind, "iDecay": 1024, "vDecay": 128, "vThMant": 40}
    layer = {"type": "dense", "shape": [len(matrix)], "weight": matrix}
    return layer | {f"neuron/{key}": value for key, value in neuron.items()} | fields


def every_layer():
    """A pool that rounds up, a conv, a dense layer with delays and a recurrent one."""
    c, y, x = np.indices((2, 10, 13)).reshape(3, -1)
    tiles = np.ravel_multi_index((c, y // 4, x // 4), (2, 3, 4))
    shapes = {"pool": (2, 3, 4), "conv": (3, 3, 3), "late": (12,), "loop": (2, 5)}
    return Network(
        [Population("in", (2, 10, 13), Input())]
        + [Population(name, shape, NEURON) for name, shape in shapes.items()],
        [
            Sparse("in", "pool", np.full(len(c), 7), sources=np.arange(len(c)), targets=tiles),
            Conv("pool", "conv", weights(3, 2, 3, 2), padding=(1, 0)),
            Dense("conv", "late", weights(12, 27), axon_delay=np.arange(27).reshape(3, 3, 3) % 5),
            Dense("late", "loop", weights(10, 12), weight_exp=1),
            Dense("loop", "loop", weights(10, 10), delay=1),
        ],
    )


def test_tiny_gives_its_reference(real_data):
    folder = real_data("models/netx/tiny")
    model = snnkit.load(folder / "tiny.net")
    bias = np.broadcast_to(np.load(folder / "input_bias.npy").T, (16, 3, 16, 16))
    expected = np.moveaxis(np.load(folder / "output.npy")[0], -1, 0)
    got = output(model.network, bias)
    assert expected.any()
    np.testing.assert_array_equal(got[:-1], expected[1:])  # SLAYER's output is a step late


def test_pilotnet_gives_its_reference_in_every_layer(real_data, tmp_path):
    with tarfile.open(real_data("models/netx/pilotnet_lif.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name.split("/")[-1]).write_bytes(archive.extractfile(member).read())
    with pytest.warns(SnnkitWarning, match="never fires"):
        network, _ = netx.read(tmp_path / "network.net")
    image = np.load(tmp_path / "image.npy").T
    names = ["input", *(f"conv-{i}" for i in range(5)), *(f"fc-{i}" for i in range(3))]
    for level, (name, population) in enumerate(zip(names, network.populations[1:-1], strict=True)):
        expected = np.load(tmp_path / f"{name}.npy").T[level : level + 17]  # until the next reset
        held = np.broadcast_to(image, (len(expected), *image.shape))
        assert expected.any()
        np.testing.assert_array_equal(
            output(replace(network, output=population.name), held), expected
        )


def test_oxford_differs_from_its_reference_only_by_firing_at_the_threshold(real_data):
    folder = real_data("models/netx/oxford")
    network = snnkit.load(folder / "network.net").network

    def raster(name):
        neuron, _, time = np.load(folder / name).T
        spikes = np.zeros((2000, 200), bool)
        spikes[np.rint(time).astype(int), neuron.astype(int)] = True
        return spikes

    def plain_loop(spikes, fires):
        for link in network.connections:
            neuron, v = network[link.target].neuron, 0
            currents = 64 * (spikes.astype(float) @ link.weights.T).astype(int)
            spikes = np.zeros(currents.shape, bool)
            for t in range(1, len(spikes)):
                v = np.sign(v) * (abs(v) * (4096 - neuron.dv) >> 12) + currents[t - 1]
                spikes[t] = fires(v, 64 * neuron.threshold)
                v[spikes[t]] = 0
        return spikes

    given = raster("input.npy")
    np.testing.assert_array_equal(plain_loop(given, np.greater_equal), raster("ground_truth.npy"))
    np.testing.assert_array_equal(plain_loop(given, np.greater), output(network, given))


@pytest.mark.parametrize("name", ["oxford/network.net", "trained_mnist_network.net"])
def test_published_files_equal_stock_netx(real_data, name):
    path = real_data(f"models/netx/{name}")
    network = snnkit.load(path).network
    spikes = noise(40, *network.input_shape, rate=0.1)
    got = output(network, spikes)
    assert got.any()
    np.testing.assert_array_equal(got, stock_netx.run(path, spikes)[0])


def test_delays_odd_weights_and_whole_decays_equal_stock_netx(tmp_path):
    path = write_layers(
        tmp_path / "x.net",
        dense(weights(9, 7) + 1, delay=np.arange(9), **{"neuron/vDecay": 4096}),
        dense(weights(8, 9), bias=np.arange(8) - 4, **{"neuron/iDecay": 0}),
        dense(weights(6, 8) - 2, delay=np.arange(6)),
    )
    spikes, network = noise(60, 7), snnkit.load(path).network
    got = output(network, spikes)
    assert 0 < got.mean() < 1
    np.testing.assert_array_equal(got, stock_netx.run(path, spikes)[0])


def test_sigma_delta_equals_stock_netx(tmp_path):
    path = write_layers(
        tmp_path / "x.net",
        dense(weights(9, 7), "SDNN", bias=np.arange(9) - 4, **{"neuron/vThMant": 1}),
        dense(weights(4, 9), "SDNN", **{"neuron/sigma_output": True}),
    )
    spikes = np.random.default_rng(0).integers(-200, 200, (20, 7))
    got = output(snnkit.load(path).network, spikes)
    assert got.any()
    np.testing.assert_array_equal(got, stock_netx.run(path, spikes, input_message_bits=24)[0])


def test_stock_netx_gives_an_exported_networks_spikes(tmp_path):
    network, spikes = every_layer(), noise(60, 2, 10, 13)
    netx.write(network, tmp_path / "x.net")
    ours = output(network, spikes)
    assert 0 < ours.mean() < 1
    stock, _ = stock_netx.run(tmp_path / "x.net", spikes)
    np.testing.assert_array_equal(stock[4:], ours[:-4].reshape(56, -1))
    np.testing.assert_array_equal(output(netx.read(tmp_path / "x.net")[0], spikes), ours)


def test_a_bias_that_netx_starts_early_is_told(tmp_path):
    biased = LIF(60, bias_mant=np.arange(12).reshape(2, 2, 3), bias_exp=6)
    ends = [Population("in", (1, 3, 4), Input()), Population("out", (2, 2, 3), biased)]
    network, spikes = Network(ends, [Conv("in", "out", weights(2, 1, 2, 2))]), noise(30, 1, 3, 4)
    with pytest.warns(SnnkitWarning, match="reset_interval"):
        netx.write(network, tmp_path / "x.net")
    ours = output(network, spikes)
    np.testing.assert_array_equal(output(netx.read(tmp_path / "x.net")[0], spikes), ours)
    stock, _ = stock_netx.run(tmp_path / "x.net", spikes, reset_interval=32, reset_offset=1)
    np.testing.assert_array_equal(stock[1:], ours[:-1])


@pytest.mark.parametrize(
    ("neuron", "links", "cause"),
    [
        (SoftResetIF(8), [{}], "'out' has SoftResetIF"),
        (NEURON, [{"weight_exp": -3}], "layer 'out'.*fractions"),
        (NEURON, [{"weight_exp": 6}], "layer 'out'.*8 bits"),
        (NEURON, [{}, {"delay": 2}], "one chain"),
        (LIF(9, bias_mant=3), [{}], "layer 'out'.*bias"),
    ],
)
def test_what_netx_cannot_hold_is_refused_by_name(tmp_path, neuron, links, cause):
    ends = [Population("in", (3,), Input()), Population("out", (2,), neuron)]
    network = Network(ends, [Dense("in", "out", weights(2, 3), **link) for link in links])
    with pytest.raises(OutputError, match=cause):
        netx.write(network, tmp_path / "x.net")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "convT"}, r"layer 0 \(convT\)"),
        ({"neuron/type": "RF_IZ"}, "not RF_IZ"),
        ({"neuron/gradedSpike": True}, "graded"),
        ({"neuron/weight_exp": [1, 2]}, "batch norm"),
        ({"neuron/vDecay": [1, 2]}, "one number"),
        ({"weight": [[0.5, 1, 1], [1, 1, 1]]}, "whole numbers"),
        ({"bias": h5py.SoftLink("/layer/0/shape")}, "is a link"),
    ],
)
def test_what_a_network_cannot_hold_is_refused_by_name(tmp_path, fields, cause):
    with pytest.raises(ModelFileError, match=cause):
        snnkit.load(write_layers(tmp_path / "x.net", dense(weights(2, 3)) | fields))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(ModelFileError, match="No such file"):
        snnkit.load(tmp_path / "x.net")
    (tmp_path / "x.net").write_text("a pointer to a large file")
    with pytest.raises(ModelFileError, match="not a sound NetX file"):
        snnkit.load(tmp_path / "x.net")
