"""How fast files of events decode, against expelliarmus, and the memory that streaming takes.

python benchmarks/decoding.py speed [--events N]
python benchmarks/decoding.py small FOLDER        every .dat file under a folder, such as N-CARS
python benchmarks/decoding.py stream [--events N] [--suffix .dat]
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_of_each, best_seconds

from snnkit.datasets.formats import read_chunks, read_events, write_recording
from snnkit.events import Recording, make_events

CHUNK = 500_000


def noise(count, size):
    """Chunks of one event a microsecond, at random pixels."""
    rng = np.random.default_rng(0)
    for start in range(0, count, CHUNK):
        t = np.arange(start, min(start + CHUNK, count))
        x, y, p = (rng.integers(high, size=len(t), dtype=np.int16) for high in (*size, 2))
        yield Recording(make_events(x, y, t, p), size, start, start + len(t))


def speed(count, folder):
    from expelliarmus import Wizard

    paths = folder / "events.dat", folder / "events.aedat"
    jobs = {
        "expelliarmus, DAT": partial(Wizard(encoding="dat").read, paths[0]),
        "snnkit, DAT": partial(read_events, paths[0]),
        "snnkit, AEDAT 3.1": partial(read_events, paths[1]),
    }
    print("| sensor | reader | M events/s | ratio |\n|---|---|---|---|")
    for size in (128, 128), (1280, 720):
        for path in paths:
            write_recording(path, noise(count, size))
        theirs, *ours = (job() for job in jobs.values())
        assert all(np.array_equal(e[name], theirs[name]) for e in ours for name in "xytp")
        times = best_of_each(jobs.values(), 9)
        for name, taken in zip(jobs, times, strict=True):
            rate, ratio = count / taken / 1e6, times[0] / taken
            print(f"| {size[0]} x {size[1]} | {name} | {rate:.0f} | {ratio:.2f} |")


def small(folder):
    paths = sorted(folder.rglob("*.dat"))
    taken = best_seconds(lambda: [read_events(path) for path in paths], 3)
    print(f"{len(paths)} files in {taken:.2f} s")


def stream(count, suffix, folder):
    source, copy = folder / f"source{suffix}", folder / f"copy{suffix}"
    write_recording(source, noise(count, (1280, 720)))
    start = time.perf_counter()
    write_recording(copy, read_chunks(source))
    taken = time.perf_counter() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"{count:,} events, {suffix} to {suffix}, in {taken:.1f} s; peak memory {peak_mb:.0f} MB")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["speed", "small", "stream"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--events", type=int)
    parser.add_argument("--suffix", default=".dat")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.job == "speed":
            speed(args.events or 10_000_000, Path(scratch))
        elif args.job == "stream":
            stream(args.events or 200_000_000, args.suffix, Path(scratch))
        else:
            small(args.folder or parser.error("small needs a folder"))


if __name__ == "__main__":
    main()
