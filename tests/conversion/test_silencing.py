import numpy as np
import pytest
import torch
from torch import nn

from snnkit.conversion import convert

X = np.random.default_rng(0).random((200, 1, 4, 4), np.float32)

pytestmark = pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")


@pytest.mark.parametrize("bias", [-1e3, -1e7, -1e20])
@pytest.mark.parametrize(("options", "most"), [({"coding": "graded"}, 0.01), ({"steps": 32}, 0.04)])
def test_a_dead_channels_huge_bias_costs_the_others_nothing(bias, options, most):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten())
    net.extend([nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 4)])
    net[0].bias.data[3] = net[3].bias.data[5] = bias
    model = convert(net, X, **{"coding": "rate"} | options)
    assert model.provenance["output_error"] < most


def test_a_neuron_whose_input_is_quiet_in_calibration_still_fires():
    net = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    net[0].weight.data, net[0].bias.data = torch.eye(2), torch.tensor([0, -0.5])
    quiet = X.reshape(-1, 2) * np.float32([1, 0])
    model = convert(net, quiet, coding="graded", task="regression")
    assert model.outputs(np.ones((1, 2)))[0] == pytest.approx([1, 0.5], abs=0.01)
