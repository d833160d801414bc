"""Time a robustness grid on a Dask cluster of one one-thread worker, and of two.

    python benchmarks/cluster.py MODEL DATA [--samples N]

The scheduler and the workers listen on loopback. Each timed run follows a short one, in which the
workers import torch and load the kernels; that one's time is printed too.
"""

import argparse
import os
import tempfile
import time

import numpy as np
from distributed import Client, LocalCluster

import snnkit

LOOPBACK = "127.0.0.1"


def timed(workers, arguments):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        times = []
        for limit in (arguments.warm_up, arguments.samples):
            started = time.perf_counter()
            result = snnkit.robustness(
                arguments.model,
                arguments.data,
                attacks=arguments.attacks,
                split=arguments.split,
                limit=limit,
                cluster=client,
            )
            times.append(time.perf_counter() - started)
    print(f"{workers} worker(s): {times[1]:.1f} s, after {times[0]:.1f} s to warm up")
    return times[1], result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--attacks", nargs="+", default=["sparse", "dash", "adaptive"])
    parser.add_argument("--split", default="train")
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--warm-up", type=int, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # so that no earlier run is resumed
        (one_s, one), (two_s, two) = (timed(workers, arguments) for workers in (1, 2))
    np.testing.assert_equal(one.to_dict(), two.to_dict())
    print(f"equal results on {len(one.data)} samples, {one_s / two_s:.2f} times faster")


if __name__ == "__main__":
    main()
