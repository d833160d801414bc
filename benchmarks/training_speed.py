"""A training step (forwards, backwards and Adam) beside other SNN libraries: time and memory.

Each contender is built and run in a process of its own. Memory is the most that its steps add to
what that process held before them, as Linux counts it.
"""

import argparse
import multiprocessing
import re
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from jobs import JOBS, PEERS, network, peer, training_step

from snnkit.network import Graded
from snnkit.parallel import thread_count
from snnkit.training import Trainable

BATCH = {"dense": 32, "conv": 8}
DENSITY, FIRING = 0.01, 0.02
REPEATS, FEWEST_REPEATS, PATIENCE_SECONDS = 5, 2, 10


def contender(label, job, net, spikes):
    if label in PEERS:
        return peer(label, job, spikes)
    pools = [p.name for p in net.populations if isinstance(p.neuron, Graded)]
    trainable = Trainable(net, learn=["weights"], frozen=pools)
    return trainable, trainable, torch.from_numpy(spikes)


def megabytes(field):
    # Not ru_maxrss, which starts at the peak of the process that started this one.
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(*entry):
    torch.set_num_threads(thread_count())
    step = training_step(*contender(*entry))
    before, times = megabytes("VmRSS"), []
    step()
    while len(times) < (REPEATS if sum(times) < PATIENCE_SECONDS else FEWEST_REPEATS):
        times.append(timeit.timeit(step, number=1))
    return min(times), megabytes("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, metavar="NAME")
    parser.add_argument("--batch", type=int, help="another batch size for every job")
    options = parser.parse_args()
    print("| job | library | ms a step | times snnkit's | MB |\n|---|---|---|---|---|")
    for name, job in JOBS.items():
        given = (
            job,
            network(job, DENSITY, FIRING),
            job.spikes(options.batch or BATCH[name], DENSITY),
        )
        # Compile here, or the compiler's memory would count as snnkit's.
        _, forward, x = contender("snnkit", *given)
        forward(x).sum().backward()
        for label in ("snnkit", *options.peers):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, memory = fresh.submit(measure, label, *given).result()
            if label == "snnkit":
                ours = seconds
            cells = f"{1e3 * seconds:.0f} | {seconds / ours:.1f} | {memory:.0f}"
            print(f"| {name} | {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
