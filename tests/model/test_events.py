import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest

import snnkit
from snnkit.encoding import EventFrames, Framed, GradedImage, TimeBins
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, make_events
from snnkit.filters import parse
from snnkit.model import Model, Sum, summarise
from snnkit.network import Dense, Graded, Input, Network, Population

SIZE, WINDOW_US = (4, 2), 1000
FILTER = "refractory:t=300us"


def halves(encoder):
    """A model whose two outputs count the input in the left and in the right half."""
    right = np.broadcast_to(np.arange(SIZE[0]) >= SIZE[0] // 2, encoder.shape).ravel()
    source = Population("input", encoder.shape, Input(graded=encoder.sends_graded))
    weights = Dense("input", "halves", np.stack([~right, right]))
    return Model(Network([source, Population("halves", (2,), Graded())], [weights]), encoder)


FRAMER = EventFrames(size=SIZE, window_us=WINDOW_US, peak=0)
FRAMED = halves(Framed.of(FRAMER, GradedImage(FRAMER.shape, 1, 1)))
BINNED = halves(TimeBins(size=SIZE, steps=4))
IMAGES = halves(FRAMED.encoder.coder)


def recording(windows, seed=0, rate=10):
    rng, count, stop = np.random.default_rng(seed), windows * rate, windows * WINDOW_US
    columns = (rng.integers(top, size=count) for top in (*SIZE, stop, 2))
    return Recording.of(make_events(*columns), SIZE, 0, stop)


def counts(sample):
    """`[windows, 2]`, by a plain loop."""
    result = np.zeros((sample.stop_us // WINDOW_US, 2))
    for event in sample.events:
        result[event["t"] // WINDOW_US, event["x"] // 2] += 1
    return result


RECORDINGS = [recording(windows, seed) for seed, windows in enumerate([1, 7, 2, 1, 12, 3])]


@pytest.mark.parametrize("batch", [1, 2, 5, 512])
def test_a_recording_gets_the_mean_of_its_windows_however_they_are_batched(batch, monkeypatch):
    monkeypatch.setattr("snnkit.model.model._MAX_BATCH", batch)
    assert np.array_equal(FRAMED.outputs(RECORDINGS), [counts(r).mean(0) for r in RECORDINGS])


def test_a_batch_that_ends_early_on_large_recordings_gives_the_same(monkeypatch):
    wanted = FRAMED.outputs(RECORDINGS)
    monkeypatch.setattr("snnkit.model.intake._HELD_BYTES", 500)
    assert np.array_equal(FRAMED.outputs(RECORDINGS), wanted)


def test_a_readout_can_pool_by_a_vote():
    @dataclass(frozen=True, eq=False)
    class Vote(Sum):
        def ballots(self, values):
            return np.eye(2)[self.decide(values)]

    shares = replace(FRAMED, readout=Vote()).outputs(RECORDINGS)[:, 1]
    assert np.array_equal(shares, [counts(r).argmax(1).mean() for r in RECORDINGS])


def test_bare_events_take_the_models_sensor_and_need_no_list():
    events = make_events([0, 0, 1], 0, [500, 1600, 2700], 1)
    assert BINNED.outputs([events, events[:1], events[:0]]).tolist() == [[3, 0], [1, 0], [0, 0]]
    assert BINNED.outputs(events).tolist() == [[3, 0]]
    assert BINNED.predict(RECORDINGS[1]).shape == (1,)


def test_ready_frames_give_what_their_windows_do():
    frames = FRAMER(FRAMER.windows(RECORDINGS[1]))
    assert np.array_equal(replace(FRAMED, filters=FILTER).outputs(frames), counts(RECORDINGS[1]))


def test_filters_are_stored_and_act_before_the_encoder(tmp_path):
    replace(FRAMED, filters=[FILTER, "mask:t=50"]).save(tmp_path / "net.h5")
    model = snnkit.load(tmp_path / "net.h5")
    assert model == replace(FRAMED, filters=[parse(FILTER), parse("mask:t=50")])
    assert summarise(model)["filters"][0] == FILTER
    cleaned = [counts(parse(FILTER)(r)).mean(0) for r in RECORDINGS]
    assert np.array_equal(model.outputs(RECORDINGS), cleaned)
    assert not np.array_equal(FRAMED.outputs(RECORDINGS), cleaned)


def test_evaluate_scores_recordings_behind_extra_filters():
    hot_left = make_events([0] * 5 + [2, 3], 0, range(7), 1)
    data, told = ([hot_left, hot_left[5:]], [1, 1]), []
    assert snnkit.evaluate(FRAMED, data).accuracy == 0.5
    result = snnkit.evaluate(FRAMED, data, filters=FILTER, progress=lambda *n: told.append(n))
    assert (result.samples, result.accuracy, told[-1]) == (2, 1, (2, 2))


def test_lava_agrees_on_every_window():
    result = snnkit.verify(FRAMED, RECORDINGS[:3], filters=FILTER)
    fired = sum(np.count_nonzero(counts(parse(FILTER)(r))) for r in RECORDINGS[:3])
    assert (result.samples, result.spikes, result.mismatches) == (3, fired, 0)


def test_a_long_recording_is_never_held_as_spikes():
    model = halves(TimeBins(size=SIZE, crop=(4, 4096), steps=1, held=1000))
    long = recording(1000)
    model.predict(RECORDINGS[0])
    tracemalloc.start()
    model.predict(long)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * np.prod(model.encoder.shape)


FRAMES = np.zeros((2, *FRAMER.shape))
WIDER = replace(RECORDINGS[0], size=(9, 2))


@pytest.mark.parametrize(
    ("model", "samples", "filters", "error", "cause"),
    [
        (IMAGES, RECORDINGS[:2], (), DataError, "takes images, but these are recordings"),
        (IMAGES, FRAMES, FILTER, OptionError, "filters act on events, but the model takes images"),
        (BINNED, FRAMES, (), DataError, "takes recordings of events, but these are images"),
        (FRAMED, np.zeros((2, 5, 5)), (), DataError, "neither recordings nor ready frames"),
        (FRAMED, FRAMES, FILTER, DataError, "filters act on events, but the data holds images"),
        (FRAMED, [RECORDINGS[0], WIDER], (), DataError, "sample 1 .* a sensor of 9 x 2"),
        (FRAMED, RECORDINGS[:2], "sieve", OptionError, "no filter 'sieve'"),
    ],
)
def test_samples_of_the_wrong_kind_get_one_line(model, samples, filters, error, cause):
    with pytest.raises(error, match=cause) as caught:
        snnkit.evaluate(model, (samples, [0, 1]), filters=filters)
    assert "\n" not in str(caught.value)
