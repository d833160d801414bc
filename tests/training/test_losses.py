"""Losses and schedules, against their definitions."""

import math

import numpy as np
import pytest
import torch

from snnkit import specs
from snnkit.errors import OptionError
from snnkit.training.losses import LOSSES
from snnkit.training.schedules import SCHEDULES

STEPS = 10
SPIKES = np.random.default_rng(0).random((5, STEPS, 3)) < 0.4
LABELS = np.array([0, 2, 1, 1, 0])


def loss(spec, spikes=SPIKES, labels=LABELS):
    given = torch.as_tensor(spikes, dtype=torch.float32), torch.tensor(labels)
    return specs.parse(spec, LOSSES, "loss")(*given)


def factors(spec, times, epochs):
    return [specs.parse(spec, SCHEDULES, "schedule").factor(time, epochs) for time in times]


def squared_error(values, true, false):
    errors = [
        value - (true if output == label else false)
        for row, label in zip(values, LABELS, strict=True)
        for output, value in enumerate(row)
    ]
    return sum(error**2 / 2 for error in errors) / len(LABELS)


def test_spike_rate_and_count_are_squared_errors():
    rate, count = squared_error(SPIKES.mean(1), 0.6, 0.1), squared_error(SPIKES.sum(1), 7, 2)
    assert loss("spike-rate:true=0.6,false=0.1").item() == pytest.approx(rate)
    assert loss("spike-count:true=7,false=2").item() == pytest.approx(count / STEPS)


def test_cross_entropy_takes_scaled_rates_as_logits():
    odds = np.exp(4 * SPIKES.mean(1))
    wanted = 0.7 * np.eye(3)[LABELS] + 0.1
    expected = -(wanted * np.log(odds / odds.sum(1, keepdims=True))).sum(1).mean()
    assert loss("cross-entropy:scale=4,smoothing=0.3").item() == pytest.approx(expected)


def test_the_lane_loss_mixes_squared_error_with_weighted_cross_entropy():
    lanes, terms = np.eye(3, dtype=bool)[LABELS], []
    for count, lane in zip(SPIKES.sum(1).flat, lanes.flat, strict=True):
        chance = (count + 0.5) / (STEPS + 1)
        entropy = -4 * math.log(chance) if lane else -math.log(1 - chance)
        terms.append(0.7 * (count / STEPS - lane) ** 2 + 0.3 * entropy)
    assert loss("lanes:p=0.3,beta=4", labels=lanes).item() == pytest.approx(np.mean(terms))


def test_the_lane_loss_still_pulls_on_a_pixel_that_is_wholly_wrong():
    spikes = torch.tensor([[[0.0, 1.0]] * STEPS], requires_grad=True)
    loss("lanes:p=1", spikes, [[True, False]]).backward()
    assert spikes.grad.isfinite().all()
    assert spikes.grad[0, 0].sign().tolist() == [-1, 1]


def test_steps_come_after_whole_periods():
    assert factors("step:every=20,by=0.5", [0, 19.9, 20, 45], 200) == [1, 1, 0.5, 0.25]
    assert factors("constant", [0, 7.5], 10) == [1, 1]


def test_one_cycle_follows_the_thesis():
    def equation_3_1(step, steps=200, low=1e-4, high=1e-3):
        if step < 0.45 * steps:
            return low + step * (high - low) / (0.45 * steps)
        if step < 0.9 * steps:
            return low + (step - 0.9 * steps) * (low - high) / (0.45 * steps)
        return low - 9 * low / steps * (step - 0.9 * steps)

    found = 1e-3 * np.array(factors("one-cycle", np.arange(201) / 20, 10))
    assert found == pytest.approx([equation_3_1(step) for step in range(201)])


@pytest.mark.parametrize(("every", "grow"), [(1, 1), (2, 2), (3, 9)])
def test_warm_restarts_equal_torchs(every, grow):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    peer = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 4 * every, grow, 0.1)
    for factor in factors(f"warm-restarts:every={every},grow={grow}", np.arange(120) / 4, 30):
        assert factor == pytest.approx(peer.get_last_lr()[0])
        optimiser.step()
        peer.step()


@pytest.mark.parametrize(
    "spec",
    ["step:every=0", "step:by=2", "one-cycle:rise=0.95", "lanes:beta=0", "cross-entropy:scale=-1"],
)
def test_a_setting_out_of_range_is_named(spec):
    with pytest.raises(OptionError, match=spec.split(":")[1].split("=")[0] + " must be"):
        specs.parse(spec, SCHEDULES | LOSSES, "setting")
