"""Seeded random torch models, built from the operators that conversion supports."""

import random

import torch
import torch.nn.functional as F
from torch import nn


class Forward(nn.Module):
    """A module whose forward is `function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def trained_look(module):
    """Give batch norms statistics and gains of both signs, which a new one lacks."""
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.running_mean.normal_(0, 0.5)
            part.running_var.uniform_(0.5, 2)
            if part.affine:
                part.weight.data.normal_(1, 0.8)
                part.bias.data.normal_(0, 0.5)
    return module.eval()


def random_dnn(seed):
    """A model in eval mode, and the shape of one input sample."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (rng.randint(1, 4), rng.randint(9, 20), rng.randint(9, 20))
    x = torch.zeros(2, *shape)
    layers = []
    for pick in [_image_layer] * rng.randint(3, 8) + [_flattener] + [_flat_layer] * 3:
        layers.append(pick(rng, *x.shape[1:]).eval())
        x = layers[-1](x)
    layers.append(nn.Linear(x.shape[1], 5))
    layers.append(rng.choice([nn.Identity(), nn.Softmax(1), nn.LogSoftmax(-1)]))
    return trained_look(nn.Sequential(*layers)), shape


def _image_layer(rng, channels, height, width):
    kernel = (rng.randint(1, min(3, height)), rng.randint(1, min(3, width)))
    stride = (rng.randint(1, 2), rng.randint(1, 2))
    padding = tuple(rng.randint(0, k // 2) for k in kernel)
    groups = rng.choice([g for g in range(1, channels + 1) if channels % g == 0])
    outputs, ceil = groups * rng.randint(1, 3), rng.random() < 0.5
    mean, std = torch.randn(channels, 1, 1), torch.rand(1, channels, 1, 1) + 0.5
    return rng.choice(
        [
            nn.Conv2d(channels, outputs, kernel, stride, padding, groups=groups, bias=ceil),
            nn.Conv2d(channels, outputs, kernel, stride, groups=groups),
            nn.Conv2d(channels, outputs, kernel, stride, padding=2, dilation=2),
            nn.Conv2d(channels, outputs, kernel, padding="same"),
            nn.BatchNorm2d(channels),
            nn.BatchNorm2d(channels, affine=ceil),
            nn.ReLU(),
            Forward(F.relu),
            nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil),
            nn.AvgPool2d(kernel, stride, padding, ceil, count_include_pad=rng.random() < 0.5),
            nn.ZeroPad2d((0, 1, 2, 0)),
            nn.Dropout2d(),
            Forward(lambda x: (x - mean) / std),
            Forward(lambda x, f: torch.relu(f(x) + x), nn.Conv2d(channels, channels, 3, 1, 1)),
        ]
    )


def _flattener(rng, *shape):
    return rng.choice(
        [
            nn.Flatten(),
            Forward(lambda x: x.reshape(x.size(0), -1)),
            Forward(lambda x: x.reshape(-1, shape[0] * shape[1] * shape[2])),
            Forward(lambda x: x.mean((2, 3))),
            Forward(lambda x: x.mean(-1).mean(-1)),
            Forward(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze(3).squeeze(2)),
            nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        ]
    )


def _flat_layer(rng, size):
    dense = nn.Linear(size, rng.randint(4, 12), bias=rng.random() < 0.5)
    return rng.choice([dense, nn.BatchNorm1d(size), nn.ReLU(), nn.Dropout()])


def random_architecture(seed):
    """A tiny model of real networks' blocks, and a sample's shape. A quarter are 1-D."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    sides = (rng.randint(6, 10),) if seed % 4 == 3 else (rng.randint(4, 6), rng.randint(4, 6))
    shape = (rng.randint(1, 3), *sides)
    x, layers = torch.zeros(2, *shape), []

    def append(layer):
        layers.append(layer.eval())
        return layer(x)

    x = append(nn.Sequential(_conv(x, 4, 3, padding=1), _activation(rng, 4)))
    for block in (BLOCKS[seed % len(BLOCKS)], rng.choice(BLOCKS)):
        x = append(block(rng, x))
    channels_last = Forward(lambda x: x.movedim(1, -1).flatten(1))
    x = append(rng.choice([nn.Flatten(), channels_last, Forward(lambda x: x.flatten(2).mean(2))]))
    layers.append(nn.Linear(x.shape[1], 5))
    return trained_look(nn.Sequential(*layers)), shape


def _sized(kind, x):
    """The 1-D or 2-D module of this kind, as suits `x`."""
    return getattr(nn, f"{kind}{x.ndim - 2}d")


def _conv(x, outputs, kernel, inputs=None, **options):
    conv = _sized("Conv", x)(inputs or x.shape[1], outputs, kernel, **options)
    nn.init.kaiming_normal_(conv.weight)  # torch's default lets the signal fade with depth
    return conv


def _activation(rng, channels):
    prelu = nn.PReLU(channels)
    prelu.weight.data.uniform_(-0.3, 0.6)
    # Tripled, activations reach ReLU6's upper bound.
    relu6 = Forward(lambda x: F.relu6(3 * x) / 3)
    floor = Forward(lambda x: x.clamp(min=-0.5))
    return rng.choice([nn.ReLU(), relu6, nn.Hardtanh(), nn.LeakyReLU(0.1), prelu, floor])


def _residual(rng, x):
    same = _conv(x, x.shape[1], 3, padding=1)
    return Forward(lambda x, f, act: act(f(x) + x), same, _activation(rng, x.shape[1]))


def _dense_block(rng, x):
    grow = nn.Sequential(_sized("BatchNorm", x)(x.shape[1]), nn.ReLU(), _conv(x, 2, 3, padding=1))
    squeeze = _conv(x, 4, 1, x.shape[1] + 2, groups=rng.choice([1, 2]))
    return Forward(lambda x, f, g: g(torch.cat([x, f(x)], 1)), grow, squeeze)


def _inverted_residual(rng, x):
    channels = x.shape[1]
    body = nn.Sequential(
        *(_conv(x, 6, 1), nn.ReLU6(), _conv(x, 6, 3, 6, padding=1, groups=6), nn.ReLU6()),
        *(_conv(x, channels, 1, 6), _sized("BatchNorm", x)(channels)),
    )
    return nn.Sequential(_conv(x, channels, 1), Forward(lambda x, f: x + f(x), body))


def _u_net(rng, x):
    odd = [n for side in reversed(x.shape[2:]) for n in (0, side % 2)]
    down = _sized(rng.choice(["MaxPool", "AvgPool"]), x)(2)
    inner = nn.Sequential(down, _conv(x, 2, 1), nn.ReLU(), nn.Upsample(scale_factor=2))
    merge = nn.Sequential(_conv(x, 4, 3, x.shape[1] + 2, padding=1), _activation(rng, 4))
    return Forward(lambda x, f, g: g(torch.cat([F.pad(f(x), odd), x], 1)), inner, merge)


def _depthwise(rng, x):
    """With a depth multiplier, and the uneven padding of a strided "same" convolution."""
    channels, widths = x.shape[1], (1, 2) * (x.ndim - 2)
    conv = _conv(x, 2 * channels, 3, stride=2, groups=channels)
    return Forward(lambda x, f, g: g(f(F.pad(x, widths))), conv, _activation(rng, 2 * channels))


def _shared(rng, x):
    same = _conv(x, x.shape[1], 3, padding=2, dilation=2)
    return Forward(lambda x, f, act: f(act(f(x))), same, _activation(rng, x.shape[1]))


def _side_by_side(rng, x):
    axis = rng.randrange(2, x.ndim)
    return Forward(lambda x, f: torch.cat([f(x).relu(), x], axis), _conv(x, x.shape[1], 1))


def _transposed(rng, x):
    swapped = x.transpose(-1, -2)
    return Forward(lambda x, f: f(x.transpose(-1, -2)).relu(), _conv(swapped, 4, 1))


def _pooled(rng, x):
    pools = [_sized(kind, x)(3, 2, 1) for kind in ("MaxPool", "AvgPool")]
    return rng.choice([*pools, _sized("AdaptiveAvgPool", x)(3)])


BLOCKS = [
    _residual,
    _dense_block,
    _inverted_residual,
    _u_net,
    _depthwise,
    _shared,
    _side_by_side,
    _transposed,
    _pooled,
]
