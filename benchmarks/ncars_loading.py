"""Listing, reading and encoding every file of N-CARS: `python ncars_loading.py FOLDER`."""

import argparse
from functools import partial

from timing import best_seconds

from snnkit.datasets import load_data, ncars
from snnkit.encoding.bins import TimeBins

ENCODERS = {
    "none": None,
    "10 bins of 1 ms from 40 ms": TimeBins(size=ncars.SIZE, steps=10, offset_us=40_000),
    "10 bins of 10 ms": TimeBins(size=ncars.SIZE, steps=10, bin_us=10_000),
}


def load(folder, encoder):
    files = events = 0
    for split in ("train", "test"):
        for recordings, _ in load_data(folder, split=split).batches(32):
            files, events = files + len(recordings), events + sum(map(len, recordings))
            if encoder:
                encoder([piece for sample in recordings for piece in encoder.windows(sample)])
    return files, events


def main(folder):
    files, events = load(folder, None)
    print(f"{files:,} files, {events:,} events; warm, one thread, best of 3\n")
    print("| encoder | seconds |")
    print("|---|---|")
    for name, encoder in ENCODERS.items():
        seconds = best_seconds(partial(load, folder, encoder), 3)
        print(f"| {name} | {seconds:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    main(parser.parse_args().folder)
