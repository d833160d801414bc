import numpy as np
import torch
from torch import nn

from snnkit.conversion import convert, equalising

X = np.random.default_rng(0).random((96, 16, 6, 6), np.float32)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((self.branch(x) + x).relu())


def unsplit_error(net):
    model = convert(net, X[:64], coding="graded", task="regression", tolerance=100)
    assert not model.provenance["split_layers"]
    wanted = net(torch.from_numpy(X[64:])).numpy()
    return np.linalg.norm(model.outputs(X[64:]) - wanted) / np.linalg.norm(wanted - wanted.mean(0))


def test_a_branch_that_is_off_in_some_channels_does_not_coarsen_the_shortcut(monkeypatch):
    torch.manual_seed(0)
    net = Residual().requires_grad_(False)
    net.branch.weight *= torch.logspace(-4, 0, 16)[:, None, None, None]
    equalised = unsplit_error(net)
    monkeypatch.setattr(equalising, "shared", lambda step, *_: step)
    monkeypatch.setattr(equalising, "snapped", lambda layer, maps, unit: unit)
    assert equalised < unsplit_error(net) / 2


def test_one_channel_of_a_large_unit_does_not_coarsen_the_rows_that_read_it(monkeypatch):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.ReLU(), nn.Conv2d(16, 8, 1))
    net.requires_grad_(False)
    net[0].weight[0] *= 30  # so that the channel is quiet, yet too near to firing to be emptied
    net[0].bias[0] = -300
    equalised = unsplit_error(net)
    monkeypatch.setattr(equalising, "lifted", lambda unit, *_: unit)
    assert equalised < unsplit_error(net) / 2
