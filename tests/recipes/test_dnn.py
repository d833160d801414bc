import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import snnkit
from snnkit.datasets.simulator import simulated
from snnkit.errors import OptionError
from snnkit.recipes.dnn import DnnCourse
from snnkit.recipes.reading import read_recipe
from snnkit.recipes.samples import open_samples

DIGITS = load_digits()
X, Y = DIGITS.images[:, None].astype(np.float32), DIGITS.target
SMALL = {
    "layers": ["conv:channels=8", "pool:size=3", "dropout", "dense:units=32", "dense"],
    "neuron.normalise": True,
    "training.lr": 0.01,
    "augment": {},
    "convert": {"coding": "graded"},
}


def course(data, settings=None):
    recipe = read_recipe("cnet", settings)
    samples = open_samples(recipe, data, split=None, limit=None, seed=0)
    return DnnCourse(recipe, samples, 0, "snnkit")


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(0).random((40, 1, 28, 28), np.float32), np.arange(40) % 10


def test_cnet_has_the_shapes_of_table_6_2(large):
    activity = course(large).module.run(torch.from_numpy(large[0]))
    shapes = [tuple(values.shape[1:]) for values in activity.spikes.values()]
    assert shapes == [(16, 13, 13), (32, 11, 11), (64, 5, 5), (10, 2, 2)]
    assert activity.output.shape == (40, 1, 10)


def test_the_activity_penalty_is_the_sum_of_squared_activations(large):
    own, (x, y) = course(large, {"training.activity_penalty": 0.5}), map(torch.from_numpy, large)
    got, total = own.lesson.loss(own.module.run(x), y), 0
    for part in own.module.layers.modules():
        if not isinstance(part, nn.Sequential):
            x = part(x)
            total += x.square().sum() / len(x) if isinstance(part, nn.ReLU) else 0
    assert got.item() == pytest.approx((nn.functional.cross_entropy(x, y) + total / 2).item(), 1e-4)


def test_the_snn_matches_its_dnn_on_images_in_their_own_units(tmp_path):
    model = snnkit.train(
        "cnet", (X[:1400], Y[:1400]), epochs=5, set=SMALL, output=tmp_path / "m.h5"
    )
    facts = snnkit.load(tmp_path / "m.h5").provenance
    assert facts["validation_dnn_accuracy"] == max(epoch["score"] for epoch in facts["history"])
    assert facts["validation_accuracy"] == pytest.approx(facts["validation_dnn_accuracy"], abs=0.02)
    assert snnkit.evaluate(model, (X[1400:], Y[1400:])).score > 0.85


def test_the_validation_accuracy_is_the_snns():
    settings = SMALL | {"convert": {"coding": "rate", "steps": 1, "dthir": 16}}
    facts = snnkit.train("cnet", (X[:600], Y[:600]), epochs=4, set=settings).provenance
    assert facts["validation_accuracy"] < facts["validation_dnn_accuracy"] - 0.2


def test_on_events_the_model_takes_recordings():
    data, settings = simulated("gestures", 22), {"encoder": "d3", "convert.steps": 4}
    model = snnkit.train("cnet", data, epochs=1, set=settings, filters="refractory:t=1ms")
    assert model.encoder.framer == snnkit.encoding.parse("d3", data.sensor_size)
    assert (len(model.filters), model.steps, model.class_names) == (1, 4, data.class_names)
    assert model.predict(data.limit(2)).shape == (2,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"layers\.2 .*larger than its input"),
        ({"layers": ["dense:units=7"]}, r"shape \(7,\), but the labels need \(10,\)"),
        ({"layers": ["dense", "pool"]}, r"layers\.1 .*needs images"),
        ({"layers": ["conv:channels=4,groups=2", "dense"]}, "groups must divide"),
        ({"convert.coding": "graded"}, r"\[convert\] graded coding"),
        ({"convert.tolerance": -1}, r"\[convert\] tolerance"),
        ({"readout": "vote"}, "takes readout 'sum'"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_training(settings, message):
    with pytest.raises(OptionError, match=message):
        course((X[:100], Y[:100]), settings)
