"""Our energy and time estimates against SANA-FE's, on the same Loihi 1 mapping and input.

Needs `pip install sanafe`. SANA-FE runs its own neurons, so the spikes are compared too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import sanafe

from snnkit.deploy.cost import estimate
from snnkit.deploy.mapping import CoreMap, map_cores
from snnkit.network import LIF, Conv, Dense, Input, Network, Population

STEPS = 128


def small_cnn(rng: np.random.Generator) -> Network:
    def weights(*shape: int) -> Any:
        return 2 * rng.integers(-20, 25, shape)

    return Network(
        [
            Population("in", (2, 16, 16), Input()),
            Population("conv1", (8, 14, 14), LIF(200)),
            Population("conv2", (16, 6, 6), LIF(400)),
            Population("dense", (128,), LIF(1000)),
            Population("out", (10,), LIF(400)),
        ],
        [
            Conv("in", "conv1", weights(8, 2, 3, 3)),
            Conv("conv1", "conv2", weights(16, 8, 3, 3), stride=2),
            Dense("conv2", "dense", weights(128, 576)),
            Dense("dense", "out", weights(10, 128)),
        ],
    )


def on_sanafe(mapping: CoreMap, spikes: Any) -> dict[str, Any]:
    """SANA-FE has no host, so the input, of up to 1,024 neurons, takes one more core."""
    network, chip, snn = mapping.network, sanafe.load_loihi(), sanafe.Network()
    cores = [core for tile in chip.tiles for core in tile.cores]
    neurons = {p.name: list(snn.create_neuron_group(p.name, p.size)) for p in network.populations}
    for index, train in enumerate(spikes.reshape(STEPS, -1).T.tolist()):
        neuron = neurons[network.input][index]
        neuron.set_attributes(f"loihi_inputs[{index}]", model_attributes={"spikes": train})
        neuron.map_to_core(cores[mapping.cores])
    for layer, placement in mapping.placed.items():
        lif = network[layer.owner].neuron
        assert isinstance(lif, LIF)
        settings = {"threshold": float(lif.threshold), "reset_mode": "hard", "leak_decay": 1.0}
        for neuron, core in zip(neurons[layer.owner], placement.neuron_cores(layer), strict=True):
            neuron.set_attributes("loihi_lif", model_attributes=settings)
            neuron.map_to_core(cores[core])
    for c in network.connections:
        unit = f"loihi_{type(c).__name__.lower()}_synapse"
        for source, target, weight in zip(
            *c.synapses(*network.shapes(c), zeros=True)[:3], strict=True
        ):
            to = neurons[c.target][target]
            neurons[c.source][source].connect_to_neuron(to, {"weight": float(weight)}, unit)
    simulator = sanafe.SpikingChip(chip)
    simulator.load(snn)
    return dict(simulator.sim(STEPS, processing_threads=1))


def main() -> None:
    rng = np.random.default_rng(0)
    mapping = map_cores(small_cnn(rng), "loihi1")
    print(f"{mapping.cores} cores, {STEPS} steps; ours / SANA-FE's")
    print("| input rate | synaptic ops | energy, uJ | time, us |\n|---|---|---|---|")
    for rate in (0.01, 0.1, 0.3):
        spikes = rng.random((1, STEPS, *mapping.network.input_shape)) < rate
        ours, theirs = estimate(mapping, [spikes], STEPS), on_sanafe(mapping, spikes)
        print(
            f"| {rate:.0%} | {ours['synaptic_ops']:,.0f} / {theirs['spikes']:,} "
            f"| {ours['energy_uj']:.1f} / {theirs['energy']['total'] * 1e6:.1f} "
            f"| {ours['period_us']:,.0f} / {theirs['sim_time'] * 1e6:,.0f} |"
        )


if __name__ == "__main__":
    main()
