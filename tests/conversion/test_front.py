import json

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import snnkit
from snnkit import encoding
from snnkit.cli import main
from snnkit.datasets.formats import write_recording
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, make_events
from snnkit.filters import chain
from snnkit.recipes.frames import write_frames

SPEC, FILTER = "frames:window=10ms,polarity=split", "refractory:t=1ms"
SIDE = 6


def trained(x, y, steps=30):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(x[0].size, 12), nn.ReLU(), nn.Linear(12, 2))
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(torch.tensor(x).float()), torch.tensor(y)).backward()
        optimiser.step()
    return net


def pooled(net, path):
    """The DNN's mean output over each recording's frames."""
    with np.load(path) as file:
        values, sources = net(torch.tensor(file["x"]).float()).detach().numpy(), file["source"]
    return np.array([values[sources == source].mean(0) for source in np.unique(sources)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Recordings of 10 to 40 ms, with more events towards the side that names their class."""
    root, rng = tmp_path_factory.mktemp("data") / "sides", np.random.default_rng(0)
    for name, lean in {"left": 0.35, "right": 0.65}.items():
        (root / name).mkdir(parents=True)
        for index in range(24):
            count = 60 * (1 + index % 4)
            y, t, p = (rng.integers(top, size=count) for top in (SIDE, count * 166, 2))
            events = make_events(rng.binomial(SIDE - 1, lean, count), y, t, p)
            write_recording(root / name / f"{index}.dat", Recording.of(events, (SIDE, SIDE)))
    return root


@pytest.fixture(scope="module")
def frames(folder):
    write_frames(folder, path := folder.parent / "frames.npz", SPEC, filters=FILTER)
    return path


@pytest.fixture(scope="module")
def net(frames):
    with np.load(frames) as file:
        return trained(file["x"], file["y"])


@pytest.mark.parametrize("raw", [False, True])
def test_a_dnn_of_frames_takes_raw_recordings(net, folder, frames, raw, tmp_path):
    options = {"encoder": SPEC, "filters": FILTER} if raw else {}
    snnkit.convert(net, folder if raw else frames, **options).save(tmp_path / "net.h5")
    model, wanted = snnkit.load(tmp_path / "net.h5"), pooled(net, frames)
    assert (model.class_names, [*map(str, model.filters)]) == (("left", "right"), [FILTER])
    assert np.array_equal(model.predict(folder), wanted.argmax(1))
    accuracy = (wanted.argmax(1) == snnkit.load_data(folder).labels).mean()
    assert snnkit.evaluate(model, folder).accuracy == accuracy > 0.9
    assert snnkit.evaluate(model, frames).samples == 120


def test_frames_and_their_recordings_calibrate_alike(net, folder, frames):
    ready = snnkit.convert(net, frames, encoder=SPEC, filters=FILTER, coding="graded")
    assert ready == snnkit.convert(net, folder, encoder=SPEC, filters=FILTER, coding="graded")
    assert np.allclose(ready.outputs(folder), pooled(net, frames), atol=0.05)


def test_frames_can_be_sent_as_binary_spikes(net, folder, frames):
    model = snnkit.convert(net, frames, input="isi", coding="rate", steps=16)
    assert np.array_equal(model.predict(folder), pooled(net, frames).argmax(1))


@pytest.mark.parametrize("spec", ["bins:steps=3,bin=3ms", "counts:steps=5,bin=4ms,held=2"])
def test_time_bins_can_be_a_dnns_frames(folder, spec, tmp_path):
    write_frames(folder, path := tmp_path / "bins.npz", spec)
    with np.load(path) as file:
        dnn = trained(file["x"], file["y"], steps=5)
    snnkit.convert(dnn, path, coding="graded").save(tmp_path / "net.h5")
    assert np.allclose(
        snnkit.load(tmp_path / "net.h5").outputs(folder), pooled(dnn, path), atol=0.05
    )


def test_a_dnn_of_cropped_images_takes_whole_ones(tmp_path):
    spec = "det:size=16x12,top=3,bottom=1,resize=4x2,mask-size=2x1"
    images = np.random.default_rng(0).random((40, 12, 16))
    small = encoding.parse(spec)(images)
    dnn = trained(small, np.arange(40) % 2, steps=1)
    model = snnkit.convert(dnn, images, encoder=spec, coding="graded")
    assert np.allclose(model.outputs(images), dnn(torch.tensor(small)).detach(), atol=0.01)
    assert np.array_equal(model.outputs(images), model.outputs(small))
    np.savez(tmp_path / "lanes.npz", x=small, y=np.ones((40, 1, 2), bool), encoder=spec)
    assert snnkit.convert(dnn, tmp_path / "lanes.npz", coding="graded") == model


def test_a_front_that_does_not_fit_is_refused(net, folder, frames):
    with pytest.raises(DataError, match="holds recordings; name the encoder"):
        snnkit.convert(net, folder)
    with pytest.raises(OptionError, match="made by another encoder, frames:"):
        snnkit.convert(net, frames, encoder="frames:window=20ms,polarity=split")
    with pytest.raises(OptionError, match="filters act on events"):
        snnkit.convert(net, np.ones((40, 72)), filters=FILTER)


def test_a_model_refuses_frames_of_another_encoder(net, folder, frames, tmp_path):
    write_frames(folder, other := tmp_path / "other.npz", "frames:window=20ms,polarity=split")
    with pytest.raises(OptionError, match="made by another encoder, frames:"):
        snnkit.evaluate(snnkit.convert(net, frames, coding="graded"), other)


def test_a_filter_that_a_model_holds_runs_once(net, folder):
    model = snnkit.convert(net, folder, encoder=SPEC, filters="baf:t=1ms", coding="graded")
    once = model.open(folder).sample(0)
    assert len(model.filters[0](once)) < len(once)
    assert len(model.open(folder, filters="baf:t=1ms").sample(0)) == len(once)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ([FILTER, "hot"], [FILTER, "hot"]),
        (["hot", FILTER], ["hot", FILTER]),
        ("hot", ["hot", FILTER]),
    ],
)
def test_filters_join_those_of_the_frames_in_the_order_given(net, frames, given, stored):
    assert snnkit.convert(net, frames, filters=given, coding="graded").filters == chain(stored)


def test_the_commands_take_it_to_lava(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """<ir_version: 8, opset_import: ["" : 13]>
    side (float[N, 1, 1, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, -1, -1, 1}> {
        a = Flatten(x)
        y = MatMul(a, w)
    }"""
    onnx.save(onnx.parser.parse_model(graph), "dnn.onnx")

    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    front = "--encoder", "frames:window=10ms,resize=2x1", "--filter", FILTER
    facts = run(
        "convert", "dnn.onnx", "--calibrate", folder, *front, "--input", "isi", "-o", "n.h5"
    )
    assert facts["input"] == "isi"
    assert run("evaluate", "n.h5", folder)["accuracy"] > 0.9
    # No event has eight neighbours within a microsecond, so every decision is the same.
    assert run("evaluate", "n.h5", folder, "--filter", "stcf:k=8,t=1us")["accuracy"] == 0.5
    checked = run("verify", "n.h5", folder / "right" / "3.dat", "--filter", "baf")
    assert (checked["samples"], checked["mismatches"]) == (1, 0)
    assert checked["spikes"]
