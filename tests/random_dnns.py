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
