import numpy as np
import pytest
import torch
from digits import LABELS, UNSEEN, X, Y, trained
from PIL import Image
from sklearn.datasets import load_breast_cancer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import snnkit
from snnkit.conversion import convert
from snnkit.errors import ConversionError, DataError, OptionError, SnnkitWarning
from snnkit.network import LIF, Graded, SoftResetIF


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 10)),
    )
    return trained(net)


def logits(net, x):
    return net(torch.from_numpy(x)).detach().numpy()


def agreement(model, net):
    return np.mean(model.predict(UNSEEN) == logits(net, UNSEEN).argmax(1))


def overflows(model, x):
    counts = snnkit.Engine(model.network).run(model.encoder(x)).counts
    return sum(int(n.sum()) for n in counts.overflows.values())


def test_auto_keeps_the_cheapest_coding_within_the_tolerance(net):
    strict, loose = (convert(net, (X, Y), tolerance=t).provenance for t in (0.5, 40))
    assert (strict["coding"], loose["coding"]) == ("graded", "rate")
    assert loose["operations"] < strict["operations"]
    for facts in (strict, loose):
        passed = [c["operations"] for c in facts["candidates"] if c["within_tolerance"]]
        assert facts["operations"] == min(passed)
        assert facts["fitted_samples"] + facts["held_out_samples"] == len(X)


@pytest.mark.parametrize("tolerance", [0.5, 5])
def test_a_candidate_that_auto_skips_would_have_failed_or_cost_more(net, tolerance):
    facts = convert(net, X, tolerance=tolerance).provenance
    tried = {c["steps"] for c in facts["candidates"] if c["coding"] == "rate"}
    for steps in {1, 2, 4, 8, 16, 32} - tried:
        rate = convert(net, X, coding="rate", steps=steps, tolerance=tolerance).provenance
        assert not rate["within_tolerance"] or rate["operations"] > facts["operations"]


@pytest.mark.parametrize("seed", range(5))
def test_a_hundred_samples_are_enough(net, seed):
    model = convert(net, (X, Y), limit=100, seed=seed)
    assert agreement(model, net) >= 0.99


def test_auto_fails_and_names_the_first_layer_that_diverges():
    torch.manual_seed(0)
    net = nn.Sequential()
    for name in ("sound", "faint", "last"):
        net.add_module(name, nn.Linear(16, 16))
        net.add_module(f"{name}_relu", nn.ReLU())
    # The signal rides on so large a bias that a count of 64 spikes cannot show it.
    net.faint.bias.data += 100
    net.last.bias.data -= 100 * net.last.weight.data.sum(1)
    x = np.random.default_rng(0).normal(size=(400, 16))
    cause = r"99% agreement.*first diverges at layer 'last'.*--coding rate"
    with pytest.raises(ConversionError, match=cause):
        convert(net, x, steps=64)


def test_a_named_coding_is_built_with_its_loss_shown(net):
    facts = convert(net, (X, Y), coding="rate", steps=1).provenance
    assert (facts["coding"], facts["steps"], facts["within_tolerance"]) == ("rate", 1, False)
    assert facts["accuracy"] < facts["dnn_accuracy"]


def test_rate_coding_alone_finds_the_fewest_steps(net):
    *failed, last = convert(net, (X, Y), coding="rate", tolerance=3).provenance["candidates"]
    assert last["within_tolerance"]
    assert [c["within_tolerance"] for c in failed] == [False] * (last["steps"].bit_length() - 1)


@pytest.mark.parametrize(("reset", "kind", "steps"), [("soft", SoftResetIF, 12), ("hard", LIF, 64)])
def test_hidden_layers_send_binary_spikes(net, reset, kind, steps):
    model = convert(net, X, coding="rate", steps=steps, reset=reset)
    _, *hidden, output = (p.neuron for p in model.network.populations)
    assert all(type(neuron) is kind for neuron in hidden)
    assert isinstance(output, Graded)
    assert model.steps == steps
    assert agreement(model, net) > 0.97


@pytest.mark.parametrize("steps", [256, 1024])
def test_long_durations_stay_accurate(net, steps):
    assert convert(net, X[:200], coding="rate", steps=steps).provenance["output_error"] < 0.03


def test_dthir_divides_the_firing_rate(net):
    def spikes(dthir):
        model = convert(net, X[:200], coding="rate", steps=64, dthir=dthir)
        return snnkit.Engine(model.network).run(model.encoder(UNSEEN)).counts.spikes["0"].sum()

    assert spikes(2) / spikes(8) == pytest.approx(4, rel=0.1)


def test_mean_and_std_leave_the_padding_at_zero(net):
    model = convert(net, X * 4 + 10, coding="graded", mean=10, std=4)
    assert model.outputs(UNSEEN * 4 + 10) == pytest.approx(logits(net, UNSEEN), abs=0.3)


@pytest.mark.parametrize("reset", ["soft", "hard"])
def test_steady_inhibition_does_not_wrap(reset):
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    net[0].weight.data, net[0].bias.data = -50 * torch.eye(4), torch.ones(4)
    x = np.random.default_rng(0).random((100, 4))
    model = convert(net, x, coding="rate", steps=1024, reset=reset)
    assert overflows(model, 1.5 * x) == 0


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_that_fitting_missed_does_not_overflow(net, seed):
    x = X[:64].copy()
    x[7] = 12
    assert overflows(convert(net, x, coding="rate", steps=64, seed=seed), x) == 0


def test_graded_coding_follows_the_dnn_on_data_in_smaller_units(net):
    model = convert(net, X * 255, coding="graded")
    with pytest.warns(SnnkitWarning, match="calibrated on 0 to 255"):
        accuracy = snnkit.evaluate(model, (UNSEEN, LABELS[1200:])).accuracy
    assert accuracy == pytest.approx(np.mean(logits(net, UNSEEN).argmax(1) == LABELS[1200:]), 0.01)


@pytest.mark.parametrize(
    ("options", "calibrated", "given"),
    [({"steps": 8}, 255, 1), ({"steps": 8}, 1, 16), ({"coding": "graded"}, 1, 255)],
)
def test_evaluate_refuses_units_that_the_network_cannot_follow(net, options, calibrated, given):
    model = convert(net, X[:200] * calibrated, **{"coding": "rate"} | options)
    with pytest.raises(DataError, match="convert again with calibration data in these units"):
        snnkit.evaluate(model, (X * given, Y))


@pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")
def test_dark_samples_are_not_taken_for_other_units(net):
    model = convert(net, X[:200], coding="rate", steps=8)
    dark = X[:600] / 255
    assert len(model.predict(dark[:1])) == len(model.predict(0 * dark[:1])) == 1
    assert snnkit.evaluate(model, (np.concatenate([dark, X[600:]]), Y)).samples == len(X)


@pytest.mark.parametrize("options", [{"coding": "graded"}, {"coding": "rate", "steps": 128}])
def test_features_in_unlike_units_convert_as_well_as_standardised_ones(options):
    x = load_breast_cancer().data.astype(np.float32)
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(30, eps=1e-12, momentum=1)
    norm(torch.from_numpy(x))
    net = nn.Sequential(norm, nn.Linear(30, 32), nn.ReLU(), nn.Linear(32, 2)).eval()
    model = convert(net, x, **options)
    standardised = convert(net[1:], x, mean=x.mean(0), std=x.std(0), **options)
    assert model.provenance["output_error"] < 1.1 * standardised.provenance["output_error"] + 0.005
    assert model.encoder.random_spikes(4, np.random.default_rng(0)).any()


def test_wide_sums_keep_their_headroom():
    net = nn.Linear(2000, 2)
    nn.init.uniform_(net.weight, 0.9, 1)
    x = np.random.default_rng(0).random((64, 2000))
    assert overflows(convert(net, x, coding="graded"), 3 * x) == 0


@pytest.mark.parametrize("seed", range(3))
def test_one_sample_in_other_units_does_no_harm(net, seed):
    x = X.copy()
    x[5] *= 255
    model = convert(net, x, coding="graded", tolerance=5, seed=seed)
    assert model.encoder.span == (0, 1)
    assert agreement(model, net) >= 0.99


def test_an_outlier_that_does_harm_is_named(net):
    x = X.copy()
    x[5] *= 1e5
    with pytest.raises(ConversionError, match="sample 5 reaches"):
        convert(net, x)


@pytest.mark.parametrize("count", [2, 3, 16])
def test_a_named_coding_is_built_from_few_samples(net, count):
    assert agreement(convert(net, X[:count], coding="graded"), net) >= 0.99
    assert agreement(convert(net, X[:count], coding="rate", steps=64), net) > 0.5


@pytest.mark.parametrize("size", [10, 16])
@pytest.mark.parametrize("shape", [(1, 8, 8), (64,)])
def test_a_list_of_batches_gives_the_same_model(net, size, shape):
    net = net if len(shape) > 1 else nn.Linear(64, 3)
    x = torch.from_numpy(X[:100]).reshape(100, *shape)
    first = convert(net, x, coding="graded")
    for data in (list(x.split(size)), list(DataLoader(TensorDataset(x), size))):
        assert convert(net, data, coding="graded") == first


def test_dead_and_constant_channels_do_no_harm():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
    net[1].weight.data[:3] *= torch.tensor([[0], [0], [1e-12]])
    net[1].bias.data[:4] = torch.tensor([0, 5, 1, -100])
    for options in ({"coding": "graded"}, {"coding": "rate", "steps": 64}):
        outputs = convert(net, X, **options).outputs(UNSEEN)
        assert np.abs(outputs - logits(net, UNSEEN)).mean() < 0.01


def test_every_form_of_the_same_data_gives_the_same_model(net, tmp_path):
    x, y = X[:100], Y[:100]
    np.savez(tmp_path / "digits.npz", x=x, y=y)
    tensors = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    shaped = [(v, y) for v in (x[:, 0], x.reshape(100, 64), np.moveaxis(x, 1, 3))]
    first = convert(net, (x, y), coding="graded")
    for data in (*shaped, tensors, DataLoader(tensors, 16), tmp_path / "digits.npz"):
        assert convert(net, data, coding="graded") == first


def test_folder_names_become_class_names(net, tmp_path):
    for index, (image, label) in enumerate(zip(X[:100], Y[:100], strict=True)):
        (folder := tmp_path / "abcdefghij"[label]).mkdir(exist_ok=True)
        Image.fromarray(np.uint8(image[0] * 255)).save(folder / f"{index}.png")
    model = convert(net, tmp_path, coding="graded")
    assert model.class_names == tuple("abcdefghij")
    assert model.provenance["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((99, 8, 8)), "every value in the calibration data is 0"),
        (np.concatenate([X, np.full_like(X[:1], np.nan)]), "NaN"),
        (X[:31], "at least 32 samples, got 31"),
        (X[:1].repeat(50, 0), "all alike"),
        (X[:, :, :5], r"shape \(1, 5, 8\)"),
        ((X, Y + 1), "label 10"),
    ],
)
def test_bad_calibration_data_is_refused(net, data, cause):
    with pytest.raises((DataError, ConversionError), match=cause):
        convert(net, data)


def test_an_unsupported_operator_is_named_whatever_the_layout():
    with pytest.raises(ConversionError, match="Tanh"):
        convert(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh()), X.reshape(-1, 64))


@pytest.mark.parametrize(
    "options",
    [
        *({"coding": "burst"}, {"reset": "none"}, {"steps": 0}, {"steps": 2.5}, {"steps": 10**6}),
        *({"dthir": 0}, {"tolerance": -1}, {"tolerance": np.nan}, {"std": 0}, {"seed": -1}),
        *({"seed": None}, {"limit": 100.0}, {"coding": "graded", "steps": 8}),
    ],
)
def test_bad_options_are_refused(net, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        convert(net, X, **options)


@pytest.mark.parametrize("offset", [100, 1000])
def test_a_bias_that_cancels_a_large_offset_fits_its_field(offset):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    net[0].bias.data += offset
    net[2].bias.data -= offset * net[2].weight.data.sum(1)
    x = np.random.default_rng(0).random((64, 8), np.float32)
    assert convert(net, x, coding="graded").outputs(x) == pytest.approx(logits(net, x), abs=0.02)
