import numpy as np
import pytest
import torch
from torch import nn

import snnkit
from snnkit.conversion.coding import MAX_STEPS, Coding
from snnkit.conversion.inputs import relayed
from snnkit.errors import DataError, OptionError
from snnkit.network import Dense, Graded, Input, Network, Population

INPUTS = ["poisson", "isi", "first-spike"]
MEAN, STD = (0.0, 100.0), (1.0, 50.0)


@pytest.fixture(scope="module")
def task():
    """A trained net with padding and a max pool, on two channels in unlike units, one signed."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400)
    x = (rng.uniform(-1, 1, (3, 2, 6, 6))[y] + rng.uniform(-0.5, 0.5, (400, 2, 6, 6))).astype("f4")
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(2, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 3)
    )
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y)).backward()
        optimiser.step()
    raw = x * np.reshape(STD, (2, 1, 1)) + np.reshape(MEAN, (2, 1, 1))
    return net, raw, y, net(torch.tensor(x)).detach().numpy()


def converted(task, **options):
    net, x, y, _ = task
    return snnkit.convert(net, (x[:300], y[:300]), mean=MEAN, std=STD, **options)


@pytest.mark.parametrize("coding", ["graded", "rate"])
@pytest.mark.parametrize("code", INPUTS)
def test_a_network_follows_its_dnn_from_binary_spikes(task, code, coding, tmp_path):
    _, x, _, wanted = task
    converted(task, input=code, coding=coding, steps=64).save(tmp_path / "net.h5")
    model = snnkit.load(tmp_path / "net.h5")
    assert not model.network[model.network.input].neuron.sends_graded
    assert model.provenance["input"] == code
    assert (model.predict(x[300:]) == wanted[300:].argmax(1)).mean() >= 0.98
    if coding == "graded":
        error = np.linalg.norm(model.outputs(x[300:]) - wanted[300:]) / np.linalg.norm(wanted[300:])
        assert error < (0.15 if code == "poisson" else 0.02)
    else:
        *before, _ = model.network.firing_order
        assert not any(population.neuron.sends_graded for population in before)


@pytest.mark.parametrize(("code", "coding"), [("first-spike", "graded"), ("poisson", "rate")])
def test_lava_gives_the_same_spikes(task, code, coding):
    result = snnkit.verify(converted(task, input=code, coding=coding, steps=8), task[1][:3])
    assert result.spikes
    assert not result.mismatches


@pytest.mark.parametrize(("code", "blend"), [("poisson", 0), ("isi", 0.5), ("first-spike", 0.5)])
def test_auto_finds_the_cheapest_steps_that_will_do(task, code, blend):
    net, x, *_ = task
    # The exact codes settle the plain samples in one step, so they get near ties.
    samples = (1 - blend) * x[:200] + blend * x[200:]
    facts = snnkit.convert(net, samples, input=code, tolerance=2, mean=MEAN, std=STD).provenance
    passed = [tried for tried in facts["candidates"] if tried["within_tolerance"]]
    assert facts["within_tolerance"]
    assert facts["steps"] > 1
    assert facts["operations"] == min(tried["operations"] for tried in passed)


def test_the_latch_holds_for_the_longest_run():
    populations = [Population("input", (3,), Input(graded=True)), Population("out", (3,), Graded())]
    copy = Network(populations, [Dense("input", "out", np.eye(3))])
    spikes = np.zeros((1, MAX_STEPS, 3), bool)
    spikes[0, 0, 0] = spikes[0, -5, 1] = True
    counts = snnkit.simulate(relayed(copy, Coding("graded", input="first-spike")), spikes)
    assert counts[0, -1].tolist() == [MAX_STEPS, 5, 0]


def test_rate_is_another_name_for_poisson_and_others_are_refused(task):
    options = {"coding": "graded", "steps": 2}
    assert converted(task, input="rate", **options) == converted(task, input="poisson", **options)
    with pytest.raises(OptionError, match="input must be one of graded, poisson"):
        converted(task, input="phase")


def test_data_that_would_be_clipped_flat_is_refused(task):
    model = converted(task, input="isi", coding="graded", steps=4)
    with pytest.raises(DataError, match="calibrated on"):
        snnkit.evaluate(model, (task[1] * 255, task[2]))


def test_the_dnns_mean_and_std_are_recorded_beside_a_spike_code():
    net = nn.Sequential(nn.Flatten(), nn.Linear(8, 3))
    x = np.random.default_rng(0).random((40, 2, 2, 2), np.float32)
    model = snnkit.convert(net, x, input="isi", steps=8, tolerance=100, mean=[0.25, 0.5], std=2)
    assert model.provenance["mean"] == [0.25, 0.5]
    assert set(model.provenance["std"]) == {2}
