"""Networks made of every supported operator convert exactly, and into few populations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_dnns import Forward, random_architecture
from torch import nn

import snnkit
from snnkit.conversion.dnn import read_dnn
from snnkit.conversion.lowering import drives, lower


def samples(count, shape):
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32)


def error(got, net, x):
    wanted = net(torch.from_numpy(x)).detach().numpy()
    return np.linalg.norm(np.reshape(got, wanted.shape) - wanted) / np.linalg.norm(wanted)


def lowered(net, x):
    layers = lower(read_dnn(net, x.shape[1:]))
    *_, (_, got, _) = drives(layers, torch.from_numpy(x))
    assert error(got.numpy(), net, x) < 1e-4
    return layers


@pytest.mark.parametrize("seed", range(100))
def test_a_random_architecture_is_within_one_percent_on_unseen_samples(seed):
    net, shape = random_architecture(seed)
    x = samples(128, shape)
    lowered(net, x)
    model = snnkit.convert(net, x[:96], coding="graded")
    assert error(model.outputs(x[96:]), net, x[96:]) < 0.01


@pytest.mark.parametrize("seed", range(9))
def test_rate_coding_follows_each_kind_of_block(seed):
    net, shape = random_architecture(seed)
    x = samples(128, shape)
    model = snnkit.convert(net, x[:96], coding="rate", steps=256)
    assert error(model.outputs(x[96:]), net, x[96:]) < 0.12


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_lava_gives_the_same_spikes(seed):
    net, shape = random_architecture(seed)
    x = samples(64, shape)
    result = snnkit.verify(snnkit.convert(net, x, coding="graded"), x[:2])
    assert result.spikes
    assert not result.mismatches


@pytest.mark.parametrize(
    ("between", "channels", "extra"),
    [
        (lambda x: torch.cat([x.relu(), x], 1), 8, 1),
        (lambda x: x.permute(0, 2, 3, 1).relu().permute(0, 3, 1, 2), 4, 0),
        (lambda x: torch.cat([y := x.movedim(1, -1), y.relu()], -1).movedim(-1, 1), 8, 1),
        (lambda x: F.interpolate(x.relu(), scale_factor=2), 4, 1),
        (F.relu6, 4, 1),
        (F.leaky_relu, 4, 1),
        (lambda x: x.clamp(-1e4, 0.5), 4, 3),
        (lambda x: x, 4, 0),
    ],
)
def test_operators_cost_few_populations(between, channels, extra):
    net = nn.Sequential(nn.Conv2d(2, 4, 3), Forward(between), nn.Conv2d(channels, 3, 3))
    assert len(lowered(net, 9 * samples(8, (2, 6, 7)))) == 2 + extra


@pytest.mark.parametrize(
    ("shape", "taken", "layers"),
    [
        ((5, 6, 3), (3, 5, 6), 2),
        ((7, 3), (3, 1, 7), 2),
        ((3, 3, 3), (3, 3, 3), 3),
        ((3, 3), (3, 3), 3),
    ],
)
def test_channels_last_samples_are_never_misread(shape, taken, layers):
    torch.manual_seed(0)
    conv = (nn.Conv1d if len(shape) == 2 else nn.Conv2d)(3, 4, 3, padding=1)
    body = Forward(lambda x, f: f((2 * x).movedim(-1, 1)).movedim(1, -1).relu().flatten(1), conv)
    net = nn.Sequential(body, nn.Linear(4 * np.prod(shape[:-1]), 5))
    x = samples(128, shape)
    model = snnkit.convert(net, x[:96], coding="graded")
    assert model.network.input_shape == taken
    assert len(model.network.populations) == 1 + layers
    assert error(model.outputs(x[96:]), net, x[96:]) < 0.02
