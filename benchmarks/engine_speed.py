"""Inference on the engine beside SpikingJelly, snnTorch and Sinabs, on the same threads."""

from functools import partial

import torch
from jobs import JOBS, network, peers
from timing import best_seconds

from snnkit.engine import Engine
from snnkit.network import LIF
from snnkit.parallel import thread_count


def main():
    torch.set_num_threads(thread_count())
    print("| job | input, firing | batch | snnkit, ms | fastest peer, ms | ratio |")
    print("|---|---|---|---|---|---|")
    for name, job in JOBS.items():
        for density, firing in ((0.01, 0.02), (0.5, 0.5)):
            engine = Engine(network(job, density, firing))
            spiking = [p for p in engine.network.populations if isinstance(p.neuron, LIF)]
            for batch in (1, 32):
                spikes = job.spikes(batch, density)
                ours = best_seconds(partial(engine.run, spikes))
                counts = engine.run(spikes).counts.spikes
                fired = sum(counts[p.name].mean() for p in spiking) / job.steps
                rate = fired / sum(p.size for p in spiking)
                with torch.no_grad():
                    theirs, peer = min(
                        (best_seconds(partial(forward, x), 3), peer)
                        for peer, _, forward, x in peers(job, spikes)
                    )
                print(
                    f"| {name} | {density:.0%}, {rate:.0%} | {batch} | {1e3 * ours:.2f} "
                    f"| {1e3 * theirs:.0f} ({peer}) | {theirs / ours:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
