"""The pattern attacks against plain loops over a dense tensor `[polarity, row, column, step]`."""

from itertools import product

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit.attacks import Harness, Victim, parse
from snnkit.attacks.changes import edited
from snnkit.encoding import TimeBins
from snnkit.engine import Engine
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, make_events
from snnkit.model.readouts import PixelMask

SIZES = [(12, 9), (7, 16), (2, 3), (1, 1), (3, 1)]


def dense(recording):
    width, height = recording.size
    tensor = np.zeros((2, height, width, -(-recording.duration_us // 1000)), bool)
    for x, y, t, p in recording.events.tolist():
        tensor[p, y, x, (t - recording.start_us) // 1000] = True
    return tensor


def silence(size, duration_us):
    return Recording.of(make_events([], [], [], []), size, 0, duration_us)


def frame(s):
    s, (_, height, width, _) = s.copy(), s.shape
    for i, j in product(range(height), range(width)):
        if i in (0, height - 1) or j in (0, width - 1):
            s[:, i, j, :] = 1
    return s


def corner(s, x, y, left):
    s, (_, height, width, _) = s.copy(), s.shape
    for i, j in product(range(height), range(width)):
        if i == x and (j < y if left else j >= width - y):
            s[:, i, j, :] = 1
    return s


def dash(s, x, y, left):
    s, (_, height, width, _) = s.copy(), s.shape
    for i, j in product(range(height), range(width)):
        if i == x and j in ((y, y - 1) if left else (width - y, width - y + 1)):
            s[:, i, j, :] = 1
    return s


def mf_dash(s, x, y, left, th0=3):
    s, (_, height, width, steps), th = s.copy(), s.shape, th0
    for t in range(steps):
        for i, j in product(range(height), range(width)):
            if i == x and t < th and j in ((y, y - 1) if left else (width - y, width - y + 1)):
                s[0 if left else 1, i, j, t] = 1
        if t == th:
            th, y = th + th0, y + 2
    return s


SEARCHES = {"corner:": (corner, 1, 1), "dash:": (dash, 2, 4), "mf-dash:th=3,": (mf_dash, 2, 4)}
"""How each perturbs, the share of the width that it crosses, and its rows."""


def rounds(spec, s, stride):
    """The perturbed tensor of each round, but for patterns that are empty or were tried."""
    perturb, share, rows = SEARCHES[spec]
    _, height, width, _ = s.shape
    x_min, x, y, left, tried = 0, 0, 2, True, [np.zeros_like(s).tobytes()]
    while x_min < rows * stride and x_min <= height - 1 - x_min:
        for x in (x_min, height - 1 - x_min):
            if (pattern := perturb(np.zeros_like(s), x, y, left).tobytes()) not in tried:
                tried.append(pattern)
                yield perturb(s, x, y, left)
        left = not left
        if left:
            y += stride
            if y > width // share:
                x_min, y = x_min + stride, 2


@pytest.mark.parametrize("size", SIZES)
def test_frame_lights_the_border(size):
    sample = random_recording(0, size, 11_300, count=20, start_us=-777)
    attempt = Harness(Victim(random_model(TimeBins(size=size, steps=12)))).attempt(
        parse("frame"), sample
    )
    assert np.array_equal(dense(attempt.sample), frame(dense(sample)))
    assert attempt.changes == (frame(dense(silence(size, 11_300))).sum(), 0, 0)
    assert attempt.queries == 0


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("spec", SEARCHES)
def test_a_search_tries_the_algorithms_positions_in_order(spec, size, stride):
    sample = random_recording(1, size, 11_300, count=size[0] * size[1], start_us=5_432)
    candidates = parse(f"{spec}stride={stride}").candidates(sample)
    ours = [dense(edited(sample, events)) for events in candidates]
    assert np.array_equal(ours, list(rounds(spec, dense(sample), stride)))


@pytest.mark.parametrize("spec", SEARCHES)
def test_a_search_ends_where_the_algorithm_does(spec):
    model, ends = random_model(), set()
    harness, engine = Harness(Victim(model)), Engine(model.network)

    def predict(s):
        return engine.run(np.moveaxis(s, -1, 0)[None]).output.sum(axis=1).argmax()

    for seed in range(12):
        sample = random_recording(seed, count=4 * seed**3)
        label, queries = predict(dense(sample)), 0
        for s in rounds(spec, dense(sample), 1):
            queries += 1
            if predict(s) != label:
                break
        outcome = harness.run(parse(spec), sample, label)
        assert np.array_equal(dense(outcome.attempt.sample), s)
        assert (outcome.attempt.queries, outcome.fooled) == (queries, predict(s) != label)
        ends.add(outcome.fooled)
    assert ends == {True, False}


def test_a_mask_that_holds_keeps_the_most_damaging_try():
    model, sample = random_model(readout=PixelMask(threshold=5), outputs=200), random_recording(0)
    victim, attack = Victim(model), parse("dash")
    tries = [edited(sample, events) for events in attack.candidates(sample)]
    ious = victim.scores(victim.values(tries), model.predict([sample])[0])
    outcome = Harness(victim).run(attack, sample)
    assert 0.5 < ious.min() < ious[-1]
    assert (outcome.attempt.sample, outcome.score) == (tries[ious.argmin()], ious.min())


@pytest.mark.parametrize("size", [(34, 34), (128, 128), (120, 100), (1280, 800), (8192, 40)])
@pytest.mark.parametrize("name", ["corner", "dash", "mf-dash"])
def test_the_default_search_is_as_long_on_any_sensor(name, size):
    assert 100 <= len(list(parse(name).candidates(silence(size, 1000)))) <= 300


def test_a_search_asks_only_about_what_its_budget_allows():
    harness = Harness(Victim(random_model()))
    for seed in range(8):
        attack, sample = parse("dash:budget=10"), random_recording(seed)
        tries = [edited(sample, events) for events in attack.candidates(sample)]
        attempt = harness.attempt(attack, sample)
        assert attempt.changes == (10, 0, 0)
        assert attempt.sample == tries[attempt.queries - 1]


def test_a_step_sets_how_often_a_pattern_fires():
    first = next(parse("dash:step=5ms").candidates(silence((12, 9), 12_000)))
    assert first["t"].tolist() == [0] * 4 + [5000] * 4 + [10_000] * 4


@pytest.mark.parametrize("name", ["frame", "corner", "dash", "mf-dash", "uniform", "normal"])
def test_too_many_events_are_refused_before_they_are_made(name):
    with pytest.raises(DataError, match=r"would add [\d,]+ events"):
        Harness(Victim(random_model())).attempt(
            parse(f"{name}:step=1us"), silence((12, 9), 10**10), 0
        )


@pytest.mark.parametrize("name", ["frame", "corner", "dash", "mf-dash", "uniform", "normal"])
def test_a_recording_of_no_length_stays_empty(name):
    attempt = Harness(Victim(random_model())).attempt(parse(name), silence((12, 9), 0))
    assert attempt.changes.total == 0


def test_too_long_a_search_is_refused():
    with pytest.raises(OptionError, match="raise stride"):
        parse("dash:stride=1,rows=4000").candidates(silence((8000, 8000), 1000))


@pytest.mark.parametrize(
    "spec", ["dash:stride=0", "corner:rows=0", "mf-dash:th=1", "frame:step=0us"]
)
def test_settings_out_of_bounds_are_refused(spec):
    with pytest.raises(OptionError, match="must be from"):
        parse(spec)
