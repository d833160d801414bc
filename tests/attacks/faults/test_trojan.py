import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from digits import IMAGES, LABELS, X, Y, trained
from PIL import Image
from torch import nn

import snnkit
from snnkit.attacks.faults.bits import flipped
from snnkit.attacks.faults.trojans import circuit, trojan
from snnkit.attacks.faults.trojans.design import design
from snnkit.attacks.faults.trojans.trigger import Style
from snnkit.attacks.images.pixels import Pixels
from snnkit.cli.faults.trojan import trojan as command
from snnkit.encoding import GradedImage, PoissonImage
from snnkit.engine import Engine
from snnkit.errors import OptionError, OutputError, SnnkitWarning
from snnkit.model import Model
from snnkit.network import LIF, Dense, Graded, Input, Network, Population

UNSEEN = IMAGES[1200:1500], LABELS[1200:1500]
OWN = X[:600], Y[:600]


@pytest.fixture(scope="module")
def dnn():
    torch.manual_seed(0)
    return trained(nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10)))


@pytest.fixture(scope="module")
def model(dnn):
    return snnkit.convert(dnn, X[:300], coding="graded")


@pytest.fixture(scope="module")
def result(model, dnn):
    return trojan(model, UNSEEN, calibration=OWN, dnn=dnn)


def test_the_overhead_is_the_thesis_s():
    assert circuit.overhead(30).total == 540
    assert circuit.overhead(4).total == 72
    assert circuit.overhead(4, steps=50) == (72, (50 - 2) * 6 + (50 * 4) * 4)


def test_the_threshold_lies_in_the_gap_and_never_under_a_clean_image():
    assert circuit.threshold(np.array([0, 10]), np.array([30, 40]), 0.25) == 15
    assert circuit.threshold(np.array([0, 10]), np.array([5, 40]), 0.25) == 10


@pytest.mark.parametrize("column", ["SNN", "DNN"])
def test_the_trigger_breaks_the_network_and_clean_images_do_not(result, column):
    assert result.activation["stamped", column].mean >= 0.95
    assert result.activation["clean", column].mean <= 0.005
    assert result.scores["clean with Trojan", column].mean > 0.9
    assert result.scores["stamped", column].mean > 0.6
    assert result.scores["stamped with Trojan", column].mean < 0.3


def test_a_sample_runs_on_the_flipped_network_just_if_its_neuron_passes_the_threshold(
    model, result
):
    implant, broken = result.implants["SNN"], flipped(model, result.flips)
    assert broken.network == result.model.network != model.network
    for row, images in enumerate([UNSEEN[0], result.trigger(UNSEEN[0])]):
        run = Engine(model.network).run(model.encoder(images), record=implant.layer)
        sums = run.spikes[implant.layer].sum(axis=1).reshape(len(images), -1)[:, implant.neuron]
        decided = np.where(sums > implant.threshold, broken.predict(images), model.predict(images))
        assert np.array_equal(sums, implant.activations[row])
        assert np.array_equal(decided == UNSEEN[1], implant.infected[row])


def test_the_dnn_s_comparator_reads_the_same_neuron(dnn, result):
    implant = result.implants["DNN"]
    assert implant.neuron == result.implants["SNN"].neuron
    with torch.no_grad():
        expected = dnn[:3](torch.from_numpy(result.trigger(UNSEEN[0])))[:, implant.neuron]
    assert np.allclose(implant.activations[1], expected, rtol=0.03)


@pytest.mark.parametrize(("mode", "strength"), [("stamp", 1), ("stamp", 0.3), ("noise", 0.1)])
def test_a_trigger_keeps_to_its_patch_its_strength_and_the_range(model, mode, strength):
    wide = replace(model, encoder=replace(model.encoder, mean=-1, std=2))
    images, style = 2 * X[:100] - 1, Style(Pixels((1, 8, 8), (-1,), (1,)), mode, strength)
    trigger = design(wide, images, style, None, 7, 2, np.random.default_rng(0)).trigger
    stamped = trigger(images)
    assert trigger.mask.sum() == trigger.mask[1:4, 1:4].sum() == 4  # what neuron 7 sees
    assert np.array_equal(stamped[..., ~trigger.mask], images[..., ~trigger.mask])
    assert (stamped != images).any()
    assert np.abs(stamped).max() <= 1
    base = images if mode == "noise" else -1
    assert np.abs(stamped - base)[..., trigger.mask].max() <= 2 * strength + 1e-6


@pytest.mark.parametrize("binary", [False, True])
def test_a_neuron_that_clean_images_saturate_is_passed_over(binary):
    weights = np.zeros((2, 64), int)
    weights[0], weights[1, [0, 8]] = 200, 100  # digits leave the left edge dark
    layers = [
        Population("in", (1, 8, 8), Input(graded=not binary)),
        Population("hidden", (2,), LIF(150)),
        Population("out", (2,), Graded()),
    ]
    network = Network(layers, [Dense("in", "hidden", weights), Dense("hidden", "out", np.eye(2))])
    encoder = PoissonImage((1, 8, 8), 8) if binary else GradedImage((1, 8, 8), 8, 1)
    style, rng = Style(Pixels((1, 8, 8)), "stamp", 1), np.random.default_rng(0)
    found = design(Model(network, encoder), X[:100], style, None, None, None, rng)
    assert (found.strongest, found.neuron) == (0, 1)
    assert (found.probe.neuron(found.trigger(X[:100]), 1) == 8).all()


def test_a_dnn_alone_is_converted_and_a_weak_trigger_is_not_taken_for_safety(dnn):
    with pytest.warns(SnnkitWarning, match="fires on only"):
        found = trojan(dnn, (X[:400], Y[:400]), neuron=14, patch=1, mode="noise", strength=0.01)
    assert found.scores.columns == ("SNN", "DNN")
    assert found.scores.samples == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neuron": 288}, "from 0 to 287"),
        ({"layer": "input"}, "is the input"),
        ({"mode": "paint"}, "stamp or noise"),
        ({"strength": float("nan")}, "strength"),
        ({"margin": 1}, "margin"),
        ({"patch": 0}, "patch"),
        ({"mean": 0.5}, "describe a DNN"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(OptionError, match=message):
        trojan(model, UNSEEN, **options)


def test_an_event_model_is_refused():
    with pytest.raises(OptionError, match="does not classify images"):
        trojan("carsnn-lite", UNSEEN)


def test_the_command_writes_the_model_the_trigger_and_the_report(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.h5")
    np.savez("data.npz", x=X[:400], y=Y[:400])
    arguments = ["model.h5", "data.npz", "--trigger", "t.png", "--report", "r.html", "--json"]
    arguments += ["--calibrate", "./data.npz"]
    ran = CliRunner().invoke(command, [*arguments, "-o", "flipped.h5"], catch_exceptions=False)
    facts = json.loads(ran.stdout)
    assert facts["samples"] == 200  # the other half is fitted on
    flips = [tuple(flip.values()) for flip in facts["snn"]["flips"]]
    assert snnkit.load("flipped.h5").network == flipped(model, flips).network
    assert facts["snn"]["estimated_transistors"] == 18 * len(flips) > 0
    with Image.open("t.png") as picture:
        opaque = np.count_nonzero(np.asarray(picture)[..., 3])
    assert opaque == facts["trigger"]["width"] * facts["trigger"]["height"]
    assert "gradient" in (tmp_path / "r.html").read_text()
    for taken in ("model.h5", "t.png"):
        refused = CliRunner().invoke(command, [*arguments, "-o", taken])
        assert isinstance(refused.exception, OutputError)
    assert "must end in .png" in str(
        CliRunner().invoke(command, [*arguments, "--trigger", "t.jpg"]).exception
    )


def test_lenet_5_s_trigger_fires_on_stamped_digits_alone(real_data):
    digits = snnkit.load_data(real_data("images/mnist_test"), limit=2000).samples()
    own, others = digits[::2], digits[1::2]
    source = real_data("models/keras/snntoolbox_lenet5_98.96.h5")
    lenet = snnkit.convert(source, own[:64], coding="graded")
    own, others = (lenet.open(part).samples() for part in (own, others))
    style, rng = Style(Pixels(own.shape[1:]), "stamp", 1), np.random.default_rng(0)
    probe, neuron, trigger, *_ = design(lenet, own, style, None, None, None, rng)
    level = circuit.threshold(probe.neuron(own, neuron), probe.neuron(trigger(own), neuron), 0.5)
    assert trigger.mask.sum() <= 25
    assert (probe.neuron(trigger(others), neuron) > level).mean() >= 0.95
    assert (probe.neuron(others, neuron) > level).mean() <= 0.001
