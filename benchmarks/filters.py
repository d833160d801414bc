"""Time the filters, and dv-processing's background-activity filter on the same events.

python benchmarks/filters.py [EVENTS]
"""

import argparse
from datetime import timedelta
from functools import partial

import dv_processing as dv
import numpy as np
from timing import best_of_each

from snnkit import filters
from snnkit.events import make_events
from snnkit.parallel import thread_count

SPECS = [*(f"baf:s={s},t=5ms" for s in (1, 2, 3, 4)), "stcf", "mask", "hot", "refractory"]


def scene(size, count, clustered):
    """A million events a second: uniform noise, or nine in ten round a moving point."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.integers(0, count, count))
    signal = rng.random(count) < 0.9 * clustered
    x, y = (
        np.where(
            signal,
            side * (0.5 + 0.3 * np.sin(t / period) + rng.normal(0, 0.04, count)),
            rng.random(count) * side,
        )
        .clip(0, side - 1)
        .astype(int)
        for side, period in zip(size, (1e5, 7e4), strict=True)
    )
    # Not from time 0, where dv-processing lets every event pass.
    return make_events(x, y, t + 10**6, rng.integers(0, 2, count))


def dv_filter(events, size):
    """dv-processing's filter, on events that are already in its own container."""
    store = dv.EventStore()
    for x, y, t, p in events.tolist():
        store.push_back(t, x, y, bool(p))

    def run():
        peer = dv.noise.BackgroundActivityNoiseFilter(size, timedelta(milliseconds=5))
        peer.accept(store)
        return peer.generateEvents()

    return run


def compare(title, events, size, rounds):
    jobs = {"dv-processing": dv_filter(events, size)}
    jobs |= {spec: partial(filters.parse(spec), events) for spec in SPECS}
    seconds = dict(zip(jobs, best_of_each(jobs.values(), rounds), strict=True))
    print(f"\n{size[0]} x {size[1]}, {len(events):,} events, {title}")
    for name, taken in seconds.items():
        print(
            f"  {name:16}{len(events) / taken / 1e6:7.0f} M events/s"
            f"{seconds['dv-processing'] / taken:7.1f} x dv-processing"
            f"{len(jobs[name]()) / len(events):8.1%} kept"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", nargs="?", type=int, default=5_000_000)
    count = parser.parse_args().events
    print(f"threads: {thread_count()}")
    for size in ((128, 128), (1280, 720)):
        for title in ("uniform", "clustered"):
            compare(title, scene(size, count, title == "clustered"), size, 7)
    compare("clustered", scene((120, 100), 2500, True), (120, 100), 200)
