"""How much faster than real time the engine decides, from file to decision, and in what memory.

    OMP_NUM_THREADS=1 SNNKIT_THREADS=1 python benchmarks/realtime.py speed carsnn-lite FOLDER
    OMP_NUM_THREADS=1 SNNKIT_THREADS=1 python benchmarks/realtime.py memory carsnn-lite FOLDER

examples/published_weights.py builds SLAYER's gesture model, to give in place of `carsnn-lite`.
"""

import io
import resource
import sys
import time
from itertools import cycle
from pathlib import Path

import click
import numpy as np

import snnkit
from snnkit.model.sliding import expanded
from snnkit.model.streaming import Throughput, decisions


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("model")
@click.argument("folder", type=Path)
@click.option("--limit", default=300, help="The most files to take, evenly spread.")
def speed(model, folder, limit):
    """The best of three passes over the files, after one that loads the kernels."""
    model = snnkit.load(model)
    files = expanded(folder, model)
    files = files[:: -(-len(files) // limit)]
    passes = [Throughput() for _ in range(4)]
    for tally in passes:
        for _ in decisions(model, files, throughput=tally):
            pass
    best = min(passes[1:], key=lambda tally: tally.seconds)
    print(
        f"{len(files)} files, {best.windows} windows, {best.events / best.input_us:.3f} M events/s"
    )
    print(f"{best.real_time_factor:.1f}x real time")


class Replay(io.BufferedIOBase):
    """A pipe of DAT that repeats `clips`, end to end, for `duration_us`."""

    def __init__(self, clips, duration_us):
        self._parts = self._replayed(clips, duration_us)

    def read1(self, size=-1):
        return next(self._parts, b"")

    @staticmethod
    def _replayed(clips, duration_us):
        yield b"% Data file containing Event2d events.\n\x00\x08"
        now_us, repeated = 0, cycle(clips)
        while now_us < duration_us:
            clip = next(repeated)
            x, y, p = (clip.events[name].astype(np.uint32) for name in "xyp")
            times = (clip.events["t"] - clip.start_us + now_us).astype(np.uint32)
            yield np.stack([times, x | y << 14 | p << 28], axis=1).astype("<u4").tobytes()
            now_us += clip.duration_us


@main.command()
@click.argument("model")
@click.argument("folder", type=Path)
@click.option("--minutes", default=60.0, help="The length of the stream.")
def memory(model, folder, minutes):
    """Peak memory after each tenth of a stream that repeats the folder's first files."""
    model = snnkit.load(model)
    clips = [snnkit.read_recording(path) for path in expanded(folder, model)[:50]]
    duration_us, tenths, began = int(minutes * 60e6), 1, time.perf_counter()
    for decision in decisions(model, [Replay(clips, duration_us)]):
        if decision.t_us * 10 >= tenths * duration_us:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
            print(f"{decision.t_us / 60e6:6.1f} min  {megabytes:.0f} MiB")
            tenths += 1
    print(f"{duration_us / 1e6 / (time.perf_counter() - began):.1f}x real time, window by window")


if __name__ == "__main__":
    main()
