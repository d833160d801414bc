"""Fashion-MNIST and the thesis's cNet trained on it, which several benchmarks share."""

from __future__ import annotations

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

from snnkit.files import atomic_path

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "snnkit"
SPLITS = {
    "train": ("train", slice(55_000)),
    "validation": ("train", slice(55_000, None)),
    "test": ("t10k", slice(None)),
}


def fashion(split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images `[N, 1, 28, 28]` in 0..1 and labels of "train", "validation" or "test"."""
    prefix, part = SPLITS[split]

    def read(name: str, header: int) -> np.ndarray:
        packed = (FASHION / f"{prefix}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[part]
    return images.astype(np.float32) / 255, read("labels-idx1", 8)[part].astype(np.int64)


def cnet() -> nn.Sequential:
    """Table 6.2 of the thesis."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 4, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(64, 10, 4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(40, 10),
    )


def trained_cnet() -> nn.Sequential:
    """cNet trained on the "train" split, which takes two minutes once and is then cached."""
    torch.manual_seed(0)
    net = cnet()
    weights = CACHE / "cnet-fashion.pt"
    if not weights.exists():
        _train(net)
        CACHE.mkdir(parents=True, exist_ok=True)
        with atomic_path(weights) as partial:
            torch.save(net.state_dict(), partial)
    net.load_state_dict(torch.load(weights, weights_only=True))
    return net.eval()


def _train(net: nn.Module, epochs: int = 6, batch: int = 128) -> None:
    images, labels = map(torch.from_numpy, fashion("train"))
    optimiser = torch.optim.Adam(net.parameters(), weight_decay=1e-4)
    updates = epochs * -(-len(images) // batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=updates)
    for _ in range(epochs):
        for chosen in torch.randperm(len(images)).split(batch):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(images[chosen]), labels[chosen]).backward()
            optimiser.step()
            schedule.step()


if __name__ == "__main__":
    x, y = map(torch.from_numpy, fashion("validation"))
    print(f"validation accuracy {(trained_cnet()(x).argmax(1) == y).float().mean():.2%}")
