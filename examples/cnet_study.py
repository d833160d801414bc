"""Rerun the thesis's study of conversion on cNet: the reset mode, DThIR and duration.

    python examples/cnet_study.py [DATA] [-o study.png]

DATA is any set of labelled images of at least 24 x 24, such as a folder of MNIST's IDX files.
Without it, scikit-learn's digits are enlarged to 28 x 28.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import snnkit
from snnkit.conversion import convert

RESETS = {"soft": "tab:blue", "hard": "tab:orange"}


def images(path, limit):
    """Shuffled images `[N, C, H, W]` from 0 to 1, their labels, and their name."""
    if path:
        data = snnkit.load_data(path, default_split="train", limit=limit)
        x, y, name = torch.tensor(data.samples()).float(), data.labels, Path(path).name
        x = x[:, None] if x.ndim == 3 else x.movedim(3, 1) if x.shape[3] <= 4 else x
    else:
        from sklearn.datasets import load_digits

        digits, name = load_digits(), "scikit-learn's digits"
        x, y = torch.tensor(digits.images[:limit, None]).float(), digits.target[:limit]
        x = nn.functional.interpolate(x, 28, mode="bilinear")
    order = np.random.default_rng(0).permutation(len(x))
    return x[order] / x.max(), torch.tensor(y[order]).long(), name


def trained_cnet(x, y, epochs):
    """Table 6.2 of the thesis, with its L2 penalty on the weights."""
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(x.shape[1], 16, 4, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, stride=2), nn.ReLU(), nn.Conv2d(64, 10, 4), nn.ReLU(), nn.Flatten()),
    )
    net.append(nn.Linear(net(x[:1]).shape[1], int(y.max()) + 1))
    optimiser = torch.optim.Adam(net.parameters(), 2e-3, weight_decay=1e-4)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(32):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
            optimiser.step()
    return net.eval()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("-o", "--output", default="cnet_study.png")
    parser.add_argument("--limit", type=int, default=10_000, help="images in all")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--dthir", type=float, nargs="+", default=[2, 8, 32])
    parser.add_argument("--steps", type=int, nargs="+", default=[4, 16, 64, 256])
    options = parser.parse_args(arguments)

    x, y, name = images(options.data, options.limit)
    held = min(len(x) // 4, 1000)
    net = trained_cnet(x[held:], y[held:], options.epochs)
    calibration, x, y = x[held : held + 256], x[:held], y[:held].numpy()
    wanted = net(x).detach().numpy()
    dnn = 100 * np.mean(wanted.argmax(1) == y)
    print(f"DNN: {dnn:.1f}% on {held} held-out images of {name}")

    # As in the thesis, DThIR varies at the longest duration, and the duration at the lowest DThIR.
    longest, lowest = max(options.steps), min(options.dthir)
    settings = {(d, longest) for d in options.dthir} | {(lowest, t) for t in options.steps}
    outputs, accuracy = {}, {}
    for reset in RESETS:
        for dthir, steps in sorted(settings):
            model = convert(net, calibration, coding="rate", reset=reset, dthir=dthir, steps=steps)
            got = outputs[reset, dthir, steps] = model.outputs(x.numpy())
            score = accuracy[reset, dthir, steps] = 100 * np.mean(got.argmax(1) == y)
            error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
            print(f"{reset} reset, DThIR {dthir:g}, {steps} steps: {score:.1f}%, error {error:.1%}")

    figure = Figure((12, 3.8), layout="constrained")
    figure.suptitle(f"cNet on {name}")
    by_dthir, by_steps, correlation = figure.subplots(1, 3)
    for reset, colour in RESETS.items():
        style = {"color": colour, "marker": "o", "label": f"{reset} reset"}
        by_dthir.plot(options.dthir, [accuracy[reset, d, longest] for d in options.dthir], **style)
        by_steps.plot(options.steps, [accuracy[reset, lowest, t] for t in options.steps], **style)
    for reset, colour in reversed(RESETS.items()):
        got = outputs[reset, lowest, longest]
        correlation.plot(wanted.ravel(), got.ravel(), ".", color=colour, markersize=2, alpha=0.4)
    for axes, ticks in ((by_dthir, options.dthir), (by_steps, options.steps)):
        axes.axhline(dnn, color="black", linestyle=":", label="DNN")
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.legend(frameon=False)
    by_dthir.set(title=f"{longest} steps", xlabel="DThIR", ylabel="accuracy, %")
    by_steps.set(title=f"DThIR {lowest:g}", xlabel="steps", ylabel="accuracy, %")
    correlation.axline((0, 0), slope=1, color="black", linewidth=0.5)
    title = f"DThIR {lowest:g}, {longest} steps"
    correlation.set(title=title, xlabel="DNN output", ylabel="SNN output")
    figure.savefig(options.output, dpi=120)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
