"""Harden a model, then score it on the test split under attack, before and after.

    python benchmarks/defence.py carsnn-lite Prophesee_Dataset_n_cars --finetune 10 --tolerance 4

The target is held against the first model's clean score: the filter may cost 2 points, and the
worst of the five DVS-Attacks in threat model B 3. Threat model C and `adaptive` stand beside it.
"""

import argparse
import time

import snnkit
from snnkit.attacks.defence import split_data
from snnkit.attacks.defence.hardening import DVS_ATTACKS
from snnkit.filters.chains import spelt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("-o", "--output", help="keep the hardened model")
    parser.add_argument("--hardened", help="score this one, and do not harden again")
    parser.add_argument("--finetune", type=int, default=0)
    parser.add_argument("--tolerance", type=float, default=2, help="in points, on validation data")
    parser.add_argument("--limit", type=int, default=200, help="test samples attacked in B")
    parser.add_argument("--knowing", type=int, default=100, help="and in C and by adaptive")
    parser.add_argument("--split", help="the split to score, if not the test split")
    given = parser.parse_args()

    model, started = snnkit.load(given.model), time.perf_counter()
    splits = split_data(model, given.data, split=given.split)
    if given.hardened:
        hardened = snnkit.load(given.hardened)
    else:
        hardened = snnkit.harden(model, splits, finetune=given.finetune, tolerance=given.tolerance)
        tuning = hardened.provenance["hardening"]["finetune"]
        print(f"hardened in {time.perf_counter() - started:.0f} s; fine-tuning: {tuning}")
    if given.output:
        hardened.save(given.output)
    print(f"filter: {spelt(hardened.filters)}")
    before, after = (snnkit.evaluate(m, splits.scored).score for m in (model, hardened))
    print(f"clean, all {len(splits.scored)} samples: {before:.1%} before, {after:.1%} after")

    runs = (
        ("before", model, "B", DVS_ATTACKS, given.limit),
        ("after", hardened, "B", DVS_ATTACKS, given.limit),
        ("after", hardened, "C", (*DVS_ATTACKS, "adaptive"), given.knowing),
    )
    for name, subject, threat_model, attacks, limit in runs:
        scores = snnkit.robustness(
            subject,
            splits.scored,
            attacks=attacks,
            filters=[subject.filters],
            threat_model=threat_model,
            limit=limit,
        ).scores
        cells = scores.values[:, scores.columns.index(spelt(subject.filters))]
        print(f"{name}, threat model {threat_model}, {cells.shape[1]} samples", flush=True)
        for row, score in zip(scores.rows, cells.mean(axis=1), strict=True):
            print(f"  {score:6.1%}  {row}", flush=True)


if __name__ == "__main__":
    main()
