"""NSGA-II's hypervolume beside random search's, at equal trials, on scikit-learn's 8x8 digits.

    python benchmarks/hypervolume.py [--trials 48] [--seeds 3]

The hypervolume is the share of a fixed box, in validation accuracy and the logarithm of estimated
energy, that a study's trials dominate. No trial is pruned, so both samplers train as many models.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits

from snnkit.cli.output import print_table
from snnkit.recipes.recipe import Recipe, Training
from snnkit.search import search
from snnkit.search.pareto import hypervolume
from snnkit.search.results import Trial

RECIPE = Recipe(
    layers=("dense:units=64", "dense"),
    input="poisson:steps=16",
    training=Training(batch_size=64, lr=0.01, loss="cross-entropy:scale=10", validation=0.3),
)
RANGES = {
    "layers.0.units": {"low": 8, "high": 128, "log": True},
    "input.steps": {"low": 2, "high": 16, "log": True},
    "neuron.threshold": {"low": 0.25, "high": 2.0, "log": True},
    "neuron.voltage_decay": {"low": 0.01, "high": 0.5, "log": True},
    "training.lr": {"low": 0.001, "high": 0.1, "log": True},
    "training.activity_penalty": [0.0, 0.1, 1.0],
}
EPOCHS = 3
LEAST_ACCURACY, ENERGY_UJ = 0.5, (0.01, 10.0)
SAMPLERS = "nsga2", "random"


def study(sampler: str, trials: int, seed: int) -> Sequence[Trial]:
    digits = load_digits()
    data = (digits.images[:, None] / 16).astype(np.float32), digits.target
    table = {"ranges": RANGES, "prune": False, "objectives": ["accuracy", "energy"]}
    options = {"sampler": sampler, "trials": trials, "epochs": EPOCHS, "seed": seed, "workers": 1}
    with TemporaryDirectory() as folder:
        return search(RECIPE, data, output=folder, set={"search": table}, **options).trials


def share(trials: Sequence[Trial]) -> float:
    least, most = np.log10(ENERGY_UJ)
    points = [
        (trial.values["accuracy"], max(np.log10(trial.values["energy"]), least))
        for trial in trials
        if trial.state == "complete"
    ]
    box = (1 - LEAST_ACCURACY) * (most - least)
    return hypervolume(points, [True, False], [LEAST_ACCURACY, most]) / box


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    counts = [options.trials * third // 3 for third in (1, 2, 3)]
    rows = []
    for sampler in SAMPLERS:
        studies = [study(sampler, options.trials, seed) for seed in range(options.seeds)]
        for count in counts:
            shares = [share(trials[:count]) for trials in studies]
            failed = sum(trial.state == "failed" for trials in studies for trial in trials[:count])
            rows.append([sampler, count, *(f"{s:.3f}" for s in (*shares, np.mean(shares))), failed])
    seeds = (f"seed {seed}" for seed in range(options.seeds))
    print_table(rows, ["sampler", "trials", *seeds, "mean", "failed"])


if __name__ == "__main__":
    main()
