"""Each network here is built to have one fault, which the diagnosis must find."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from digits import X, Y, trained
from torch import nn

from snnkit import conversion
from snnkit.conversion import layerwise
from snnkit.conversion.fitting import fit
from snnkit.errors import ConversionError, SnnkitWarning
from snnkit.report.conversion import convert

UNIFORM = np.random.default_rng(0).random((400, 8), np.float32)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten())
    net.add_module("hidden", nn.Linear(64, 32))
    return trained(net.extend([nn.ReLU(), nn.Linear(32, 10)]))


def diagnosed(dnn, data, **options):
    found = []
    conversion.convert(dnn, data, watch=found.append, **{"coding": "rate"} | options)
    return found[0]


def chain(*names):
    """Layers that pass 8 values on as they are."""
    net = nn.Sequential()
    for name in names:
        net.add_module(name, nn.Linear(8, 8))
        net[-1].weight.data, net[-1].bias.data = torch.eye(8), torch.zeros(8)
        net.add_module(f"{name}_relu", nn.ReLU())
    return net


@pytest.mark.parametrize(
    ("options", "kind", "advice"),
    [
        ({"steps": 2}, "steps", "more --steps"),
        ({"steps": 64, "dthir": 0.25}, "clipping", "raise --dthir"),
        ({"steps": 64, "dthir": 32}, "steps", "lower --dthir"),
        ({"steps": 64, "dthir": 1, "reset": "hard"}, "reset", "--reset soft"),
        ({"steps": 4, "input": "poisson", "coding": "graded"}, "input", "--input isi"),
    ],
)
def test_a_named_coding_warns_with_advice_that_fits(net, options, kind, advice):
    assert diagnosed(net, X, **options).cause.kind == kind
    with pytest.warns(SnnkitWarning, match=f"first diverges at layer 'hidden'.*{advice}"):
        convert(net, X, **{"coding": "rate"} | options)


def test_a_fault_deep_in_a_network_is_traced_to_its_layer():
    net = chain("a", "b", "c", "lifted", "lowered", "f")
    net.lifted.bias.data += 100  # the signal is now less than one spike in 64
    net.lowered.bias.data -= 100
    with pytest.raises(
        ConversionError, match=r"layer 'lowered'.*from an error in 'lifted'.*too coarse"
    ):
        convert(net, UNIFORM, steps=64)


def test_weights_that_round_away_are_found():
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    net[0].weight.data, net[0].bias.data = torch.eye(8), torch.zeros(8)
    net[0].weight.data[1:5] = net[0].weight.data[0]
    # Huge weights on five copies of one input cancel, and leave no bits for those that matter.
    net[2].weight.data, net[2].bias.data = torch.eye(8), torch.zeros(8)
    net[2].weight.data[:, :5] = torch.tensor([91e3, -37e3, 23e3, -61e3, -16e3])
    cause = diagnosed(net, UNIFORM, coding="graded").cause
    assert (cause.kind, cause.layer) == ("weights", "2")


def test_an_outlier_is_the_cause_of_the_coarseness_that_it_brings(net):
    x = X.copy()
    x[5] *= 1e5
    with pytest.warns(SnnkitWarning, match=r"first diverges.*leave out the outlier \(sample 5"):
        convert(net, x, coding="graded")


def test_near_exact_outputs_on_few_samples_ask_for_more(net):
    with pytest.raises(ConversionError, match="near exact, but too few samples") as raised:
        convert(net, X[Y == 0], steps=32)
    assert "diverges" not in str(raised.value)


def test_ranges_fitted_to_few_samples_ask_for_more(net):
    with pytest.raises(ConversionError, match="clip at one spike a step; give more samples"):
        convert(net, X[:32], steps=64)


def test_overflows_are_counted_and_blamed(net):
    found = diagnosed(net, X, steps=256)
    assert not any(layer.overflows for layer in found.layers)
    cramped = fit(found.bench.layers, found.bench.data, found.best.coding, headroom=0.05)
    found = replace(found, best=replace(found.best, fit=cramped), tolerance=0)
    assert found.layers[1].overflows
    assert layerwise.full_scale_overflows(cramped, found.bench.data)["hidden"]
    assert found.cause.kind == "overflow"


def test_a_dnn_at_chance_is_warned_of_though_its_copy_is_good(net):
    with pytest.warns(SnnkitWarning, match=r"the DNN itself scores.*--mean"):
        model = convert(net, (X, Y), coding="graded", mean=5)
    assert model.provenance["within_tolerance"]


def test_a_sound_conversion_gives_no_warning_and_examines_nothing(net, monkeypatch):
    monkeypatch.delattr("snnkit.conversion.diagnosis.examine")
    lopsided = np.r_[np.flatnonzero(Y == 0).repeat(10), np.flatnonzero(Y)[:40]]
    with warnings.catch_warnings():
        warnings.simplefilter("error", SnnkitWarning)
        convert(net, (X, Y))
        convert(net, (X[lopsided], Y[lopsided]), coding="graded", tolerance=5)


@pytest.mark.parametrize(
    "options",
    [{"steps": 8}, {"coding": "graded"}, {"coding": "sigma-delta"}]
    + [{"coding": c, "input": "first-spike", "steps": 8} for c in ("rate", "graded")],
    ids=str,
)
def test_the_last_layers_figures_are_those_of_the_models_outputs(net, options, monkeypatch):
    monkeypatch.setattr(layerwise, "_RECORDED_VALUES", 200)  # a sample and a few steps at a time
    found = diagnosed(net, X[:64], **options)
    x = found.examined.samples()
    wanted, got = net(torch.from_numpy(x)).detach().numpy(), found.best.fit.model.outputs(x)
    last = found.layers[-1]
    assert last.error == pytest.approx(np.linalg.norm(got - wanted) / np.linalg.norm(wanted), 1e-3)
    assert last.correlation == pytest.approx(np.corrcoef(got.ravel(), wanted.ravel())[0, 1], 1e-4)
    assert found.layers[0].error < 0.1


def test_clipped_dead_and_unused_neurons_are_counted():
    net = chain("a")
    net.a.bias.data[:3] = -2
    clipping = diagnosed(net, UNIFORM, steps=16, dthir=0.5).layers[1]
    assert (clipping.clipped, clipping.dead, clipping.unused) == (5, 0, 3)
    starved = diagnosed(net, UNIFORM, steps=2, dthir=64, reset="hard").layers[1]
    assert (starved.clipped, starved.dead, starved.unused) == (0, 5, 3)


@pytest.mark.parametrize("task", ["auto", "regression"])
def test_three_samples_are_blamed_and_not_the_weights(task):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
    found = diagnosed(net, UNIFORM[:3], coding="graded", task=task)
    assert found.explanation().endswith(
        "too few samples are held out to prove it; give more samples"
    )


def test_no_layer_is_blamed_for_an_output_that_hardly_varies():
    net = chain("a")
    net.a.bias.data += 1e3
    found = diagnosed(net, UNIFORM, coding="graded", task="regression")
    assert not found.passes
    assert (found.cause.kind, found.cause.layer) == ("spread", None)
