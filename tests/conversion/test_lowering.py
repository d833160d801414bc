"""Lowering keeps the function, and so do both codings, for every way that operators combine."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from snnkit.conversion import convert
from snnkit.conversion.dnn import read_dnn
from snnkit.conversion.lowering import drives, lower
from snnkit.network import Graded

SHAPE = (2, 9, 9)


class Call(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def conv(inputs=2, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **options)


def norm(channels=4, kind=nn.BatchNorm2d, low=-1.5):
    module = kind(channels)
    nn.init.uniform_(module.weight, low, 1.5)
    nn.init.normal_(module.bias)
    return module


relu = nn.ReLU
BODIES = {
    "groups and dilation": lambda: [conv(groups=2, dilation=2), relu(), conv(4, 4, groups=4)],
    "stride and padding": lambda: [conv(stride=(2, 1), padding=(1, 2)), relu()],
    "uneven padding": lambda: [nn.ZeroPad2d((0, 2, 1, 0)), conv(dilation=2), relu()],
    "norm before padding": lambda: [conv(), relu(), norm(), conv(4, padding=1), relu()],
    "max pools": lambda: [conv(), relu(), nn.MaxPool2d(2), conv(4, 4, 2), relu(), nn.MaxPool2d(2)],
    "padded max pool": lambda: [conv(), relu(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)],
    "max pool then relu": lambda: [conv(), nn.MaxPool2d(2), relu()],
    "signed max pool": lambda: [nn.MaxPool2d(3, 2, 1), conv(), relu()],
    "norm then max pool": lambda: [conv(), relu(), norm(), nn.MaxPool2d(2)],
    "pool before padding": lambda: [conv(), relu(), nn.AvgPool2d(2), conv(4, padding=1), relu()],
    "padded average": lambda: [conv(), relu(), norm(), nn.AvgPool2d(3, 2, 1, True, False)],
    "signed average": lambda: [conv(), nn.AvgPool2d(2), relu()],
    "adaptive average": lambda: [conv(), relu(), nn.AdaptiveAvgPool2d((3, 2))],
    "global average": lambda: [conv(), relu(), nn.AdaptiveAvgPool2d(1)],
    "no relu between": lambda: [conv(), conv(4), nn.Flatten(), nn.Linear(100, 12)],
    "norm after flatten": lambda: [conv(), nn.Flatten(), norm(196, nn.BatchNorm1d), relu()],
    "dense into conv": lambda: [
        *(nn.Flatten(), nn.Linear(162, 32), relu(), nn.Unflatten(1, (2, 4, 4)), conv(), relu())
    ],
    "residual": lambda: [
        *(conv(), relu()),
        Call(lambda x, f, g: F.relu(g(F.relu(f(x))) + x), conv(4, padding=1), conv(4, padding=1)),
    ],
    "residual before relu": lambda: [
        conv(),
        Call(lambda x, f: f(F.relu(x)) + x, conv(4, padding=1)),
    ],
}


@pytest.fixture(params=BODIES)
def case(request):
    torch.manual_seed(0)
    x = torch.randn(300, *SHAPE)
    body = nn.Sequential(*BODIES[request.param](), nn.Flatten()).eval()
    net = nn.Sequential(body, nn.Linear(body(x).shape[1], 5)).eval()
    return net, x.numpy(), net(x).detach().numpy()


def error(got, wanted):
    """Relative to how the outputs vary, so that the bias alone scores 1."""
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted - wanted.mean(0))


def test_layers_compute_what_torch_does(case):
    net, x, wanted = case
    *_, (_, got, _) = drives(lower(read_dnn(net, SHAPE)), torch.from_numpy(x))
    assert error(got.numpy(), wanted) < 1e-4


def test_graded_coding_is_near_exact_on_unseen_samples(case):
    net, x, wanted = case
    model = convert(net, x[:200], coding="graded")
    assert model.steps == 1
    assert all(isinstance(p.neuron, Graded) for p in model.network.populations[1:])
    assert error(model.outputs(x[200:]), wanted[200:]) < 0.02


def test_rate_coding_converges_on_unseen_samples(case):
    net, x, wanted = case
    model = convert(net, x[:200], coding="rate", steps=128)
    assert error(model.outputs(x[200:]), wanted[200:]) < 0.12


@pytest.mark.parametrize(("options", "resolution"), [({"coding": "graded"}, 0.005), ({}, 1 / 32)])
def test_max_pooling_gives_the_maximum(options, resolution):
    net = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
    x = np.random.default_rng(0).random((200, 1, 2, 2))
    model = convert(net, x, **options or {"coding": "rate", "steps": 32})
    assert model.outputs(np.array([[[[0.5, 0.3], [0.2, 0.37]]]])).item() == pytest.approx(
        0.5, abs=resolution
    )


@pytest.mark.parametrize("options", [{"coding": "graded"}, {"coding": "rate", "steps": 64}])
def test_a_skip_path_adds_in_the_same_units(options):
    tenfold = nn.Linear(3, 3, bias=False)
    tenfold.weight.data = 10 * torch.eye(3)
    x = np.random.default_rng(0).random((400, 3))
    model = convert(Call(lambda x, f: F.relu(f(x) + x), tenfold), x, **options)
    probe = np.array([[0.1, 0.5, 0.8]])
    assert model.outputs(probe) == pytest.approx(11 * probe, abs=0.15)
