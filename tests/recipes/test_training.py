"""`snnkit train` from end to end, on small recipes."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from click.testing import CliRunner
from tensorboardX.proto.event_pb2 import Event

import snnkit
from snnkit.cli import main
from snnkit.datasets.simulator import simulated, write_simulated
from snnkit.errors import SnnkitError, TrainingError
from snnkit.filters import apply, chain
from snnkit.recipes.reading import read_recipe
from snnkit.recipes.samples import open_samples

RECIPE = """
encoder = "bins:size=120x100,resize=12x10,steps=4,bin=10ms"
layers = ["conv:channels=4", "dense"]
neuron.rate = 0.3
training = {epochs = 3, batch_size = 4, lr = 0.01, validation = 0.25}
augment = {flip = true, window = true}
"""
IMAGES = np.random.default_rng(0).random((12, 6, 6), np.float32), np.arange(12) % 2


@pytest.fixture(scope="module")
def cars(tmp_path_factory):
    write_simulated("cars", folder := tmp_path_factory.mktemp("data") / "cars", 24)
    return folder


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "small.toml").write_text(RECIPE)
    return tmp_path / "small.toml"


def command(*words):
    return CliRunner().invoke(main, ["train", *map(str, words)])


def logged(folder):
    """Read TensorBoard's records: a length and its checksum, then an event and its checksum."""
    (path,), scalars = folder.iterdir(), defaultdict(dict)
    with path.open("rb") as file:
        while head := file.read(12):
            event = Event.FromString(file.read(struct.unpack("<QI", head)[0] + 4)[:-4])
            for value in event.summary.value:
                scalars[value.tag][event.step] = value.simple_value
    return scalars


def test_the_command_writes_a_model_and_a_log(recipe, cars, tmp_path):
    out, logs = tmp_path / "m.h5", tmp_path / "logs"
    result = command(recipe, cars, "-o", out, "--logdir", logs, "--json")
    facts, scalars = json.loads(result.stdout), logged(logs)
    assert facts == snnkit.load(out).provenance
    assert result.stderr.count("Epoch ") == 3
    for tag, key in {"loss": "loss", "validation": "score", "lr": "lr"}.items():
        assert scalars[tag] == pytest.approx({e["number"]: e[key] for e in facts["history"]})
    assert scalars["activity/conv1"][3] == pytest.approx(facts["history"][2]["activity"]["conv1"])
    assert {path.name for path in tmp_path.iterdir()} == {"small.toml", "m.h5", "logs"}


@pytest.mark.parametrize(("validation", "curves"), [(0.25, 4), (0, 3)])
def test_the_report_draws_the_curves(recipe, cars, tmp_path, validation, curves):
    out, page = tmp_path / "<b>.h5", tmp_path / "m.html"
    command(recipe, cars, "-o", out, "--report", page, f"--set=training.validation={validation}")
    assert f"that of epoch {snnkit.load(out).provenance['best_epoch']}" in page.read_text()
    assert page.read_text().count("<img") == curves
    assert "&lt;b&gt;.h5" in page.read_text()


def test_validation_is_the_end_of_each_class_and_its_score_is_the_saved_models(recipe, cars):
    samples = open_samples(read_recipe(recipe), cars, split=None, limit=None, seed=0)
    whole = snnkit.load_data(cars, split="train")
    ends = np.sort([np.flatnonzero(whole.labels == label)[-2:] for label in (0, 1)], None)
    for held, index in zip(samples.validation.samples(), ends, strict=True):
        assert np.array_equal(held.events, whole.sample(index).events)
    assert len(samples.train) == len(whole) - 4
    model = snnkit.train(recipe, cars)
    best = max(epoch["score"] for epoch in model.provenance["history"])
    assert snnkit.evaluate(model, whole.subset(ends)).accuracy == best


def test_filters_act_in_training_and_stay_in_the_model(recipe, cars, tmp_path):
    both = ["refractory:t=20ms", "baf:s=2,t=9ms"]
    snnkit.train(recipe, cars, output=tmp_path / "m.h5", set={"filters": both[1:]}, filters=both)
    model = snnkit.load(tmp_path / "m.h5")
    assert model.filters == chain(both)
    cleaned = snnkit.load_data(cars, split="train").mapped(lambda b: [apply(both, r) for r in b])
    assert model.network == snnkit.train(recipe, cleaned).network
    assert model.network != snnkit.train(recipe, cars).network


def test_the_activity_penalty_quietens_hidden_layers(recipe, cars):
    def firing(penalty):
        model = snnkit.train(recipe, cars, set=f"training.activity_penalty={penalty}")
        return model.provenance["history"][-1]["activity"]["conv1"]

    assert firing(10) < 0.7 * firing(0)


def test_weights_start_to_change_with_the_first_small_step(recipe, cars):
    def weights(lr):
        settings = {"training.lr": lr, "training.batch_size": 99}
        return snnkit.train(recipe, cars, epochs=1, set=settings).network.connections[1].weights

    # One step of Adam is a quarter of the way from one even weight to the next.
    first = weights(0)
    scale = np.abs(first).max() / np.sqrt(6 / first.shape[1])  # shadows start at He's spread
    assert 0.05 < np.mean(weights(0.5 / scale) != first) < 0.35


def test_a_layer_that_cannot_fire_is_named_before_the_first_epoch_ends(recipe, cars):
    with pytest.raises(TrainingError, match="layer 'conv1' never fires"):
        snnkit.train(
            recipe, cars, set={"neuron.threshold": 60}, on_epoch=lambda _: pytest.fail("late")
        )


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ("cars", {"encoder": ""}, "holds events, but the recipe has no encoder"),
        ("cars", {"encoder": "bins:size=34x34,steps=4"}, "34 x 34"),
        ("cars", {"encoder": "bins:steps=4,offset=1s", "augment": {}}, "gives no spikes at all"),
        ("cars", {"encoder": "det"}, "images"),
        ("cars", {"input": "poisson:steps=4"}, "codes images, but the encoder gives spikes"),
        ("cars", {"layers.1": "dense:units=5"}, r"gives shape \(5,\), but the labels need \(2,\)"),
        ("cars", {"layers": ["dense", "pool", "dense"]}, r"layers.1 \(pool\): it needs images"),
        ("cars", {"layers.0": "conv:channels=2,kernel=11,padding=0"}, "layers.0 .*kernel"),
        ("lanes", {}, "learns classes, but .* is labelled with masks"),
        (IMAGES, {}, "holds images, .* but the recipe's is 'bins:"),
        (IMAGES, {"encoder": "", "filters": ["baf"]}, "filters act on events"),
        (IMAGES[0], {"encoder": ""}, "no labels"),
        ((IMAGES[0], 0 * IMAGES[1]), {"encoder": "", "augment": {}}, "only one class"),
        ((IMAGES[0][:, 0], IMAGES[1]), {"encoder": ""}, r"\[augment\] moves images"),
    ],
)
def test_data_that_does_not_fit_is_named(recipe, cars, data, settings, message):
    if isinstance(data, str):
        data = cars if data == "cars" else simulated(data, 2)
    with pytest.raises(SnnkitError, match=message):
        snnkit.train(recipe, data, set=settings, progress=lambda *_: pytest.fail("it trained"))


@pytest.mark.parametrize("code", ["graded", "poisson:steps=6"])
def test_images_and_frames_train_too(recipe, cars, code):
    frames = "frames:window=50ms,resize=12x10"
    for data, encoder in ((IMAGES, ""), (cars, frames)):
        settings = {"encoder": encoder, "input": code, "neuron.threshold": 0.25}
        settings["augment.window"] = bool(encoder)
        model = snnkit.train(recipe, data, set=settings)
        assert model.steps == (1 if code == "graded" else 6)
        assert 0 <= snnkit.evaluate(model, data).accuracy <= 1


def test_an_output_that_cannot_be_written_is_refused_before_training(recipe, cars, tmp_path):
    for more in (["-o", recipe], ["-o", tmp_path / "m.h5", "--report", tmp_path / "no" / "r.html"]):
        result = command(recipe, cars, *more)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert recipe.read_text() == RECIPE


KILLED = """
import os, signal, sys, snnkit
def progress(done, total):
    if done > total / 2:
        os.kill(os.getpid(), signal.SIGKILL)
snnkit.train(*sys.argv[1:3], output=sys.argv[3], set=sys.argv[4:], progress=progress)
"""


def test_a_killed_run_resumes_to_the_same_file(recipe, cars, tmp_path):
    settings = [
        'layers=["conv:channels=4", "dropout", "dense:units=8", "dense"]',
        'training.learn=["weights", "biases", "decays", "delays"]',
        "neuron.normalise=true",
        "training.noise=0.1",
        "training.schedule=one-cycle",
        "training.validation=0",
    ]
    out, straight = tmp_path / "m.h5", tmp_path / "straight.h5"
    child = subprocess.run(
        [sys.executable, "-c", KILLED, recipe, cars, out, *settings], timeout=300
    )
    assert child.returncode == -signal.SIGKILL
    assert not out.exists()

    words = [recipe, cars, *(f"--set={setting}" for setting in settings)]
    for more, message in (
        ([], "holds an unfinished run"),
        (["--resume", "--epochs", 4], "training.epochs was 3, not 4"),
        (["--resume", "--limit", 12], "whose data was"),
    ):
        refused = command(*words, "-o", out, *more)
        assert (refused.exit_code, refused.stderr.count("\n")) == (1, 1)
        assert message in refused.stderr
    assert command(*words, "-o", out, "--resume").stderr.startswith("Epoch 2:")
    command(*words, "-o", straight)
    assert out.read_bytes() == straight.read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_two_processes_under_torchrun_train_the_model_that_one_does(recipe, cars, tmp_path):
    # Batches of 3 are shared unevenly, and those of 1 leave a process with nothing.
    settings = ["training.batch_size=3", "training.batch_changes=[[3, 1]]"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    words = [recipe, cars, "-o", tmp_path / "m.h5", "--json", *(f"--set={s}" for s in settings)]
    printed = subprocess.run(
        [sys.executable, "-m", *torchrun.split(), "-m", "--", "snnkit", "train", *words],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
        timeout=300,
    )
    assert {path.name for path in tmp_path.iterdir()} == {"small.toml", "m.h5"}
    team, alone = snnkit.load(tmp_path / "m.h5"), snnkit.train(recipe, cars, set=settings)
    assert json.loads(printed.stdout) == team.provenance
    for ours, theirs in zip(team.provenance["history"], alone.provenance["history"], strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
        assert ours["activity"] == pytest.approx(theirs["activity"])
    assert team.network == alone.network
