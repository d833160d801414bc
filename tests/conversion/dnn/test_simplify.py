import pytest
import torch
from random_dnns import Forward, trained_look
from torch import nn

from snnkit.conversion.dnn import read_dnn

SHAPE = (4, 6, 6)
LAYERS = {
    "conv": lambda: nn.Conv2d(4, 4, 3, groups=2),
    "padded": lambda: nn.Conv2d(4, 4, 3, padding=1),
    "norm": lambda: nn.BatchNorm2d(4),
    "norm1d": lambda: nn.BatchNorm1d(36),
    "dense": lambda: nn.Linear(36, 36),
    "halve": lambda: Forward(lambda x: x / 2),
    "shift": lambda: Forward(lambda x: x + 1),
    "negate": lambda: Forward(lambda x: -x),
    "max": lambda: nn.MaxPool2d(2),
    "mean": lambda: nn.AvgPool2d(2),
    "padded_mean": lambda: nn.AvgPool2d(2, padding=1),
    "pad": lambda: nn.ZeroPad2d((1, 0, 0, 2)),
    "unflatten": lambda: nn.Unflatten(1, SHAPE),
    "flatten": nn.Flatten,
    "relu": nn.ReLU,
    "dropout": nn.Dropout,
}


@pytest.mark.parametrize(
    ("layers", "operators"),
    [
        ("padded norm relu", "Conv Relu"),
        ("relu norm conv", "Relu Conv"),
        ("relu halve padded", "Relu Conv"),
        ("relu norm padded", "Relu Affine Conv"),
        ("padded max halve shift relu", "Conv MaxPool Relu"),
        ("padded max negate relu", "Conv MaxPool Affine Relu"),
        ("relu norm mean dropout flatten dense", "Relu AvgPool Reshape Dense"),
        ("relu shift padded_mean conv", "Relu Affine AvgPool Conv"),
        ("max flatten norm1d dense norm1d relu", "MaxPool Reshape Dense Relu"),
        ("norm shift relu norm", "Affine Relu Affine"),
        ("pad padded", "Conv"),
        ("flatten unflatten negate negate relu", "Relu"),
    ],
)
def test_all_that_is_exact_is_folded_and_no_more(layers, operators, assert_gives):
    module = trained_look(nn.Sequential(*(LAYERS[name]() for name in layers.split())))
    dnn = read_dnn(module, SHAPE)
    assert [type(node.op).__name__ for node in dnn.nodes] == operators.split()
    batch = torch.randn(3, *SHAPE)
    assert_gives(dnn, batch, module(batch))


def test_a_layer_that_two_paths_read_takes_in_neither(assert_gives):
    parts = LAYERS["padded"](), LAYERS["norm"]()
    module = trained_look(Forward(lambda x, conv, norm: norm(y := conv(x)) + y, *parts))
    dnn = read_dnn(module, SHAPE)
    assert [node.name for node in dnn.consumers("parts.0")] == ["parts.1", "add"]
    batch = torch.randn(3, *SHAPE)
    assert_gives(dnn, batch, module(batch))
