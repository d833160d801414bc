"""The Dash attack beside the same search through lava-dl's forward pass.

python benchmarks/attack_speed.py MODEL DATA

snnkit's time is the whole attack, from a recording to a recording with its changes counted.
lava-dl's is its forward passes alone, without gradients, on the same queries and at the best of a
few batch sizes. If its blocks can hold the network exactly, it must be fooled at the same queries.
If not, as with CarSNN's linear pools, it runs blocks of the same shapes with random weights, which
take as long because its work does not depend on the values.
"""

import argparse
import time
from functools import partial
from itertools import islice

import numpy as np
import torch

import snnkit
from snnkit.attacks import Harness, Victim, parse
from snnkit.attacks.changes import edited
from snnkit.deploy import slayer
from snnkit.deploy.compat import load_slayer
from snnkit.deploy.pools import pool_size
from snnkit.errors import BackendError
from snnkit.network import Conv
from snnkit.parallel import thread_count

BATCHES = (1, 4, 16)
NEURON = {"threshold": 1.25, "current_decay": 0.25, "voltage_decay": 0.125}


def exact_layers(network):
    links = slayer.chain(network)
    if any(link.max_delay for link in links):
        raise BackendError("this benchmark gives lava-dl no delays")
    blocks = [slayer.block(network, link, 64, 1, 1, frozen=True) for link in links]
    return [partial(through, block) for block in blocks]


def like_layers(network):
    library, layers = load_slayer(), []
    for link in slayer.chain(network):
        source, target = network[link.source], network[link.target]
        if size := pool_size(network, link):
            layers.append(partial(pooled, library.synapse.Pool(size), size, target.shape))
            continue
        if isinstance(link, Conv):
            geometry = link.weights.shape[2:], link.stride, link.padding
            block = library.block.cuba.Conv(
                NEURON, source.shape[0], target.shape[0], *geometry, delay_shift=False
            )
        else:
            block = library.block.cuba.Dense(NEURON, source.size, target.size, delay_shift=False)
        block.synapse.pre_hook_fx = None  # trained weights are rounded already
        layers.append(partial(through, block))
    return layers


def through(block, x):
    return block(slayer.fitted(x, block.synapse))


def pooled(pool, size, shape, x):
    return pool(x[:, :, : shape[1] * size[0], : shape[2] * size[1]])


@torch.no_grad()
def forward(model, layers, queries, batch):
    """lava-dl's decision on each query, and the seconds that its blocks took."""
    decisions, seconds, source = [], 0, iter(queries)
    while recordings := list(islice(source, batch)):
        pieces = [piece for r in recordings for piece in model.encoder.windows(r)]
        x = torch.tensor(model.encoder(pieces)).movedim(1, -1).float().contiguous()
        start = time.perf_counter()
        for layer in layers:
            x = layer(x)
        seconds += time.perf_counter() - start
        ballots = model.readout.ballots(model.readout.values(x.movedim(-1, 1).int().numpy()))
        values = ballots.reshape(len(recordings), -1, ballots.shape[-1]).mean(axis=1)
        decisions += list(model.readout.decide(values))
    return np.array(decisions), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="train")
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--attack", default="dash")
    options = parser.parse_args()
    torch.set_num_threads(thread_count())

    model, attack = snnkit.load(options.model), parse(options.attack)
    harness = Harness(Victim(model).behind(()))
    data = snnkit.load_data(options.data, split=options.split)
    chosen = np.linspace(0, len(data) - 1, options.samples).astype(int)
    samples = [harness.victim.subject(data.sample(index)) for index in chosen]
    labels = model.readout.decide(harness.victim.values(samples))

    times = []
    for _ in range(3):  # the first also loads the kernels
        start = time.perf_counter()
        attempts = [harness.attempt(attack, *pair) for pair in zip(samples, labels, strict=True)]
        times.append(time.perf_counter() - start)
    counts = [attempt.queries for attempt in attempts]

    def queries():
        for sample, count in zip(samples, counts, strict=True):
            yield from (edited(sample, e) for e in islice(attack.candidates(sample), count))

    try:
        layers, kind = exact_layers(model.network), "the same network"
    except BackendError:
        layers, kind = like_layers(model.network), "the same shapes"
    run = partial(forward, model, layers)
    run(islice(queries(), 1), 1)
    batch = min(BATCHES, key=lambda size: run(islice(queries(), max(BATCHES)), size)[1])
    decisions, theirs = run(queries(), batch)
    if kind == "the same network":
        ours = model.readout.decide(harness.victim.values(list(queries())))
        if (decisions != ours).any():
            raise SystemExit(f"lava-dl decides otherwise on {(decisions != ours).sum()} queries")

    print(f"{attack} on {len(samples)} samples: {sum(counts)} queries, {thread_count()} thread(s)")
    print(f"snnkit: {min(times):.3f} s")
    print(f"lava-dl, {kind}, batches of {batch}: {theirs:.3f} s, {theirs / min(times):.0f} times")


if __name__ == "__main__":
    main()
