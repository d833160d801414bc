import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from random_dnns import Forward, random_dnn
from torch import nn

import snnkit
from snnkit.cli.deploy import deploy
from snnkit.cli.evaluate import evaluate
from snnkit.conversion.calibration import calibrate
from snnkit.conversion.coding import Coding
from snnkit.conversion.dnn import read_dnn
from snnkit.conversion.finetuning import finetune
from snnkit.conversion.fitting import fit
from snnkit.conversion.lowering import lower
from snnkit.conversion.tasks import task_of
from snnkit.conversion.trials import Bench
from snnkit.datasets import load_data
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.model import PixelClasses, Values

RNG = np.random.default_rng(0)
X = RNG.random((160, 1, 8, 8), np.float32)
IMAGE = (3, 8, 8)


def answers(dnn):
    with torch.no_grad():
        return dnn(torch.tensor(X)).numpy().astype(np.float64)


def task(shape, y=None, asked="auto", **options):
    return task_of(asked, shape, load_data(X if y is None else (X, y)), **options)


@pytest.fixture(scope="module")
def regressor():
    """Its outputs are in unlike units, and one has a large offset."""
    torch.manual_seed(0)
    dnn = nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 3)).eval()
    with torch.no_grad():
        dnn[3].weight *= torch.tensor([[100.0], [1], [0.1]])
        dnn[3].bias[:] = torch.tensor([0, 300, 0])
    y = answers(dnn) + np.random.default_rng(1).normal(size=(len(X), 3)) * [1, 0.01, 0.001]
    return dnn, y, snnkit.convert(dnn, (X, y))


@pytest.fixture(scope="module")
def segmenter():
    torch.manual_seed(0)
    dnn = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 3, 3, padding=1))
    with torch.no_grad():
        dnn[2].bias -= dnn(torch.tensor(X)).mean((0, 2, 3))
    masks = answers(dnn.eval()).argmax(1).astype(np.uint8)
    masks[:, :2], masks[:, -1] = 0, 255
    return dnn, masks, snnkit.convert(dnn, (X, masks))


@pytest.mark.parametrize(
    ("shape", "y", "name"),
    [
        ((10,), None, "classification"),
        ((10, 1, 1), None, "classification"),
        ((10,), np.arange(160.0) % 10, "classification"),
        ((1,), RNG.random(160), "regression"),
        (IMAGE, None, "segmentation"),
        (IMAGE, RNG.integers(3, size=(160, 8, 8)), "segmentation"),
        (IMAGE, np.eye(3)[RNG.integers(3, size=(160, 8, 8))], "segmentation"),
        (IMAGE, RNG.random((160, *IMAGE)), "regression"),
        ((1, 8, 8), 255 * RNG.integers(2, size=(160, 8, 8)), "segmentation"),
        ((1, 8, 8), RNG.integers(256, size=(160, 8, 8)), "regression"),
    ],
)
def test_the_output_and_the_labels_suggest_the_task(shape, y, name):
    found = task(shape, y)
    assert found.name == name
    found.labelled(load_data(X if y is None else (X, y)))


@pytest.mark.parametrize(
    ("asked", "shape", "y", "cause"),
    [
        ("detection", (3,), None, "task must be one of"),
        ("segmentation", (3,), None, "needs an image"),
        ("classification", (1,), RNG.random(160), "whole numbers.*--task regression"),
        ("auto", (1,), np.arange(160), "label 159.*--task regression"),
        ("auto", (3,), RNG.random((160, 2)), r"values of shape \(3,\).*\(2,\)"),
        ("auto", IMAGE, np.full((160, 8, 8), 3), "label 3, but the model has 3"),
        ("auto", IMAGE, np.ones((160, 4, 4), int), r"masks of shape \(8, 8\)"),
        ("segmentation", IMAGE, RNG.random((160, 8, 8)), "fractions"),
    ],
)
def test_labels_that_do_not_suit_the_task_are_refused(asked, shape, y, cause):
    with pytest.raises((DataError, OptionError), match=cause):
        task(shape, y, asked).labelled(load_data((X, y)))


@pytest.mark.parametrize("asked", ["auto", "regression"])
@pytest.mark.parametrize(("scale", "offset"), [([1000, 1], 0), (1, [0, 1000])])
def test_neither_units_nor_an_offset_hide_an_error(asked, scale, offset):
    signal, noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    dnn, judge = signal * scale + offset, task((2,), asked=asked).compare
    assert judge(dnn, dnn + noise * [0, 0.012], None).loss_bound > 0.005
    assert judge(dnn, dnn + noise * [0, 0.001], None).loss_bound < 0.005


def test_constant_outputs_are_judged_too():
    dnn = np.random.default_rng(0).normal(size=(100, 3)) * [1, 0, 0] + [0, 5, 0]
    judge = task((3,), asked="regression").compare
    assert judge(dnn, dnn + 0.001, None).loss_bound < 0.005
    assert [judge(dnn, dnn + 0.1 * row, None).worst_output for row in np.eye(3)] == [0, 1, 2]


def test_an_unlabelled_image_holds_its_values_and_its_decisions():
    dnn, noise = np.random.default_rng(0).normal(size=(2, 50, *IMAGE))
    judge = task(IMAGE).compare
    scaled = judge(dnn, dnn * 1.05, None)
    assert scaled.agreement == 1
    assert scaled.loss_bound > 0.02
    tied = dnn[:, :1] + 0.001 * dnn
    flipped = judge(tied, tied + 0.001 * noise, None)
    assert flipped.output_error < 0.002
    assert flipped.loss_bound > 0.1
    assert judge(dnn, dnn + 0.002 * noise, None).loss_bound < 0.005


def test_losing_a_small_class_fails_though_nearly_all_pixels_agree():
    masks = np.zeros((50, 32, 32), int)
    masks[:, 0, :2] = 1
    dnn = masks[:, None] - 0.5
    result = task((1, 32, 32)).compare(dnn, np.minimum(dnn, -0.1), masks)
    assert result.agreement > 0.99
    assert (result.dnn_iou, result.iou, result.loss_bound) == (1, 0, 1)


def test_an_exact_task_holds_values_only_where_there_are_no_labels():
    labels = np.arange(160) % 10
    dnn = 10 * np.eye(10)[labels] + np.random.default_rng(0).normal(size=(160, 10))
    assert task((10,)).compare(dnn, dnn * 0.98, None).loss_bound < 0.005
    assert task((10,), exact=True).compare(dnn, dnn * 0.98, None).loss_bound > 0.005
    assert task((10,), labels, exact=True).compare(dnn, dnn * 0.98, labels).loss_bound < 0.005


def test_a_regressor_keeps_each_output_and_scores_as_numpy_does(regressor):
    dnn, y, model = regressor
    wanted, got = answers(dnn), model.predict(X)
    assert model.provenance["task"] == "regression"
    assert (np.sqrt(np.square(got - wanted).mean(0)) < 0.01 * wanted.std(0)).all()
    result = snnkit.evaluate(model, (X, y))
    assert result.rmse == pytest.approx(np.sqrt(np.square(got - y).mean()))
    assert result.rmse_by_output == pytest.approx(np.sqrt(np.square(got - y).mean(0)))


@pytest.mark.parametrize("asked", ["auto", "regression"])
def test_standardised_outputs_keep_a_faint_one_beside_a_large_one(regressor, asked):
    dnn = nn.Sequential(*regressor[0], nn.BatchNorm1d(3)).eval()
    with torch.no_grad():
        dnn[4].weight[:], dnn[4].bias[:] = torch.tensor([[1000, 1, 0.001], [0, 500, 0]])
    graph = read_dnn(dnn, X.shape[1:])
    data = calibrate(load_data(X), graph.input_shape, lower(graph), mean=None, std=None, seed=0)
    goal, graph = task((3,), asked=asked).standardised(graph, data)
    bench = Bench(graph, lower(graph), data, goal)
    trial = bench.refined(
        bench.attempt(Coding("graded")), lambda t: t.comparison.loss_bound < 0.005
    )
    wanted, got = answers(dnn), goal.read_out(trial.fit.model).outputs(X)
    assert trial.comparison.loss_bound < 0.005
    assert (np.sqrt(np.square(got - wanted).mean(0)) < 0.01 * wanted.std(0)).all()


@pytest.mark.parametrize(
    ("name", "kind"), [("regressor", "regression"), ("segmenter", "segmentation")]
)
def test_finetuning_lowers_the_task_s_own_loss(name, kind, request):
    graph = read_dnn(request.getfixturevalue(name)[0], X.shape[1:])
    layers, options = lower(graph), {"mean": None, "std": None, "seed": 0, "finetune": True}
    samples = np.random.default_rng(0).random((1600, 1, 8, 8), np.float32)
    data = calibrate(load_data(samples), graph.input_shape, layers, **options)
    goal, graph = task(graph.output.shape, asked=kind).standardised(graph, data)
    start = fit(lower(graph), data, Coding("rate", 4, "hard"), 2)
    stages, _ = finetune(start, graph, data, 10, None, goal)
    wanted, got = data.answers(graph, data.set_aside), start.model.outputs(data.set_aside)
    if kind == "regression":
        loss = np.mean(np.square(got - wanted) / data.answers(graph, data.taught).var(0))
        assert stages[0].loss == pytest.approx(loss, rel=1e-3)
    assert stages[-1].loss < stages[0].loss


def test_a_segmenter_keeps_its_pixels_and_scores_as_numpy_does(segmenter):
    dnn, masks, model = segmenter
    got = model.predict(X)
    assert np.mean(got == answers(dnn).argmax(1)) > 0.98
    got, wanted = got[masks != 255], masks[masks != 255]
    each = [
        ((got == c) & (wanted == c)).sum() / ((got == c) | (wanted == c)).sum() for c in range(3)
    ]
    result = snnkit.evaluate(model, (X, masks))
    assert result.iou_by_class == pytest.approx(each)
    assert result.iou == pytest.approx(np.mean(each))


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("pixels", [(8, 8), (64,)])
def test_a_segmenter_may_give_its_classes_last(segmenter, pixels, labelled):
    dnn, masks, _ = segmenter
    last = nn.Sequential(dnn, Forward(lambda x: x.movedim(1, -1).reshape(-1, *pixels, 3)))
    data = (X, masks.reshape(-1, *pixels)) if labelled else X
    got = snnkit.convert(last, data, coding="graded").predict(X)
    assert np.mean(got == answers(last).argmax(-1)) > 0.98


@pytest.mark.parametrize("seed", [3, 5, 6, 7, 22, 35])
def test_an_untrained_network_whose_outputs_hardly_vary_converts(seed):
    dnn, shape = random_dnn(seed)
    x = np.random.default_rng(0).random((128, *shape), np.float32)
    wanted = dnn[:-1](torch.tensor(x)).detach().numpy()
    got = snnkit.convert(dnn, x).outputs(x)
    assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)


def test_an_untrained_segmenter_converts_with_a_warning():
    torch.manual_seed(0)
    body = [part for _ in range(7) for part in (nn.Conv2d(8, 8, 3, padding=1), nn.ReLU())]
    dnn = nn.Sequential(nn.Conv2d(1, 8, 1), *body, nn.Conv2d(8, 3, 1))
    with pytest.warns(SnnkitWarning, match="an output varies too little"):
        model = snnkit.convert(dnn, X)
    assert model.outputs(X) == pytest.approx(answers(dnn), abs=1e-3)


def test_a_last_reshape_makes_an_image_of_flat_neurons():
    torch.manual_seed(0)
    dnn = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.Unflatten(1, (2, 4, 4))).eval()
    assert np.mean(snnkit.convert(dnn, X).predict(X) == answers(dnn).argmax(1)) > 0.99


def test_a_lone_channel_is_a_logit_whose_background_does_not_count():
    readout = PixelClasses(shape=(1, 1, 5))
    found = readout.decide(np.array([[[[1.0, 2, -1, -1, -1]]]]))
    assert readout.overall(readout.tally(found, np.array([[[255, 0, 255, 0, 0]]]))[0]) == 1 / 3


@pytest.mark.parametrize(("name", "kind"), [("regressor", Values), ("segmenter", PixelClasses)])
def test_binary_input_is_read_from_the_last_step(name, kind, request):
    dnn, y, _ = request.getfixturevalue(name)
    model = snnkit.convert(dnn, (X, y), coding="graded", input="isi", steps=32, tolerance=50)
    wanted = answers(dnn)
    assert isinstance(model.readout, kind)
    assert np.abs(model.outputs(X) - wanted).mean() < 0.2 * wanted.std(0).mean()


@pytest.mark.parametrize(
    ("name", "metric", "key"), [("regressor", "rmse", "values"), ("segmenter", "iou", "mask")]
)
def test_the_commands_run_a_saved_model(name, metric, key, request, tmp_path):
    _, y, model = request.getfixturevalue(name)
    file, data, image = (str(tmp_path / part) for part in ("net.h5", "data.npz", "one.png"))
    model.save(file)
    assert snnkit.load(file) == model
    np.savez(data, x=X, y=y)
    Image.fromarray((X[0, 0] * 255).astype(np.uint8)).save(image)

    def run(command, *arguments):
        return CliRunner().invoke(command, [file, *arguments], catch_exceptions=False).stdout

    score = snnkit.evaluate(model, (X, y)).score
    assert json.loads(run(evaluate, data, "--json"))[metric] == pytest.approx(score)
    assert (f"{score:.4g}" if metric == "rmse" else f"{score:.2%}") in run(evaluate, data)
    line = run(deploy, image, "--backend", "engine", "--json").splitlines()[0]
    assert json.loads(line)[key] == model.predict(image)[0].tolist()
    assert key in run(deploy, image, "--backend", "engine").splitlines()[0]
    with pytest.raises(OptionError, match="attacks need a classifier"):
        snnkit.evaluate(model, (X, y), attack="dash")
