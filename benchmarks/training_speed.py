"""A training step (forwards, backwards and Adam) beside other SNN libraries: time and memory.

Each contender runs in a process of its own. Memory is the rise in that process's peak.
"""

import argparse
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import torch
from engine_speed import best_seconds
from jobs import JOBS, network, peers

from snnkit.network import Graded
from snnkit.training import Trainable

BATCH = {"dense": 32, "conv": 8}
DENSITY, FIRING = 0.01, 0.02


def contenders(job, spikes):
    net = network(job, DENSITY, FIRING)
    pools = [p.name for p in net.populations if isinstance(p.neuron, Graded)]
    trainable = Trainable(net, learn=["weights"], frozen=pools)
    yield "snnkit", trainable, trainable, torch.from_numpy(spikes)
    yield from peers(job, spikes)


def measure(name, index):
    job = JOBS[name]
    entries = list(contenders(job, job.spikes(BATCH[name], DENSITY)))
    if index >= len(entries):
        return None
    label, module, forward, x = entries[index]
    optimiser = torch.optim.Adam(module.parameters(), 1e-6, fused=True)

    def step():
        optimiser.zero_grad()
        (forward(x) - 0.1).square().mean().backward()
        optimiser.step()

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = best_seconds(step)
    return label, seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=99, help="contenders for each job")
    print("| job | library | ms a step | times snnkit's | MB |\n|---|---|---|---|---|")
    for name in JOBS:
        for index in range(parser.parse_args().most):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                result = fresh.submit(measure, name, index).result()
            if result is None:
                break
            label, seconds, memory = result
            if not index:
                ours = seconds
            cells = f"{1e3 * seconds:.0f} | {seconds / ours:.1f} | {memory:.0f}"
            print(f"| {name} | {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
