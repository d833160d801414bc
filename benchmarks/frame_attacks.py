"""PGD on each SNN against the examples made for its DNN, and the time that the usual grid takes.

python benchmarks/frame_attacks.py DNN DATA MODEL... [--limit 100] [--eps 0.1]... [--grid]
"""

import argparse
import time
from pathlib import Path

import snnkit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dnn", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--eps", type=float, action="append")
    parser.add_argument("--grid", action="store_true", help="also time the usual grid")
    given = parser.parse_args()
    attacks = [f"pgd:eps={eps}" for eps in given.eps or (0.03, 0.1, 0.15)]
    shared = {"data": given.data, "dnn": given.dnn, "limit": given.limit}

    print("accuracy, %\nmodel             attack                          SNN    DNN  DNN to SNN")
    for path in given.models:
        result = snnkit.robustness(path, attacks=attacks, **shared)
        scores = result.scores
        for row in scores.rows[:-1]:
            cells = "".join(f"{100 * scores[row, column].mean:7.1f}" for column in scores.columns)
            print(f"{path.name:18}{row.partition(',')[0]:28}{cells}", flush=True)
        for flag in result.flags:
            print(f"  flagged: {flag.message}")
        if given.grid:
            started = time.perf_counter()
            snnkit.robustness(path, **shared)
            print(f"  the usual grid: {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
