"""Time a sweep of 1,000 patterns of random flips over 1,000 samples, for each model.

python benchmarks/faults.py DATA MODEL...
"""

import argparse
import os
import tempfile
import time

from snnkit.attacks.faults.random import random_faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--patterns", type=int, default=125, help="for each default rate")
    given = parser.parse_args()
    for model in given.models:
        started = time.perf_counter()
        scores = random_faults(model, given.data, patterns=given.patterns).scores
        seconds = time.perf_counter() - started
        print(
            f"{model}: {scores.patterns.size} patterns, {scores.samples} samples, {seconds:.1f} s"
        )
        for column in scores.columns:
            print(
                "  {:>6}: {:.1%} ({:.1%} to {:.1%})".format(column, *scores[scores.rows[0], column])
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # or an interrupted run would be resumed
        os.environ["XDG_CACHE_HOME"] = cache
        main()
