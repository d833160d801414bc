"""Gradients by events, against what one more event does to a linear model."""

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit.attacks import Target, Victim, twin
from snnkit.attacks.changes import edited
from snnkit.attacks.events.gradients import by_events
from snnkit.encoding import (
    BinFrames,
    CountedBins,
    EventFrames,
    FirstSpikeImage,
    Framed,
    GradedImage,
    IntervalImage,
    LaneFrames,
    TimeBins,
)
from snnkit.events import Recording
from snnkit.model import Last, Model, PixelMask, Sum, Vote
from snnkit.network import Dense, Graded, Input, Network, Population

SIZE = (12, 9)


def linear(encoder, readout=None, outputs=2):
    weights = 2 * np.random.default_rng(1).integers(-60, 61, (outputs, np.prod(encoder.shape)))
    populations = [
        Population("in", encoder.shape, Input(graded=encoder.sends_graded)),
        Population("out", (outputs,), Graded(relu=False)),
    ]
    return Model(Network(populations, [Dense("in", "out", weights)]), encoder, readout or Sum())


def graded(framer, scale=1):
    return Framed.of(framer, GradedImage(framer.shape, 2, scale))


def frames(**settings):
    return EventFrames(size=SIZE, **{"window_us": 5000, "peak": 0, **settings})


def target_for(model, sample, label=0):
    victim = Victim(model)
    return Target(victim, victim.subject(sample), label, np.random.default_rng(0))


def expected_and_found(target, gradient, probes):
    """The slope at each event, and what adding it alone does to the engine's margin."""
    tries = [edited(target.sample, probes[i : i + 1]) for i in range(len(probes))]
    found = target.ask(tries).margin - gradient.answer.margin
    return gradient.slope[gradient.cells.of(probes)], found


@pytest.mark.parametrize(
    "encoder",
    [
        TimeBins(size=SIZE, steps=12),
        TimeBins(size=SIZE, steps=3, bin_us=2000, offset_us=3000, nearest=True, crop=(9, 11)),
        TimeBins(size=SIZE, steps=4, held=3, bin_us=3000, resize=(5, 4)),
        CountedBins(size=SIZE, steps=5, nearest=True, crop=(11, 7), resize=(4, 3)),
        graded(BinFrames(CountedBins(size=SIZE, steps=4, bin_us=2500))),
        graded(BinFrames(CountedBins(size=SIZE, steps=4, held=2, bin_us=4000)), scale=3),
        graded(frames(channels=3, overlap=2, resize=(5, 4))),
        graded(frames(polarity="split", channels=2, crop=(7, 5))),
        graded(frames(polarity="signed")),
    ],
)
def test_the_slope_is_what_one_more_event_does(encoder):
    target = target_for(linear(encoder), random_recording(0, count=40, start_us=777))
    gradient = by_events(target, target.sample)
    assert target.queries == 1
    assert gradient.answer.margin == target.answers(target.clean_values).margin
    probes = random_recording(1, start_us=777).events
    levels = np.bincount(gradient.cells.of(target.sample.events), minlength=gradient.cells.size)
    probes = probes[levels[gradient.cells.of(probes)] < gradient.cells.full]
    expected, found = expected_and_found(target, gradient, probes)
    assert np.count_nonzero(found) > 20
    np.testing.assert_allclose(expected, found, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "framer",
    [frames(window_us=None, events=1500, channels=2), frames(attention=(6, 4), resize=(3, 2))],
)
def test_windows_that_follow_the_events_have_the_slope_of_their_own_events(framer):
    """A linear model's margin is the sum of the slopes at its events."""
    target = target_for(linear(graded(framer)), random_recording(0, (12, 9), 10**6, 200))
    cells, slope, _, answer = by_events(target, target.sample)
    assert slope[cells.of(target.sample.events)].sum() == pytest.approx(answer.margin[0], rel=1e-4)


@pytest.mark.parametrize("polarity", ["merge", "signed"])
def test_in_scaled_frames_the_busiest_pixel_dims_the_others(polarity):
    encoder = graded(frames(window_us=12_000, peak=1, polarity=polarity, resize=(2, 2)), 20_000)
    sample = random_recording(0, count=3000)
    sample.events["p"][sample.events["x"] < 6] = 1
    target = target_for(linear(encoder), sample)
    probes = random_recording(1, count=40).events
    expected, found = expected_and_found(target, by_events(target, target.sample), probes)
    np.testing.assert_allclose(expected, found, atol=0.1 * np.abs(found).max())


def test_a_lane_model_has_the_slope_of_a_third_of_white():
    framer = LaneFrames(size=(12, 13), top=3, bottom=1, resize=(5, 2), mask_size=(5, 2))
    target = target_for(linear(graded(framer, 30_000)), np.zeros((1, 13, 12), np.float32))
    probes = random_recording(1, count=40).events
    expected, found = expected_and_found(target, by_events(target, target.sample), probes)
    np.testing.assert_allclose(expected, found, atol=0.01 * np.abs(found).max())


def test_the_last_step_alone_counts_for_that_readout():
    target = target_for(linear(CountedBins(size=SIZE, steps=12), Last(0.5)), random_recording(0))
    probes = random_recording(1).events
    expected, found = expected_and_found(target, by_events(target, target.sample), probes)
    assert found.any()
    np.testing.assert_allclose(expected, found, atol=1e-3)


def test_only_windows_that_still_vote_for_the_truth_have_a_slope():
    encoder = CountedBins(size=SIZE, steps=2, held=6, bin_us=2000)
    target = target_for(linear(encoder, Vote()), random_recording(0))
    sums = target.victim.engine.run(encoder(encoder.windows(target.sample))).output.sum(axis=1)
    votes = sums.argmax(axis=1) == 0
    assert 0 < votes.sum() < 6
    assert np.array_equal(by_events(target, target.sample).slope.reshape(6, -1).any(axis=1), votes)


def test_a_mask_has_a_slope_towards_its_label():
    label = np.array([True, False, True, False])
    populations = [Population("in", (4,), Input(graded=True)), Population("out", (4,), Graded())]
    network = Network(populations, [Dense("in", "out", 2 * np.eye(4))])
    model = Model(network, GradedImage((4,), 1, 10), PixelMask(threshold=10))
    image = np.float32([0.9, 0.2, 0.4, 0.7])
    slope, answer = twin.by_images(target_for(model, image, label), model.encoder, image[None])
    assert np.array_equal(slope[0] > 0, label)
    assert answer.margin[0] == pytest.approx(1 / 3)


@pytest.mark.parametrize(("code", "peak"), [(IntervalImage, 0.1), (FirstSpikeImage, 1)])
def test_steps_down_the_slope_of_a_spike_code_lower_the_margin(code, peak):
    model = random_model(code((2, 9, 12), 16))
    image = np.random.default_rng(0).random((2, 9, 12), np.float32) * peak
    target = target_for(model, image)
    slope, _ = twin.by_images(target, model.encoder, image[None])
    lower, higher = target.ask([image + s * peak * np.sign(slope[0]) for s in (-0.2, 0.2)]).margin
    assert lower < higher


def test_an_empty_pool_does_not_hide_the_slope():
    encoder = TimeBins(size=SIZE, steps=12)
    sizes = {"in": (encoder.shape, Input()), "pool": ((1,), Graded()), "out": ((2,), Graded(False))}
    network = Network(
        [Population(name, *settings) for name, settings in sizes.items()],
        [Dense("in", "pool", np.ones((1, 216))), Dense("pool", "out", [[2], [8]])],
    )
    target = target_for(Model(network, encoder), random_recording(0, count=1))
    np.testing.assert_allclose(by_events(target, target.sample).slope, -6)


def test_the_slope_is_taken_behind_the_filters():
    sample = random_recording(0)
    filtered = target_for(random_model(filters="baf"), sample)
    gradient = by_events(filtered, sample)
    assert isinstance(gradient.seen, Recording)
    assert len(gradient.seen) < len(sample)
    bare = by_events(target_for(random_model(), sample), gradient.seen)
    assert np.array_equal(gradient.slope, bare.slope)
