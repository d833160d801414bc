"""The two networks on which snnkit is timed beside other SNN libraries, in each one's own terms."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from snnkit.deploy.compat import load_slayer
from snnkit.engine import Engine
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population

SPIKE, POOL = "spike", "pool"


@dataclass(frozen=True)
class Job:
    """A layer is a number of units, `(channels, kernel size)`, `POOL` (2x2, linear) or `SPIKE`."""

    shape: tuple[int, ...]
    layers: tuple
    steps: int

    def spikes(self, batch, density, seed=0):
        shape = (batch, self.steps, *self.shape)
        return np.random.default_rng(seed).random(shape, np.float32) < density


JOBS = {
    "dense": Job((2312,), (512, SPIKE, 512, SPIKE, 10, SPIKE), 300),
    "conv": Job(
        (2, 32, 32), ((16, 5), SPIKE, POOL, (32, 3), SPIKE, POOL, 512, SPIKE, 11, SPIKE), 100
    ),
}


def network(job, density, firing):
    """The job with random chip weights, each layer tuned to fire on about `firing` of its steps."""
    rng, probe = np.random.default_rng(1), job.spikes(2, density, seed=1)
    populations, connections = [Population("input", job.shape, Input())], []
    for index, layer in enumerate(layer for layer in job.layers if layer != SPIKE):
        source, name = populations[-1], f"layer{index}"
        channels = source.shape[0]
        if layer == POOL:
            ones = np.ones((channels, 1, 2, 2))
            connection = Conv(source.name, name, ones, stride=2, groups=channels)
        elif isinstance(layer, tuple):
            weights = 2 * rng.integers(-30, 31, (layer[0], channels, layer[1], layer[1]))
            connection = Conv(source.name, name, weights, padding=layer[1] // 2)
        else:
            connection = Dense(source.name, name, 2 * rng.integers(-30, 31, (layer, source.size)))
        shape = connection.output_shape(source.shape) if isinstance(connection, Conv) else (layer,)
        connections.append(connection)
        populations.append(
            Population(name, shape, Graded() if layer == POOL else LIF(200, 1023, 512))
        )
        if layer != POOL:
            populations[-1] = _tuned(populations, connections, probe, firing)
    return Network(populations, connections)


def _tuned(populations, connections, probe, firing):
    """Bisect on the last population's bias."""
    low, high = -4096, 4095
    while high - low > 1:
        middle = (low + high) // 2
        last = replace(
            populations[-1], neuron=replace(populations[-1].neuron, bias_mant=middle, bias_exp=7)
        )
        rate = Engine(Network([*populations[:-1], last], connections)).run(probe).output.mean()
        low, high = (middle, high) if rate < firing else (low, middle)
    return last


def _torch_layers(job, neuron):
    layers, x = [], torch.zeros(1, *job.shape)
    for layer in job.layers:
        if layer == SPIKE:
            layers.append(neuron())
            continue
        if layer == POOL:
            new = [nn.AvgPool2d(2)]
        elif isinstance(layer, tuple):
            new = [nn.Conv2d(x.shape[1], *layer, padding=layer[1] // 2, bias=False)]
        else:
            new = [nn.Flatten(), nn.Linear(x.numel(), layer, bias=False)]
        x = nn.Sequential(*new)(x)
        layers += new
    return nn.Sequential(*layers)


def _layer_by_layer(layers, x, is_neuron):
    """Stateless layers take all steps at once, and neurons the whole sequence."""
    for layer in layers:
        x = layer(x) if is_neuron(layer) else layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
    return x


def spikingjelly(job, step_mode):
    from spikingjelly.activation_based import functional, neuron

    layers = _torch_layers(job, lambda: neuron.LIFNode(step_mode=step_mode))

    def forward(x):
        functional.reset_net(layers)
        if step_mode == "s":
            return torch.stack([layers(frame) for frame in x])
        return _layer_by_layer(layers, x, lambda layer: isinstance(layer, neuron.LIFNode))

    return layers, forward


def snntorch(job, step_mode):
    import snntorch as snn

    layers = _torch_layers(job, lambda: snn.Leaky(beta=0.9, init_hidden=True))
    neurons = [layer for layer in layers if isinstance(layer, snn.Leaky)]

    def over_time(layer, x):
        return torch.stack([layer(frame) for frame in x])

    def forward(x):
        for neuron in neurons:
            neuron.reset_mem()
        if step_mode == "s":
            return over_time(layers, x)
        wrapped = [(lambda x, n=n: over_time(n, x)) if n in neurons else n for n in layers]
        return _layer_by_layer(wrapped, x, lambda layer: not isinstance(layer, nn.Module))

    return layers, forward


def sinabs(job):
    import sinabs
    from sinabs.layers import LIF as SinabsLIF

    layers = _torch_layers(job, lambda: SinabsLIF(tau_mem=10.0))

    def forward(x):
        sinabs.reset_states(layers)
        return _layer_by_layer(layers, x, lambda layer: isinstance(layer, SinabsLIF))

    return layers, forward


def lava_dl(job):
    slayer, layers, x = load_slayer(), [], torch.zeros(1, *job.shape, 1)
    cuba = slayer.block.cuba
    neuron = {"threshold": 1.25, "current_decay": 0.25, "voltage_decay": 0.125}
    for layer in (layer for layer in job.layers if layer != SPIKE):  # a block has its own neurons
        if layer == POOL:
            new = [slayer.synapse.Pool(2, weight_scale=1 / 4)]
        elif isinstance(layer, tuple):
            new = [cuba.Conv(neuron, x.shape[1], *layer, padding=layer[1] // 2, delay_shift=False)]
        else:
            new = [nn.Flatten(1, -2), cuba.Dense(neuron, x.numel(), layer, delay_shift=False)]
        x = nn.Sequential(*new)(x)
        layers += new
    return (module := nn.Sequential(*layers)), module


PEERS = {
    "SpikingJelly by step": (partial(spikingjelly, step_mode="s"), 0),
    "snnTorch by step": (partial(snntorch, step_mode="s"), 0),
    "SpikingJelly by layer": (partial(spikingjelly, step_mode="m"), 0),
    "snnTorch by layer": (partial(snntorch, step_mode="m"), 0),
    "Sinabs": (sinabs, 1),
    "lava-dl": (lava_dl, -1),
}
"""What builds each peer, and the axis on which it takes time."""


def peer(name, job, spikes):
    """A peer's layers, its forward pass, and the input in the layout that it takes."""
    build, time_axis = PEERS[name]
    return *build(job), torch.from_numpy(spikes).movedim(1, time_axis).contiguous().float()


def peers(job, spikes):
    """Each peer's name, and what `peer` gives, but for lava-dl, which is made for training."""
    return ((name, *peer(name, job, spikes)) for name in PEERS if name != "lava-dl")


def training_step(module, forward, x):
    """One step of training, as a call: forwards, backwards and Adam."""
    optimiser = torch.optim.Adam(module.parameters(), 1e-6, fused=True)

    def step():
        optimiser.zero_grad()
        (forward(x) - 0.1).square().mean().backward()
        optimiser.step()

    return step
