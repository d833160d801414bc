"""Build a coincidence detector in the chip's integers, and run it on the engine and on Lava."""

import numpy as np

import snnkit
from snnkit.network import LIF, Dense, Input, Network, Population

# The voltage is gone after a step, so the neuron fires only if both spikes arrive together,
# which they do if input 0 fires three steps before input 1.
network = Network(
    [Population("in", (2,), Input()), Population("out", (1,), LIF(threshold=150, dv=4095))],
    [Dense("in", "out", np.array([[100, 100]]), axon_delay=np.array([3, 0]))],
)

spikes = np.zeros((1, 16, 2), np.uint8)  # [batch, steps, inputs]
spikes[0, [1, 9], 0] = 1
spikes[0, [4, 10], 1] = 1

if __name__ == "__main__":
    for backend in ("engine", "lava"):
        output = snnkit.simulate(network, spikes, backend=backend)
        print(f"{backend}: fires at steps {np.flatnonzero(output).tolist()}")
