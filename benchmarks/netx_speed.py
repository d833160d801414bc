"""Time a data set on our Lava back end, and on stock netx with one sample after another.

Both are timed from the file to the output spikes, compiling included; ours also pays for starting
its process. netx gets its best case: the input is preloaded, and `reset_interval` needs no pause.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import stock_netx

import snnkit
from snnkit.deploy import netx


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a chain of LIF layers with no delays, such as a .net file")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.1, help="of the random input's spikes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.net")
        snnkit.export(args.model, path)
        shape = args.samples, args.steps, *snnkit.load(path).network.input_shape
        spikes = np.random.default_rng(0).random(shape, np.float32) < args.rate

        start = time.perf_counter()
        network, _ = netx.read(path, aligned=True)
        ours = snnkit.simulate(network, spikes, "lava")
        our_seconds = time.perf_counter() - start

        depth, train = len(network.connections), spikes.reshape(-1, *shape[2:])
        padded = np.concatenate([train, np.zeros((depth, *shape[2:]), bool)])
        stock, seconds = stock_netx.run(path, padded, reset_interval=args.steps, reset_offset=1)
    wrong = np.count_nonzero(stock[depth:].ravel() != ours.ravel())
    print(
        f"stock netx {seconds:.1f} s, ours {our_seconds:.1f} s: {seconds / our_seconds:.1f} times"
    )
    print(f"{wrong} of {np.count_nonzero(ours)} output spikes differ")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
