"""Modules of lava-dl's blocks against their own forward pass."""

import h5py
import numpy as np
import pytest
import torch

import snnkit
from snnkit.deploy.compat import load_slayer
from snnkit.errors import ConversionError, OptionError, SnnkitWarning

NEURON = {"threshold": 1.0, "current_decay": 0.5, "voltage_decay": 0.1}


@pytest.fixture
def slayer():
    torch.manual_seed(0)
    return load_slayer()


def noise(*shape):
    return (torch.rand(*shape) < 0.3).float()


def time_second(spikes):
    return spikes.detach().movedim(-1, 1).numpy()


def delayed(module, spikes):
    module(spikes)
    for part in module:
        if getattr(part, "delay", None):
            part.delay.delay.data.uniform_(0, 5)
    return module


def test_a_module_keeps_its_spikes_on_other_input(slayer):
    cuba, normed = slayer.block.cuba, NEURON | {"norm": slayer.neuron.norm.MeanOnlyBatchNorm}
    module = torch.nn.Sequential(
        cuba.Pool(dict(NEURON), 2, weight_scale=0.5),
        cuba.Conv(normed, 2, 3, 3, padding=1, weight_scale=4, delay=True),
        cuba.Flatten(),
        cuba.Dense(dict(NEURON), 60, 12, weight_scale=6, weight_norm=True, delay=True),
        cuba.Recurrent(dict(NEURON), 12, 8, weight_scale=5, delay=True),
    )
    spikes = noise(3, 2, 7, 10, 40)
    model = snnkit.convert(delayed(module, spikes), spikes)
    assert module.training
    other = noise(2, 2, 7, 10, 40)
    expected = time_second(module.eval()(other))
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(snnkit.simulate(model.network, time_second(other)), expected)
    np.testing.assert_array_equal(model.outputs(time_second(other)), expected.sum(axis=1))


def test_a_file_with_a_pool_and_conv_delays_gives_the_modules_spikes(slayer, tmp_path):
    cuba, spikes = slayer.block.cuba, noise(2, 2, 8, 8, 30)
    pool = cuba.Pool(dict(NEURON), 2, weight_scale=0.5)
    module = torch.nn.Sequential(pool, cuba.Conv(NEURON, 2, 3, 3, weight_scale=4, delay=True))
    expected = time_second(delayed(module, spikes)(spikes))
    assert expected.any()
    with h5py.File(tmp_path / "x.net", "w") as file:
        for index, block in enumerate(module):
            block.export_hdf5(file.create_group(f"layer/{index}"))
    with pytest.warns(SnnkitWarning, match=r"\(2, 8, 8\) is taken"):
        network = snnkit.load(tmp_path / "x.net").network
    np.testing.assert_array_equal(snnkit.simulate(network, time_second(spikes)), expected)


def test_an_average_becomes_a_sum(slayer):
    cuba, spikes = slayer.block.cuba, noise(2, 9, 30)
    module = torch.nn.Sequential(cuba.Dense(NEURON, 9, 8, weight_scale=6), cuba.Average(2))
    expected = time_second(module(spikes)).sum(axis=1) * 4
    assert expected.any()
    model = snnkit.convert(module, spikes)
    np.testing.assert_array_equal(model.outputs(time_second(spikes)), expected)


def test_an_encoder_gives_a_model_of_recordings(slayer):
    cuba, rng = slayer.block.cuba, np.random.default_rng(0)
    module = torch.nn.Sequential(cuba.Flatten(), cuba.Dense(NEURON, 32, 3, weight_scale=8))
    t, (x, y, p) = np.arange(0, 20_000, 100), rng.integers(0, [[4], [4], [2]], (3, 200))
    recordings = [snnkit.events.make_events(t=t, x=x, y=y, p=p)] * 3
    model = snnkit.convert(module, recordings, encoder="bins:size=4x4,steps=20")
    spikes = torch.tensor(model.encoder(recordings)).movedim(1, -1).float()
    expected = module(spikes).sum(-1).detach().numpy()
    assert expected.any()
    np.testing.assert_array_equal(model.outputs(recordings), expected)


def test_what_the_chip_would_run_differently_is_refused(slayer):
    cuba, spikes = slayer.block.cuba, noise(2, 9, 30)

    class Skipping(torch.nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x) + x)

    def dense(**neuron):
        return cuba.Dense(NEURON | neuron, 9, 9, weight_scale=6)

    for module, cause in [
        (Skipping(dense(), dense()), "one chain"),
        (dense(threshold=64), "threshold of 4096"),
        (dense(graded_spike=True), "graded"),
        (dense(norm=slayer.neuron.norm.WgtScaleBatchNorm), "WgtScaleBatchNorm"),
        (cuba.Affine(NEURON, 9, 2), "not cuba.Affine"),
        (cuba.Dense(NEURON, 5, 2), "fails on input"),
    ]:
        with pytest.raises(ConversionError, match=cause):
            snnkit.convert(module, spikes)
    with pytest.raises(OptionError, match="coded already"):
        snnkit.convert(dense(), spikes, steps=4)
