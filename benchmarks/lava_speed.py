"""Time a sample on the engine and on stock Lava, in each of Lava's untiled lowerings.

Lava's input is preloaded, its samples are pipelined, and neither compiling nor reading the output
is timed. Its conv is written out as a matrix, because the stock `Conv` model is not exact. Both
sides may use every core.
"""

import argparse
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from timing import best_seconds

import snnkit
from snnkit.deploy.backends import open_backend
from snnkit.deploy.compat import load_lava
from snnkit.deploy.plan import Plan
from snnkit.network import Dense, Network, Sparse

ENGINE_BATCH, REPEAT = 256, 3


def dense_job():
    from jobs import SPIKE, Job, network

    job = Job((1600,), (600, SPIKE, 400, SPIKE), steps=32)
    return network(job, density=0.1, firing=0.1), job.spikes(ENGINE_BATCH, density=0.1)


def cnet_job():
    from cnet import fashion, trained_cnet

    model = snnkit.convert(trained_cnet(), fashion("train")[0][:1000], coding="rate", steps=8)
    return model.network, model.encoder(fashion("validation")[0][:ENGINE_BATCH])


JOBS = {"dense": dense_job, "cnet": cnet_job}


def written_out(network, kind):
    """The same network with every connection a `Dense`, or every one a `Sparse`."""
    connections = []
    for c in network.connections:
        source, target = network.shapes(c)
        sources, targets, weights, *_ = c.synapses(source, target)
        make = partial(kind, c.source, c.target, weight_exp=c.weight_exp)
        if kind is Sparse:
            connections.append(make(weights, sources=sources, targets=targets))
        else:
            matrix = np.zeros((math.prod(target), math.prod(source)), np.int32)
            matrix[targets, sources] = weights
            connections.append(make(matrix))
    return Network(network.populations, connections, network.output)


def time_stock(network, spikes, binary_bits, host):
    """Seconds a sample, and the output. Without `host` a soft reset leaks into the next sample."""
    load_lava()
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.io import sink, source

    from snnkit.deploy.processes.host import Writer
    from snnkit.deploy.processes.lowering import Circuit

    batch, steps = spikes.shape[:2]
    plan = Plan(network, steps)
    assert plan.period == steps, "Lava would be charged for blank steps"
    feed = source.RingBuffer(data=spikes.reshape(-1, *network.input_shape).T.astype(np.int32))
    Circuit.binary_sparse_bits = binary_bits
    circuit = Circuit(plan, feed.s_out)
    for process in circuit.processes:
        if hasattr(process, "num_message_bits"):
            process.num_message_bits.init = process.num_message_bits.init or binary_bits
    if host and circuit.writes:
        Writer(circuit.writes, plan.period)
    drain = sink.RingBuffer(shape=network.output_shape[::-1], buffer=batch * steps)
    circuit.neurons[network.output].s_out.connect(drain.a_in)
    with feed:
        config = Loihi2SimCfg(select_tag="fixed_pt")
        seconds = best_seconds(partial(feed.run, RunSteps(batch * steps), config), REPEAT)
        output = np.roll(drain.data.get().T, -plan.latency, axis=0)
    return seconds / batch, output.reshape(batch, steps, *network.output_shape)


def compare(network, spikes, samples):
    engine, few = snnkit.Engine(network), spikes[:samples]
    expected = engine.run(few).output
    stock = {}
    hosts = (
        (True, False)
        if any("spiked" in p.neuron.variables for p in network.populations)
        else (True,)
    )
    for kind, bits, host in product((Dense, Sparse), (0, 8), hosts):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            job = fresh.submit(time_stock, written_out(network, kind), few, bits, host)
            seconds, output = job.result()
        assert not host or np.array_equal(output, expected)
        label = f"stock {kind.__name__}, num_message_bits={bits}"
        stock[label if host else f"{label}, inexact: no host"] = seconds
    with open_backend(network, "lava") as lava:
        ours = {"snnkit's Lava back end": best_seconds(partial(lava.run, few), REPEAT) / len(few)}
    for batch in (1, len(spikes)):
        ours[f"engine, batch {batch}"] = (
            best_seconds(partial(engine.run, spikes[:batch]), REPEAT) / batch
        )
    for label, seconds in (stock | ours).items():
        yield label, seconds, min(stock.values()) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, action="append")
    parser.add_argument("--samples", type=int, default=8, help="for each timing of Lava")
    options = parser.parse_args()
    print("| job | simulator | ms a sample | times the fastest stock Lava |")
    print("|---|---|---|---|")
    for name in options.job or JOBS:
        for label, seconds, ratio in compare(*JOBS[name](), options.samples):
            print(f"| {name} | {label} | {1e3 * seconds:.3f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
