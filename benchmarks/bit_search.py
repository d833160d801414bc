"""The flips that the search needs to break each model, beside as many random ones.

    python benchmarks/bit_search.py MODEL... --train digits.npz --test FOLDER

Flips are chosen on the images of `--train`, and scored on those of `--test`.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import snnkit
from snnkit.attacks.faults.search import search_faults
from snnkit.cli.output import percent, print_table

HEADER = "model", "bits", "flips", "accuracy", "clean", "at random", "samples", "CPU seconds"


def measured(path: Path, train: Path, test: Path, limit: int | None, seed: int) -> list[object]:
    model = snnkit.load(path)
    arrays = {}
    for split, data in (("train", train), ("test", test)):
        opened = model.open(data, split=split if data.is_dir() else None)
        arrays |= {f"x_{split}": opened.samples(), f"y_{split}": opened.labels}
    with TemporaryDirectory() as folder:
        np.savez(both := Path(folder, "both.npz"), **arrays)
        start = time.process_time()
        result = search_faults(model, both, limit=limit, seed=seed)
        seconds = round(time.process_time() - start)
    scores = map(percent, (result.accuracy, result.clean_accuracy, result.random_accuracy))
    return [path.stem, result.bits, len(result.flips), *scores, result.samples, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    for option in ("--train", "--test"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument("--limit", type=int, help="Score only so many test images.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    settings = given.train, given.test, given.limit, given.seed
    print_table([measured(path, *settings) for path in given.models], HEADER)


if __name__ == "__main__":
    main()
