"""Accuracy under the DVS-Attacks, behind each filter, in threat model B.

python benchmarks/thesis_attacks.py MODEL DATA [--attack SPEC]... [--filter SPEC]...

With `--unlabelled`, DATA is a folder of recordings, and the bare model's decisions on them stand
for their labels.
"""

import argparse
from pathlib import Path

import numpy as np

import snnkit
from snnkit.attacks import Harness, Victim, parse

ATTACKS = ("frame", "corner", "dash", "mf-dash", "sparse")
FILTERS = ("baf:s=1,t=5ms", "mask:t=50", "stcf:k=4,t=20ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="train")
    parser.add_argument("--limit", type=int, default=100, help="the most recordings to take")
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--attack", action="append")
    parser.add_argument("--filter", action="append")
    options = parser.parse_args()

    bare, filters = Victim(snnkit.load(options.model)).behind(()), options.filter or FILTERS
    victims, harness = [bare, *map(bare.behind, filters)], Harness(bare)
    if options.unlabelled:
        paths = sorted(Path(options.data).iterdir())[: options.limit]
        samples = [bare.subject(snnkit.read_recording(path)) for path in paths]
        labels = bare.model.predict(samples)
    else:
        data = snnkit.load_data(options.data, split=options.split).limit(options.limit)
        samples, labels = next(data.batches(len(data)))

    def scores(sample, label):
        return [victim.scores(victim.values([sample]), label)[0] for victim in victims]

    def show(name, rows):
        *accuracy, changes, queries = np.mean(rows, axis=0)
        cells = " | ".join(f"{100 * share:.0f}" for share in accuracy)
        print(f"| {name} | {cells} | {changes:,.0f} | {queries:.0f} |", flush=True)

    heads = " | ".join(f"`{spec}`" for spec in filters)
    print(f"| accuracy on {len(samples)}, % | no filter | {heads} | changes | queries |")
    print("|---" * (len(filters) + 4) + "|")
    show("clean", [[*scores(*pair), 0, 0] for pair in zip(samples, labels, strict=True)])
    for spec in options.attack or ATTACKS:
        rows = []
        for sample, label in zip(samples, labels, strict=True):
            attempt = harness.attempt(parse(spec), sample, label)
            rows.append([*scores(attempt.sample, label), attempt.changes.total, attempt.queries])
        show(f"`{spec}`", rows)


if __name__ == "__main__":
    main()
