import json
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from click.testing import CliRunner
from digits import UNSEEN, X, trained
from torch import nn

import snnkit
from snnkit.cli import main
from snnkit.conversion import convert, finetuning, pipeline, trials
from snnkit.errors import DataError, OptionError
from snnkit.training import Trainable


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(54, 24), nn.ReLU(), nn.Linear(24, 10)),
    )
    return trained(net)


def divergence(model, net):
    """Of the model's class probabilities from the DNN's, on samples that it never met."""
    theirs = net(torch.from_numpy(UNSEEN)).detach().log_softmax(1)
    ours = torch.from_numpy(model.outputs(UNSEEN)).log_softmax(1)
    return float((theirs.exp() * (theirs - ours)).sum(1).mean())


def overflows(model):
    counts = snnkit.Engine(model.network).run(model.encoder(X)).counts
    return sum(int(n.sum()) for n in counts.overflows.values())


@pytest.mark.parametrize(
    "options",
    [
        {"coding": "rate", "steps": 2},
        {"coding": "rate", "steps": 4, "reset": "hard"},
        {"coding": "rate", "steps": 4, "input": "first-spike"},
    ],
    ids=str,
)
def test_a_coarse_network_comes_closer_to_its_dnn_without_labels(net, options):
    plain, tuned = convert(net, X, **options), convert(net, X, finetune=8, **options)
    assert divergence(tuned, net) < 0.9 * divergence(plain, net)
    assert tuned.provenance["finetuning"]["epochs"] == 8
    assert "finetuning" not in plain.provenance
    assert not overflows(tuned)


def test_a_network_that_counts_its_input_learns_from_its_last_step(net):
    model = convert(net, X, coding="graded", steps=2, input="isi", finetune=8)
    record = model.provenance["finetuning"]
    assert record["loss"] < record["loss_before"]
    assert model.provenance["output_error"] < 0.2


def test_graded_coding_stays_near_exact_on_faint_input(net):
    model = convert(net, X, coding="graded", finetune=2)
    for images in (UNSEEN, UNSEEN / 20):
        wanted = net(torch.from_numpy(images)).detach().numpy()
        assert np.linalg.norm(model.outputs(images) - wanted) < 0.02 * np.linalg.norm(wanted)


def test_training_that_does_harm_is_thrown_away(net, monkeypatch):
    monkeypatch.setattr(finetuning, "_LR", 100)
    model = convert(net, X, coding="rate", steps=8, finetune=1)
    record = model.provenance["finetuning"]
    assert (record["best_epoch"], record["loss"]) == (0, record["loss_before"])
    assert model.provenance["agreement"] > 0.9


def test_an_epoch_that_overflows_gives_way_to_the_one_before(net, monkeypatch):
    def with_an_overflowing_best(*arguments):
        stages, epochs = finetuning.finetune(*arguments)
        twin = Trainable(stages[-1].model.network)
        for neurons in twin.neurons:
            neurons.bias.data -= 1e6
        broken = replace(stages[-1].model, network=twin.to_network())
        assert overflows(broken)
        return [*stages, finetuning.Stage(epochs + 1, 0.0, broken)], epochs + 1

    monkeypatch.setattr(trials, "finetune", with_an_overflowing_best)
    model = convert(net, X, coding="rate", steps=4, reset="hard", finetune=8)
    assert 1 <= model.provenance["finetuning"]["best_epoch"] <= 8
    assert not overflows(model)


def test_the_samples_that_teach_pick_the_epoch_and_judge_are_apart(net, monkeypatch):
    seen, bench = [], pipeline.Bench
    monkeypatch.setattr(pipeline, "Bench", lambda *parts: seen.append(parts[2]) or bench(*parts))
    convert(net, X[:200], coding="graded", finetune=1)
    data = seen[0]
    taught, set_aside, held_out, fitted = (
        {image.tobytes() for image in part}
        for part in (
            *(p.samples() for p in (data.taught, data.set_aside, data.held_out)),
            data.fitted,
        )
    )
    assert (len(taught), len(set_aside), len(held_out)) == (125, 25, 50)
    assert len(taught | set_aside | held_out) == 200
    assert fitted <= taught


def test_a_regressor_keeps_its_units():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
    net[-1].weight.data *= 1e4
    wanted = net(torch.from_numpy(UNSEEN)).detach().numpy()
    plain, tuned = (
        np.linalg.norm(convert(net, X, steps=2, coding="rate", finetune=n).outputs(UNSEEN) - wanted)
        for n in (0, 4)
    )
    assert tuned < 1.05 * plain


@pytest.mark.parametrize("epochs", [-1, 1.5, "yes", None])
def test_a_bad_number_of_epochs_is_refused(net, epochs):
    with pytest.raises(OptionError, match="finetune must be"):
        convert(net, X, finetune=epochs)


def test_too_few_samples_are_refused(net):
    with pytest.raises(DataError, match="at least 32 samples, got 20"):
        convert(net, X[:20], coding="graded", finetune=True)


@pytest.mark.parametrize(("flags", "epochs"), [("--finetune", 30), ("--finetune --epochs 2", 2)])
def test_the_command_fine_tunes(tmp_path, monkeypatch, flags, epochs):
    monkeypatch.chdir(tmp_path)
    weights = ",".join(map(str, np.random.default_rng(0).normal(size=8).round(3)))
    text = f"""<ir_version: 8, opset_import: ["" : 13]> net (float[N, 4] x) => (float[N, 2] y)
        <float[4, 2] w = {{{weights}}}> {{ h = MatMul(x, w) y = Relu(h) }}"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    np.save("x.npy", X.reshape(-1, 64)[:64, 18:22])
    command = f"convert net.onnx --calibrate x.npy -o net.h5 --coding rate --steps 2 {flags}"
    assert f"for {epochs} epochs" in CliRunner().invoke(main, command).stdout
    facts = json.loads(CliRunner().invoke(main, f"{command} --json").stdout)
    assert facts["finetuning"] == snnkit.load("net.h5").provenance["finetuning"]
