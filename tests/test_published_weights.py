"""Weights that others trained and published give their results on the chip's integers."""

import tarfile
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from published_weights import fastspiker, main, slayer_gesture, slayer_nmnist

import snnkit


@pytest.fixture(scope="module")
def unpacked(real_data, tmp_path_factory):
    def unpack(name):
        folder = tmp_path_factory.mktemp("published")
        with tarfile.open(real_data(name)) as archive:
            archive.extractall(folder, filter="data")
        return next(folder.iterdir())

    return unpack


@pytest.fixture(scope="module")
def cars(real_data, unpacked):
    model = fastspiker(real_data("models/fastspiker/Trained_100"))
    return model, unpacked("ncars/ncars_test.tar.xz")


@pytest.fixture(scope="module")
def digits(real_data, unpacked):
    model = slayer_nmnist(unpacked("models/slayer_loihi_nmnist.tar.xz"))
    return model, real_data("nmnist/official_layout")


@pytest.fixture(scope="module")
def gestures(real_data, unpacked):
    model = slayer_gesture(unpacked("models/slayer_loihi_dvsgesture.tar.xz"))
    clips = real_data("dvsgesture/slayer_clips")
    return model, [snnkit.read_recording(clips / f"{n}.bs2") for n in range(1, 11)]


def test_carsnn_stays_within_a_point_of_its_float_accuracy(cars):
    result = snnkit.evaluate(*cars)
    assert (result.samples, result.overflows) == (1723, 0)
    assert result.accuracy == pytest.approx(0.868, abs=0.01)


def test_slayer_labels_every_digit(digits):
    results = [snnkit.evaluate(*digits, split=split) for split in ("train", "test")]
    assert [(result.samples, result.accuracy) for result in results] == [(6, 1), (3, 1)]


def test_slayer_labels_every_gesture(gestures):
    model, clips = gestures
    assert model.predict(clips).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("name", "shortened"),
    [("cars", {"steps": 4, "held": 1}), ("digits", {"steps": 40}), ("gestures", {"steps": 40})],
)
def test_lava_gives_the_same_spikes(name, shortened, request):
    model, data = request.getfixturevalue(name)
    model = replace(model, encoder=replace(model.encoder, **shortened))
    sample = [model.open(data).sample(0)]
    spikes = model.encoder(model.encoder.windows(sample[0]))
    assert snnkit.simulate(model.network, spikes).any(), "spikes must reach the output"
    assert snnkit.verify(model, sample).mismatches == 0


def run(kind, folder):
    return CliRunner().invoke(main, [kind, str(folder), "-o", str(folder / "model.h5")])


def test_the_script_writes_a_model_for_the_window_that_the_weights_fit(tmp_path):
    shapes = {"conv0": (32, 2, 3, 3), "conv1": (32, 32, 3, 3), "fc0": (16, 288), "fc1": (2, 16)}
    for name, shape in shapes.items():
        np.save(tmp_path / name, np.random.default_rng(0).normal(size=shape))
    assert run("fastspiker", tmp_path).exit_code == 0
    assert snnkit.load(tmp_path / "model.h5").network.input_shape == (2, 50, 50)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("fastspiker", "conv0.npy"), ("slayer-gesture", "pool1.txt has 2 weights, not 16")],
)
def test_the_script_names_a_missing_or_short_file(kind, message, tmp_path):
    (tmp_path / "pool1.txt").write_text("28\n28\n")
    result = run(kind, tmp_path)
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "model.h5").exists()
