"""How hard the simulated scenes are: a linear model beside a small CNN, on held-out samples.

Both see the same frames. Each takes its settings from the validation split (the linear model its
penalty, the CNN its epoch, and for lanes each its threshold) and is scored on the test split.
"""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from snnkit.datasets.simulator import cars, gestures, lanes

PENALTIES = 10.0 ** np.arange(-1, 6)


def binned(recording, bins, bin_us, cell, side):
    """Log counts, `[2 * bins, side, side]`, in square cells of `cell` pixels."""
    events = recording.between(0, bins * bin_us).events
    where = events["t"] // bin_us, events["p"], events["y"] // cell, events["x"] // cell
    flat = np.ravel_multi_index(where, (bins, 2, side, side))
    return np.log1p(np.bincount(flat, minlength=bins * 2 * side**2)).reshape(-1, side, side)


def gesture_sample(index, split):
    return binned(gestures.gesture(index, split), 8, 100_000, 4, 32) / 3, index % gestures.CLASSES


def car_sample(index, split):
    return binned(cars.car(index, split), 1, 10_000, 2, 60), index % 2


def lane_sample(index, split):
    """LaneSNN's crop and sizes: 80 x 20 in, and 40 x 10 out."""
    image = lanes.lane_image(index, split)[300:600].reshape(20, 15, 80, 16).mean((1, 3))
    mask = lanes.lane_mask(index, split)[300:600].reshape(10, 30, 40, 32).any((1, 3))
    return np.sqrt(image / 64)[None], mask.ravel()


def block(inputs, outputs, stride=1, dilation=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def classifier(channels, classes):
    body = block(channels, 24, 2), block(24, 32, 2), block(32, 48, 2), block(48, 48)
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, classes))


def segmenter():
    body = block(1, 16, 2), block(16, 16), block(16, 16, dilation=2), block(16, 16, dilation=3)
    return nn.Sequential(*body, block(16, 16), nn.Conv2d(16, 1, 1), nn.Flatten())


def ridge(data):
    """The validation and test outputs of least squares, for each penalty."""
    x, y = data["train"]
    targets = y.float() if y.ndim > 1 else functional.one_hot(y).float()
    train, val, test = (data[split][0].flatten(1) - x.flatten(1).mean(0) for split in data)
    values, vectors = torch.linalg.eigh(train @ train.T)
    projected = vectors.T @ (targets - targets.mean(0))
    for penalty in PENALTIES:
        weights = train.T @ (vectors @ (projected / (values[:, None] + penalty)))
        yield val @ weights + targets.mean(0), test @ weights + targets.mean(0)


def trained(network, data, epochs):
    """The validation and test outputs of a network, after each epoch."""
    x, y = data["train"]
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, epochs * -(-len(x) // 32))
    loss = functional.binary_cross_entropy_with_logits if y.ndim > 1 else functional.cross_entropy
    for _ in range(epochs):
        network.train()
        for batch in torch.randperm(len(x)).split(32):
            optimiser.zero_grad()
            loss(network(x[batch]), y[batch].float() if y.ndim > 1 else y[batch]).backward()
            optimiser.step()
            schedule.step()
        network.eval()
        with torch.no_grad():
            outputs = [network(data[split][0]).sigmoid() for split in ("val", "test")]
        yield outputs


def held_out(candidates, data):
    """The test score, accuracy or IoU, of the candidate that is best on the validation split."""

    def score(outputs, labels, threshold):
        if labels.ndim == 1:
            return (outputs.argmax(1) == labels).float().mean().item()
        found = outputs > threshold
        return ((found & labels).sum() / (found | labels).sum()).item()

    pairs = [
        (score(val, data["val"][1], threshold), score(test, data["test"][1], threshold))
        for val, test in candidates
        for threshold in np.arange(0.1, 0.7, 0.05)
    ]
    return max(pairs, key=lambda pair: pair[0])[1]


SCENES = {  # a sample, the training samples, the CNN, its epochs
    "gestures": (gesture_sample, 1100, lambda: classifier(16, gestures.CLASSES), 20),
    "cars": (car_sample, 2000, lambda: classifier(2, 2), 8),
    "lanes": (lane_sample, 600, segmenter, 20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", choices=SCENES, help="Run this one alone.")
    chosen = parser.parse_args().scene
    torch.set_num_threads(1)
    print("| scene | train / test | constant | linear | small CNN | ms a sample |")
    print("|---|---|---|---|---|---|")
    for name in [chosen] if chosen else SCENES:
        sample, count, network, epochs = SCENES[name]
        sizes, data = {"train": count, "val": count // 5, "test": count * 3 // 10}, {}
        sample(0, "train")
        start = time.process_time()
        for split, size in sizes.items():
            x, y = map(np.array, zip(*(sample(i, split) for i in range(size)), strict=True))
            data[split] = torch.tensor(x).float(), torch.tensor(y)
        each_ms = 1000 * (time.process_time() - start) / sum(sizes.values())
        y = data["train"][1]
        mean = (y if y.ndim > 1 else functional.one_hot(y)).float().mean(0, keepdim=True)
        torch.manual_seed(0)
        models = [(mean, mean)], ridge(data), trained(network(), data, epochs)
        scores = " | ".join(f"{held_out(candidates, data):.3f}" for candidates in models)
        print(f"| {name} | {count} / {sizes['test']} | {scores} | {each_ms:.0f} |", flush=True)


if __name__ == "__main__":
    main()
