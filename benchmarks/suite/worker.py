"""Times one function's job in this fresh process: `python -m suite.worker NAME OUT.json`."""

import json
import os
import resource
import sys
import time
from pathlib import Path

from suite import SCALES
from suite.functions import FUNCTIONS
from suite.peers import PEERS
from suite.usage import cpu_seconds, peak_mb

PATIENCE_SECONDS, MOST_REPEATS = 0.2, 20


def timed(work):
    """What `work` gives, and its seconds on both clocks."""

    def cpu():
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(map(cpu_seconds, usages))

    wall_before, cpu_before = time.perf_counter(), cpu()
    result = work()
    return result, {"wall": time.perf_counter() - wall_before, "cpu": cpu() - cpu_before}


def warm(work):
    """The best of as many calls as fit in a short while, and the process's peak so far."""
    calls = []
    while len(calls) < MOST_REPEATS and sum(call["wall"] for call in calls) < PATIENCE_SECONDS:
        calls.append(timed(work)[1])
    best = {clock: min(call[clock] for call in calls) for clock in calls[0]}
    return best | {"mb": peak_mb(resource.getrusage(resource.RUSAGE_SELF))}


def first_call(job, size):
    os.chdir(Path("..", size))
    work = job(SCALES[size])
    work()
    return work


def measure(name):
    job = FUNCTIONS[name]
    work, cold = timed(lambda: first_call(job, "small"))
    result = {"cold": cold, "small": warm(work)}
    os.chdir("../large")
    result["large"] = warm(job(SCALES["large"]))
    if name in PEERS:  # last, so that its imports and memory do not count as snnkit's
        library, theirs = PEERS[name]
        try:
            first_call(theirs, "small")
        except ModuleNotFoundError:
            return result | {"peer": {"name": library}}
        os.chdir("../large")
        seconds = warm(theirs(SCALES["large"]))
        result["peer"] = {"name": library, "wall": seconds["wall"], "cpu": seconds["cpu"]}
    return result


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(sys.argv[1])))
