"""The demo: train a small CNN on scikit-learn's bundled digits, convert it, and run it on Lava."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from snnkit.conversion import convert
from snnkit.model import Model, evaluate, verify

STEPS = 8
_EPOCHS = 20
_BATCH = 64
_VERIFIED = 50


@dataclass(frozen=True)
class Comparison:
    """The DNN and the SNN on test digits, which neither training nor conversion has seen."""

    samples: int
    steps: int
    dnn_accuracy: float
    engine_accuracy: float
    lava_accuracy: float
    spikes: int
    mismatches: int


def run_demo(seed: int = 0, tell: Callable[[str], None] = print) -> tuple[Model, Comparison]:
    """Run the whole demo in memory. `tell` hears of each stage as it starts."""
    pixels, labels = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32).reshape(-1, 1, 8, 8)
    x_train, x_test, y_train, y_test = train_test_split(
        images, torch.tensor(labels), test_size=0.2, stratify=labels, random_state=seed
    )
    tell(f"Training a CNN on {len(x_train):,} digits")
    dnn = _trained_cnn(x_train, y_train, seed)
    dnn_accuracy = (dnn(x_test).argmax(1) == y_test).double().mean().item()

    tell(f"Converting it to binary spikes over {STEPS} steps")
    model = convert(dnn, (x_train, y_train), coding="rate", steps=STEPS, seed=seed)

    tell(f"Running {len(x_test)} test digits on the engine and on Lava's Loihi 2 simulator")
    engine, lava = (evaluate(model, (x_test, y_test), backend=b) for b in ("engine", "lava"))

    tell(f"Comparing every neuron of the two, on {_VERIFIED} of those digits")
    check = verify(model, x_test, limit=_VERIFIED, seed=seed)
    return model, Comparison(
        len(x_test), STEPS, dnn_accuracy, engine.score, lava.score, check.spikes, check.mismatches
    )


def _trained_cnn(images: torch.Tensor, labels: torch.Tensor, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        dnn = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 10),
        )
        optimiser = torch.optim.AdamW(dnn.parameters(), lr=3e-3)
        for _ in range(_EPOCHS):
            for batch in torch.split(torch.randperm(len(images)), _BATCH):
                optimiser.zero_grad()
                torch.autograd.backward(
                    nn.functional.cross_entropy(dnn(images[batch]), labels[batch])
                )
                optimiser.step()
    return dnn.eval()
