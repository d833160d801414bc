"""Runs NetX files on stock netx and Lava, in a process of its own."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np


def run(path, spikes, **options):
    """Give the output `[steps, ...]` for `spikes[steps, ...]`, and the seconds after the imports.

    `options` are netx's. SNNKIT_STOCK_PYTHON may name a Python whose Lava needs no repair.
    """
    python = os.environ.get("SNNKIT_STOCK_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "spikes.npz")
        np.savez(exchange, spikes=spikes, **options)
        child = subprocess.Popen([python, __file__, path, exchange], start_new_session=True)
        try:
            assert child.wait(600) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
        with np.load(exchange) as result:
            return result["spikes"], float(result["seconds"])


def main(path, exchange):
    if "SNNKIT_STOCK_PYTHON" not in os.environ:
        from snnkit.deploy.compat import load_netx

        load_netx()
    from lava.lib.dl.netx import hdf5
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.io import sink, source

    with np.load(exchange) as given:
        spikes = given["spikes"].astype(np.int32)
        options = {key: given[key].item() for key in given if key != "spikes"}
    start, steps = time.perf_counter(), len(spikes)
    network = hdf5.Network(path, **options)
    # Lava's images are (width, height, channels), and its time comes last.
    spikes = spikes if len(network.inp.shape) == 3 else spikes.reshape(steps, -1)
    feed, taken = (
        source.RingBuffer(data=spikes.T),
        sink.RingBuffer(shape=network.out.shape, buffer=steps),
    )
    feed.s_out.connect(network.inp)
    network.out.connect(taken.a_in)
    try:
        network.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
        output = taken.data.get().T
        np.savez(exchange, spikes=output, seconds=time.perf_counter() - start)
    finally:
        network.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
