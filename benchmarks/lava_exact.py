"""Engine against Lava on seeded random graphs: every population, as samples and as a stream."""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from lava_agreement import coverage, differences, random_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=200)
    graphs = parser.parse_args().graphs
    totals, graphs_with, failed = Counter(), Counter(), 0
    for seed in range(graphs):
        network, spikes, cuts = random_case(seed)
        if wrong := differences(network, spikes, cuts):
            failed += 1
            print(f"seed {seed} differs: {', '.join(wrong)}", flush=True)
        counts = coverage(network, spikes)
        totals.update(counts)
        graphs_with.update(counts.keys())
        print(f"{seed + 1}/{graphs}", end="\r", file=sys.stderr)
    print(f"{'':24}{'count':>10}{'graphs':>8}")
    for name, count in sorted(totals.items()):
        print(f"{name:24}{count:10,}{graphs_with[name]:8}")
    print(f"{graphs - failed} of {graphs} graphs agree spike for spike")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
