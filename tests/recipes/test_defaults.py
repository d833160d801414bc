"""A recipe that says little still gives a sound model."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import snnkit
from snnkit.datasets.simulator import simulated
from snnkit.errors import SnnkitError, SnnkitWarning
from snnkit.recipes.frames import write_frames
from snnkit.recipes.reading import read_recipe
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import open_samples

PLAIN = Recipe(("dense:units=32", "dense"))
GRADED = {"neuron.kind": "graded", "training.lr": 0.01}


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return data.images[:600], data.target[:600]


def test_graded_outputs_have_no_relu_so_no_class_dies(digits):
    model = snnkit.train(PLAIN, digits, epochs=8, set=GRADED)
    assert model.outputs(digits[0]).min() < 0
    assert set(model.predict(digits[0])) == set(range(10))


def test_a_spike_code_spans_the_datas_own_range(digits):
    model = snnkit.train(PLAIN, digits, epochs=1, set={"input": "isi:steps=8"})
    rates = model.encoder(digits[0][:20]).mean(axis=1)[:, 0]
    assert np.abs(rates - digits[0][:20] / 16).max() <= 1 / 16


def test_a_global_pool_takes_the_mean_of_a_large_map():
    images = np.random.default_rng(0).random((8, 1, 60, 60))
    recipe = Recipe(("conv:channels=4", "pool", "dense"))
    model = snnkit.train(recipe, (images, np.arange(8) % 2), epochs=1, set=GRADED)
    assert model.provenance["overflows"] == 0
    assert 0 < np.abs(model.outputs(images)).max() < 10


def test_a_model_of_written_frames_takes_recordings_and_is_validated_on_others(tmp_path):
    cars, frames = simulated("cars", 12), tmp_path / "frames.npz"
    write_frames(cars, frames, "frames:window=25ms,resize=12x10", filters=["baf"])
    model = snnkit.train(PLAIN, frames, epochs=1, set=GRADED)
    assert [type(step).__name__ for step in model.filters] == ["BackgroundActivity"]
    assert len(model.predict(cars)) == 12
    samples = open_samples(read_recipe(PLAIN), frames, split=None, limit=None, seed=0)
    assert len(samples.validation) == 2 * 4  # all four frames of one recording of each class


def test_overflows_are_counted_and_warned_of(digits):
    settings = {"input": "isi:steps=300", "neuron.voltage_decay": 0, "neuron.current_decay": 0}
    with pytest.warns(SnnkitWarning, match="overflowed"):
        model = snnkit.train(PLAIN, digits, epochs=1, limit=20, set=settings)
    assert model.provenance["overflows"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"augment.drop": 0.2}, "augment.drop acts on events"),
        ({"convert": {}, "training.rule": "stbp"}, "training.rule does not apply"),
        ({"training.loss": "spike-count"}, "wants 60 spikes, in 1 steps"),
        ({"neuron.normalise": True, "training.batch_size": 1}, "batches of at least 2"),
        ({"layers.0": "pool:size=2,weight=0"}, "weight must be above 0"),
    ],
)
def test_a_setting_that_cannot_apply_is_named(settings, message, digits):
    with pytest.raises(SnnkitError, match=message):
        snnkit.train(PLAIN, digits, set=settings)
