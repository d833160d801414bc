"""Every built-in spiking recipe learns, and runs alike in training, on the engine and on Lava."""

import json
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn.datasets import load_digits

import snnkit
from snnkit.cli import main
from snnkit.datasets.dataset import each
from snnkit.datasets.simulator import simulated, write_simulated
from snnkit.deploy import loihi
from snnkit.engine import Engine
from snnkit.events import Recording, make_events
from snnkit.recipes import spiking
from snnkit.recipes.catalogue import recipe_names
from snnkit.recipes.reading import read_recipe

# The ready search trains lenet-snn, as its own tests hold.
SPIKING = [n for n in recipe_names() if not read_recipe(n).convert and n != "threshold-window"]
BRIEF_GESTURE = "bins:size=128x128,steps=12,bin=25ms"


@cache
def scene(name, count):
    if name == "bars":  # no scene has N-MNIST's sensor
        rng = np.random.default_rng(0)
        bars = [17 * (i % 2) + rng.integers(4, 12, 600) for i in range(count)]
        times = np.sort(rng.integers(0, 40_000, 600))
        events = [make_events(x=x, y=rng.integers(0, 34, 600), t=times, p=1) for x in bars]
        return [Recording.of(e, (34, 34)) for e in events], np.arange(count) % 2
    data = simulated(name, count)
    return replace(data, read=each(cache(data.sample), range(count)))


def shortened(name):
    """Data, and settings that keep the recipe's layers, neurons and rule, and its learning rate."""
    if name.startswith("lanesnn"):
        return scene("lanes", 3), {"input": "poisson:steps=8"}
    if name == "gesture":
        settings = {"encoder": BRIEF_GESTURE, "training.loss": "spike-count:true=6,false=0"}
        return scene("gestures", 3), settings
    if name == "nmnist":
        settings = {"training.loss": "spike-count:true=8,false=1"}
        return scene("bars", 8), settings | {"encoder": "bins:size=34x34,steps=40,bin=1ms"}
    if name == "lenet-snn":
        digits = load_digits()
        images = np.kron(digits.images[:8], np.ones((2, 2), np.float32))
        return (images, digits.target[:8] % 4), {"input.steps": 8}
    if name in ("carsnn-lite", "carsnn-lean"):
        return scene("cars", 8), {}
    encoder = f"ncars-{name[7:]}:offset=40ms,held=1,bin=20ms,steps=6"
    return scene("cars", 8), {"encoder": encoder}


@pytest.mark.parametrize("name", SPIKING)
def test_a_recipe_learns_and_runs_alike_everywhere(name, monkeypatch):
    courses, start = [], spiking.SpikingCourse.__init__
    monkeypatch.setattr(
        spiking.SpikingCourse,
        "__init__",
        lambda *given: (courses.append(given[0]), start(*given))[1],
    )
    data, settings = shortened(name)
    # With the same samples in every epoch, only learning can lower the loss.
    # Statistics of just two samples would swamp that, where layers are normalised.
    batch = 4 if read_recipe(name).neuron.normalise else 2
    settings |= {"augment": {}, "training.validation": 0, "training.batch_size": batch}
    model = snnkit.train(name, data, epochs=16, set=settings)
    losses = [epoch["loss"] for epoch in model.provenance["history"]]
    assert np.mean(losses[-3:]) < 0.7 * losses[0], losses

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Loihi 2 is reported to hang")
        loihi.check(model.network, model.encoder.steps)

    samples = model.open(data).limit(1)
    spikes, _ = next(model.encode(samples, 1))
    trained = courses[0].module.run(torch.tensor(spikes)).spikes
    engine = Engine(model.network).run(spikes, record=trained).spikes
    for layer, fired in trained.items():
        assert np.array_equal(fired.detach(), engine[layer]), layer
        assert engine[layer].any(), layer
    lava = snnkit.verify(model, samples)
    assert (lava.mismatches, lava.spikes) == (0, sum(np.count_nonzero(engine[n]) for n in trained))


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_lane_model_is_fitted_on_dets_validation_split_and_scored_by_iou(tmp_path):
    sizes, out = write_simulated("lanes", tmp_path / "det", 5), tmp_path / "lanes.h5"
    more = "--epochs", 3, "--set", "input=poisson:steps=8", "--set", "augment.copies=1", "--json"
    facts = run("train", "lanesnn-600", tmp_path / "det", "-o", out, *more)
    assert facts["training_samples"] == 2 * sizes["train"]
    assert facts["validation_samples"] == sizes["val"]
    assert 0 < run("evaluate", out, tmp_path / "det", "--json")["iou"] < 1
    scored = run("evaluate", out, tmp_path / "det", "--split", "val", "--json")
    assert scored["iou"] == facts["validation_iou"]


def test_ibms_layout_reaches_training_in_one_command(tmp_path):
    write_simulated("gestures", tmp_path / "DvsGesture", 22)
    more = "--epochs", 1, "--set", f"encoder={BRIEF_GESTURE}", "--json"
    more += "--set", "training.loss=spike-count:true=6,false=0"
    facts = run("train", "gesture", tmp_path / "DvsGesture", "-o", tmp_path / "g.h5", *more)
    assert facts["training_samples"] == 11
    assert snnkit.load(tmp_path / "g.h5").classes == 11
