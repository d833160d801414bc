"""Random noise against noise that is drawn for each cell of a tensor."""

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit.attacks import Harness, Victim, parse
from snnkit.errors import OptionError


def noisy(spec, sample, seed=0):
    return Harness(Victim(random_model()), seed=seed).attempt(parse(spec), sample).sample


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_events_come_and_go_by_the_two_parts_of_the_noise(name):
    rng, shape = np.random.default_rng(0), (2, 9, 12, 2000)
    tensor = rng.uniform(-0.3, 0.3, shape) if name == "uniform" else rng.normal(0, 0.3, shape)
    sample = random_recording(0, duration_us=2_000_000, count=40_000, start_us=10**7)
    before = set(sample.events.tolist())
    after = set(noisy(f"{name}:magnitude=0.3", sample).events.tolist())
    assert len(after - before) == pytest.approx(tensor.clip(min=0).sum(), rel=0.03)
    assert len(before - after) / len(before) == pytest.approx(-tensor.clip(max=0).mean(), rel=0.06)
    x, y, t, p = np.array(list(after - before)).T
    for column, kinds in ((x, 12), (y, 9), ((t - 10**7) // 200_000, 10), (p, 2)):
        assert np.bincount(column) == pytest.approx([len(column) / kinds] * kinds, rel=0.1)


def test_noise_follows_the_seed():
    spec, sample = "normal:magnitude=0.1", random_recording(0)
    assert noisy(spec, sample) == noisy(spec, sample) != noisy(spec, sample, seed=1)


def test_no_magnitude_changes_nothing():
    assert noisy("uniform:magnitude=0", random_recording(0)) == random_recording(0)


def test_a_huge_tensor_costs_only_its_events():
    sample = random_recording(0, duration_us=10**10)
    assert 5000 < len(noisy("uniform:magnitude=1e-8,step=1us", sample)) < 6000


@pytest.mark.parametrize("magnitude", [-0.1, 1.5])
def test_a_magnitude_out_of_bounds_is_refused(magnitude):
    with pytest.raises(OptionError, match="magnitude must be from 0 to 1"):
        parse(f"normal:magnitude={magnitude}")
