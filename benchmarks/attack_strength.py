"""How often the gradient attacks fool a model, and with how many changed events.

python benchmarks/attack_strength.py MODEL DATA [--split train] [--limit 200]
    [--attack SPEC]... [--filter SPEC]...

Only samples that the model gets right count. "for N%" is the budget of changed events within
which an attack fools that share of them.
"""

import argparse
import time

import numpy as np

import snnkit
from snnkit import attacks
from snnkit.datasets import load_data

SHARES = (50, 85, 95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--attack", action="append")
    parser.add_argument("--filter", action="append", default=[])
    args = parser.parse_args()

    model = snnkit.load(args.model)
    data = load_data(args.data, split=args.split, default_size=model.encoder.sensor)
    data = data.for_classes(model.classes, model.class_names).limit(args.limit)
    victim = attacks.Victim(model).behind(args.filter)
    harness = attacks.Harness(victim)
    pairs = [(data.sample(i), label) for i, label in enumerate(data.labels)]
    pairs = [(s, label) for s, label in pairs if victim.scores(victim.values([s]), label)[0]]
    print(f"{len(pairs)} of {len(data)} right, {np.median([len(s) for s, _ in pairs]):.0f} events")
    for attack in map(attacks.parse, args.attack or ("sparse", "adaptive")):
        harness.run(attack, *pairs[0])  # loads torch and the kernels
        start = time.process_time()
        outcomes = [harness.run(attack, *pair) for pair in pairs]
        seconds = (time.process_time() - start) / len(pairs)
        needed = np.array([o.attempt.changes.total if o.fooled else np.inf for o in outcomes])
        budgets = np.percentile(needed, SHARES, method="inverted_cdf")
        print(
            f"{attack}: fools {np.isfinite(needed).mean():.1%};",
            *(f"{b:.0f} for {share}%," for b, share in zip(budgets, SHARES, strict=True)),
            f"{np.mean([o.attempt.queries for o in outcomes]):.0f} queries, {seconds:.3f} s",
        )


if __name__ == "__main__":
    main()
