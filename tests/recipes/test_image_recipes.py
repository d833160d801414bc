"""The networks of the robustness studies, and the DNN that training saves beside its model."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn.datasets import load_digits

import snnkit
from snnkit.cli import main
from snnkit.conversion.dnn.read import read_dnn
from snnkit.errors import ConversionError, OptionError, OutputError
from snnkit.recipes import dnn, training
from snnkit.recipes.reading import read_recipe
from snnkit.recipes.samples import open_samples
from snnkit.recipes.spiking import SpikingCourse

DIGITS = load_digits()
X, Y = (DIGITS.images[:400, None] * 15).astype(np.uint8), DIGITS.target[:400]
MNIST, CIFAR = (1, 28, 28), (3, 32, 32)
SMALL = {
    "layers": ["maxpool", "conv:channels=8", "maxpool:size=3", "dropout", "dense"],
    "neuron.normalise": True,
    "training.lr": 0.03,
}


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8), np.arange(20) % 10


def course(kind, name, shape, settings=None):
    recipe = read_recipe(name, settings)
    samples = open_samples(recipe, noise(shape), split=None, limit=None, seed=0)
    return kind(recipe, samples, 0, "snnkit")


@pytest.mark.parametrize(
    ("name", "shape", "rectified", "fans_in"),
    [
        ("mlp", MNIST, [(1200,), (1200,)], [784, 1200, 1200]),
        (
            "lenet",
            MNIST,
            [(32, 28, 28), (48, 10, 10), (256,), (84,)],
            [5 * 5, 5 * 5 * 32, 5 * 5 * 48, 256, 84],
        ),
        (
            "cifar-cnn",
            CIFAR,
            [(32, 32, 32), (32, 30, 30), (64, 15, 15), (64, 13, 13), (512,)],
            [9 * 3, 9 * 32, 9 * 32, 9 * 64, 6 * 6 * 64, 512],
        ),
    ],
)
def test_shapes_and_parameters_are_those_of_tables_5_1_to_5_3(name, shape, rectified, fans_in):
    module = course(dnn.DnnCourse, name, shape).module
    activity = module.run(torch.zeros(1, *shape))
    assert [tuple(values.shape[1:]) for values in activity.spikes.values()] == rectified
    widths = [own[0] for own in rectified] + [10]
    expected = sum((fan_in + 1) * width for fan_in, width in zip(fans_in, widths, strict=True))
    assert sum(p.numel() for p in module.parameters()) == expected


@pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")
@pytest.mark.parametrize(
    ("name", "shape", "narrower"),
    [
        ("mlp", (1, 8, 8), {"layers.0.units": 32, "layers.1.units": 32}),
        ("lenet", (1, 12, 12), {"layers.0.channels": 8}),
        ("cifar-cnn", (3, 10, 10), {"layers.8.units": 32}),
    ],
)
def test_a_dnn_recipe_trains_and_converts(name, shape, narrower):
    data = noise(shape)
    model = snnkit.train(name, data, epochs=1, set=narrower)
    assert model.provenance["coding"] == "graded"
    assert model.outputs(data).shape == (20, 10)


def test_the_spiking_lenet_keeps_its_first_weights_for_any_threshold():
    usual = course(SpikingCourse, "lenet-snn", MNIST, {"input.steps": 12}).model()
    changes = {"neuron.threshold": 2.5, "input.steps": 12}
    other = course(SpikingCourse, "lenet-snn", MNIST, changes).model()
    assert (usual.steps, other.steps) == (12, 12)
    assert [m.network["conv1"].neuron.threshold for m in (usual, other)] == [256, 640]
    first, second = (
        [c.weights for c in m.network.connections if "pool" not in c.target] for m in (usual, other)
    )
    assert [w.size for w in first] == [6 * 25, 16 * 6 * 25, 400 * 120, 120 * 84, 84 * 10]
    assert all(map(np.array_equal, first, second))


def test_a_setting_reaches_into_a_spec():
    recipe = read_recipe("lenet", {"layers.0.kernel": 3, "layers.1.size": 4})
    assert recipe.layers[:2] == ("conv:channels=32,kernel=3", "maxpool:size=4")
    with pytest.raises(OptionError, match="has no key 'step'"):
        read_recipe("lenet-snn", {"input.step": 8})


def test_max_pooling_is_refused_where_it_cannot_be():
    with pytest.raises(OptionError, match=r"layers\.1: maxpool is for a DNN"):
        read_recipe("lenet-snn", {"layers.1": "maxpool"})
    with pytest.raises(OptionError, match=r"layers\.3 .*size is larger than its input"):
        course(dnn.DnnCourse, "lenet", (1, 10, 10))


def test_the_saved_dnn_is_the_trained_one_and_takes_the_models_raw_images(tmp_path, monkeypatch):
    modules, fit = [], training.fit
    monkeypatch.setattr(training, "fit", lambda m, *a, **k: modules.append(m) or fit(m, *a, **k))
    model = snnkit.train("lenet", (X, Y), epochs=3, set=SMALL, dnn=tmp_path / "d.pt2")
    raw = torch.from_numpy(X).float()
    with torch.no_grad():
        trained = modules[0].eval().layers(raw / raw.max())
        saved = torch.export.load(tmp_path / "d.pt2").module()
        torch.testing.assert_close(saved(raw), trained, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(saved(raw[:1]), trained[:1], atol=1e-4, rtol=1e-4)
    assert np.array_equal(model.encoder.normalise(X), X)
    again = snnkit.convert(tmp_path / "d.pt2", (X, Y), coding="graded")
    for snn in model, again:
        assert np.mean(snn.predict(X) == trained.argmax(1).numpy()) > 0.95


def test_the_dnn_outlives_a_conversion_that_fails(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ConversionError("no coding is accurate")

    monkeypatch.setattr(dnn, "convert", fail)
    np.savez(tmp_path / "digits.npz", x=X, y=Y)
    words = "train", "mlp", tmp_path / "digits.npz", "-o", tmp_path / "m.h5", "--epochs", 1
    words += "--set", 'layers=["dense"]', "--dnn", tmp_path / "d.pt2"
    assert "no coding is accurate" in CliRunner().invoke(main, list(map(str, words))).output
    assert read_dnn(tmp_path / "d.pt2").output.shape == (10,)


@pytest.mark.parametrize(
    ("name", "path", "error", "message"),
    [
        ("lenet-snn", "d.pt2", OptionError, "trains no DNN"),
        ("mlp", "d.onnx", OptionError, r"must end in \.pt2"),
        ("mlp", "m.pt2", OptionError, "cannot both"),
        ("mlp", "missing/d.pt2", OutputError, "cannot write"),
    ],
)
def test_a_dnn_that_cannot_be_saved_is_refused_before_data_is_read(
    name, path, error, message, tmp_path
):
    with pytest.raises(error, match=message):
        snnkit.train(name, tmp_path / "no data", output=tmp_path / "m.pt2", dnn=tmp_path / path)
    assert not list(tmp_path.iterdir())
