import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from lava_agreement import differences
from PIL import Image
from torch import nn

import snnkit
from snnkit.conversion.sigma_delta import Band, sending_changes
from snnkit.datasets.formats import write_recording
from snnkit.deploy import verification
from snnkit.engine import Engine
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.events import Recording, make_events
from snnkit.model.streaming import decisions
from snnkit.network import Delta, Sigma

SIDE, PERIOD = 16, 500
BACKGROUND = np.random.default_rng(0).uniform(0, 0.5, (SIDE, SIDE))


def scene(times, seed=0):
    """A blob that circles over a still background, with sensor noise, and the side it is on."""
    angle, (y, x) = 2 * np.pi * np.reshape(times, (-1, 1, 1)) / PERIOD, np.indices((SIDE, SIDE))
    blob = np.exp(-((y - 7.5 - 5 * np.sin(angle)) ** 2 + (x - 7.5 - 5 * np.cos(angle)) ** 2) / 4)
    noise = np.random.default_rng(seed).normal(0, 0.002, blob.shape)
    frames = (BACKGROUND + 0.5 * blob + noise).astype(np.float32)
    return frames[:, None], (np.cos(angle.ravel()) > 0).astype(np.int64)


VIDEO, SIDES = scene(np.arange(PERIOD) + 0.5, seed=2)


def streamed(model, frames, backend="engine"):
    return [np.array(column) for column in zip(*model.stream(frames, backend), strict=True)]


@pytest.fixture(scope="module")
def dnn():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(1, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 1, 1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 2)),
    )
    x, y = map(torch.from_numpy, scene(np.random.default_rng(0).uniform(0, PERIOD, 128)))
    optimiser = torch.optim.Adam(net.parameters(), 5e-3)
    for _ in range(50):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        optimiser.step()
    return net.eval()


@pytest.fixture(scope="module")
def unordered():
    return scene(np.random.default_rng(1).uniform(0, PERIOD, 600), seed=1)


@pytest.fixture(scope="module")
def graded(dnn, unordered):
    return snnkit.convert(dnn, unordered, coding="graded")


@pytest.fixture(scope="module")
def model(dnn, unordered):
    return snnkit.convert(dnn, unordered, coding="sigma-delta")


def test_a_slow_scene_takes_four_times_fewer_operations_at_the_same_accuracy(model, graded):
    (_, ours, cost), (_, theirs, full_cost) = (streamed(m, VIDEO) for m in (model, graded))
    assert full_cost.sum() >= 4 * cost.sum()
    assert np.mean(ours == SIDES) >= np.mean(theirs == SIDES) - 0.005 > 0.95


def test_calibration_on_unordered_frames_bounds_the_error_of_a_slow_stream(model, dnn):
    wanted = dnn(torch.from_numpy(VIDEO)).detach().numpy()
    error = np.linalg.norm(streamed(model, VIDEO)[0] - wanted) / np.linalg.norm(wanted)
    assert error <= 1.25 * model.provenance["output_error"]


def test_frame_10_000_is_as_accurate_as_the_first(model, graded):
    frames, _ = scene(np.arange(10_000), seed=3)
    run = Engine(model.network).run(model.encoder(frames).swapaxes(0, 1))
    errors = model.readout.values(run.output.swapaxes(0, 1)) - graded.outputs(frames)
    by_lap = np.sqrt(np.square(errors).reshape(-1, PERIOD * 2).mean(axis=1))
    assert by_lap[-1] <= 1.1 * by_lap[0]
    assert not any(n.any() for n in run.counts.overflows.values())


def test_sums_hold_exactly_what_was_sent_which_stays_within_the_band(model):
    network, spikes = model.network, model.encoder(np.tile(VIDEO, (2, 1, 1, 1))).swapaxes(0, 1)
    names = [p.name for p in network.populations]
    sent = Engine(network).run(spikes, record=names).spikes
    for name, width in model.provenance["dead_bands"].items():
        unit = width // network[f"{name} changes"].neuron.threshold
        held = sent[f"{name} changes"].cumsum(axis=1) * unit
        assert np.abs(held - sent[name]).max() <= width
    sums = [p for p in network.populations if isinstance(p.neuron, Sigma)]
    assert len(sums) >= 2
    for population in sums:
        (c,) = network.incoming(population.name)
        wires, total = c.synapses(*network.shapes(c)), np.zeros(population.size)
        held = sent[c.source][0].sum(axis=0).ravel()
        np.add.at(total, wires.targets, wires.weights * held[wires.sources] * 2.0**c.weight_exp)
        assert np.array_equal(total, sent[population.name][0, -1].ravel())


def test_without_dead_bands_a_stream_equals_graded_coding(model, graded):
    network = sending_changes(graded.network, dict.fromkeys(model.provenance["dead_bands"], Band()))
    spikes = graded.encoder(VIDEO[:50])
    got = Engine(network).run(spikes.swapaxes(0, 1)).output[0]
    assert np.array_equal(got, Engine(graded.network).run(spikes).output[:, 0])


def test_a_stream_cut_in_any_chunks_equals_the_whole(model, tmp_path):
    frames = VIDEO[:60]
    np.savez(tmp_path / "video.npz", x=frames)
    whole = streamed(model, frames)
    cuts = np.split(frames, [1, 1, 2, 17, 59])
    for given in (cuts, iter(cuts), iter(frames), list(frames[:, 0]), tmp_path / "video.npz"):
        assert all(map(np.array_equal, streamed(model, given), whole))
    assert not streamed(model, [])


def test_an_endless_stream_takes_no_more_memory_as_it_goes(model):
    stream = model.stream(VIDEO[t % PERIOD] for t in itertools.count())
    next(stream)
    tracemalloc.start()
    sizes = [tracemalloc.get_traced_memory()[0] for _ in itertools.islice(stream, 0, 400, 100)]
    tracemalloc.stop()
    stream.close()
    assert sizes[-1] - sizes[1] < 20_000


def test_samples_run_from_rest_whatever_came_before(model):
    together = model.outputs(VIDEO[:20])
    assert np.array_equal(together[7], model.outputs(VIDEO[7:8])[0])
    assert not np.array_equal(together, streamed(model, VIDEO[:20])[0])
    assert snnkit.evaluate(model, (VIDEO, SIDES)).accuracy > 0.95


def test_another_coding_streams_each_frame_from_rest(graded):
    assert not graded.sends_changes
    assert np.array_equal(streamed(graded, VIDEO[:9])[0], graded.outputs(VIDEO[:9]))


def test_lava_sends_the_same_spikes(model):
    spikes = model.encoder(VIDEO[:24]).reshape(2, 12, 1, SIDE, SIDE)
    assert differences(model.network, spikes, [1, 5]) == []


def test_verify_checks_a_stream_too(model, monkeypatch):
    def verify(network, batches, backend):
        shapes.extend(batch.shape[:2] for batch in batches)
        return real(network, [], "engine")

    real, shapes = verification.verify, []
    monkeypatch.setattr(verification, "verify", verify)
    assert snnkit.verify(model, VIDEO[:5]).samples == 5
    assert shapes == [(5, 1), (1, 13)]


def test_ordered_calibration_frames_tell_the_operations_of_a_stream(dnn, tmp_path):
    snnkit.convert(dnn, VIDEO[:200], coding="sigma-delta", tolerance=2).save(tmp_path / "m.h5")
    model = snnkit.load(tmp_path / "m.h5")
    facts = model.provenance
    assert (facts["coding"], facts["steps"], model.sends_changes) == ("sigma-delta", 1, True)
    assert facts["operations"] == pytest.approx(streamed(model, VIDEO[:200])[2].mean())
    assert facts["graded_operations"] > 2 * facts["operations"]
    assert facts["agreement"] >= 0.96


def test_a_network_too_narrow_to_gain_stays_graded_and_says_so():
    dnn = nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE, 1))
    with pytest.warns(SnnkitWarning, match="stay graded"):
        assert not snnkit.convert(dnn, VIDEO[::10], coding="sigma-delta").sends_changes


def test_auto_does_not_choose_it(dnn):
    model = snnkit.convert(dnn, VIDEO[::8], tolerance=100)
    assert not any(isinstance(p.neuron, Delta) for p in model.network.populations)


@pytest.mark.parametrize("option", [{"steps": 4}, {"reset": "hard"}, {"input": "poisson"}])
def test_options_of_other_codings_are_refused(dnn, option):
    with pytest.raises(OptionError, match="sigma-delta coding"):
        snnkit.convert(dnn, VIDEO, coding="sigma-delta", **option)


def test_a_stream_warns_of_overflow_and_keeps_the_frames_before_a_bad_one(model):
    with pytest.warns(SnnkitWarning, match="overflowed .* from frame 1"):
        streamed(model, [VIDEO[0], VIDEO[1] * 20])
    stream = model.stream([VIDEO[:3], np.zeros((2, 5))])
    assert len(list(itertools.islice(stream, 3))) == 3
    with pytest.raises(DataError, match="shape"):
        next(stream)


def as_values(model):
    """The model, deciding on its outputs themselves, in which any state shows."""

    class Values(type(model.readout)):
        def decide(self, values):
            return values

    return replace(model, readout=Values(model.readout.scale))


def test_deploy_keeps_state_along_each_input_and_no_further(model, tmp_path):
    model, pixels = as_values(model), (VIDEO[:70].clip(0, 1) * 255).astype(np.uint8)
    frames, folder = pixels / np.float32(255), tmp_path / "video"
    np.savez(npz := tmp_path / "video.npz", x=frames)
    folder.mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image[0]).save(folder / f"{index:03}.png")
    got = [d.value for d in decisions(model, [npz, npz, folder, *sorted(folder.iterdir())])]
    assert np.array_equal(got, np.tile(streamed(model, frames)[0], (4, 1)))


def test_deploy_keeps_state_along_a_recording(tmp_path):
    torch.manual_seed(0)
    x, y, t, p = np.random.default_rng(0).integers(0, [8, 8, 400_000, 2], (20_000, 4)).T
    recording = Recording.of(make_events(x, y, t, p), (8, 8), 0, 400_000)
    dnn = nn.Sequential(nn.Flatten(), nn.Linear(128, 16), nn.ReLU(), nn.Linear(16, 3))
    pieces = [
        Recording.of(make_events(x, y, t % 10_000, p)[k::40], (8, 8), 0, 10_000) for k in range(40)
    ]
    options = {"encoder": "bins:steps=1,bin=10ms", "coding": "sigma-delta", "tolerance": 30}
    model = as_values(snnkit.convert(dnn, pieces, **options))
    write_recording(path := tmp_path / "events.h5", recording)
    got = np.array([d.value for d in decisions(model, [path, path])]).reshape(2, -1, 3)
    spikes = model.encoder([d.seen for d in decisions(model, [path])])
    kept = Engine(model.network).run(spikes.swapaxes(0, 1)).output.swapaxes(0, 1)
    assert np.array_equal(got[0], got[1])
    assert np.array_equal(got[0], model.readout.values(kept))
    assert not np.array_equal(kept, Engine(model.network).run(spikes).output)
