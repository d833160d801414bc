"""What the built-in recipes reach: N-MNIST in five folds, and the LaneSNNs on simulated lanes.

python benchmarks/recipes.py nmnist NMNISTsmall [--set KEY=VALUE]...
python benchmarks/recipes.py lanes FOLDER [--set KEY=VALUE]...     from `snnkit data simulate lanes`
"""

import argparse
import time

import numpy as np

import snnkit
from snnkit.encoding import LaneFrames
from snnkit.model import PixelMask
from snnkit.recipes.catalogue import recipe_names

FOLDS = 5


def nmnist(folder, settings):
    """Each fold is scored once, by the last epoch of a run that never saw it."""
    data, scores = snnkit.load_data(folder), []
    folds = np.arange(len(data)) % FOLDS  # samples come by class, so this is stratified
    for fold in range(FOLDS):
        train, test = (data.subset(np.flatnonzero(held == (folds == fold))) for held in (0, 1))
        model = snnkit.train("nmnist", train, set=["training.validation=0", *settings])
        scores.append(snnkit.evaluate(model, test).accuracy)
        print(f"fold {fold + 1}: {scores[-1]:.1%}", flush=True)
    print(f"mean: {np.mean(scores):.1%}")


def lanes(folder, settings):
    framer = LaneFrames()
    train, validation, test = (
        np.concatenate(
            [framer.masks(masks) for _, masks in snnkit.load_data(folder, split=split).batches(16)]
        )
        for split in ("train", "val", "test")
    )

    def mean_mask_iou(level, masks):
        guess = np.broadcast_to(train.mean(axis=0) > level, masks.shape)
        return PixelMask().score(guess, masks).mean()

    level = max(np.linspace(0, 1, 50), key=lambda level: mean_mask_iou(level, validation))
    print("| recipe | test IoU | seconds to train |\n|---|---|---|")
    print(f"| the constant mean mask | {mean_mask_iou(level, test):.3f} | |", flush=True)
    for name in (name for name in recipe_names() if name.startswith("lanesnn")):
        started = time.perf_counter()
        model = snnkit.train(name, folder, set=settings)
        seconds = time.perf_counter() - started
        print(
            f"| `{name}` | {snnkit.evaluate(model, folder).iou:.3f} | {seconds:.0f} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["nmnist", "lanes"])
    parser.add_argument("folder")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    {"nmnist": nmnist, "lanes": lanes}[options.job](options.folder, options.set)
