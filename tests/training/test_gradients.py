"""Gradients against torch's autograd over a plain loop, written from the rules' definitions."""

import numpy as np
import pytest
import torch
from random_networks import random_input, random_network

from snnkit.engine.wiring import neuron_order
from snnkit.network import LIF, Dense, Graded, Input, Network, Population, Sigma, SoftResetIF
from snnkit.training import STBP, Slayer, Trainable, Triangle, products


def valued(real, value):
    return real + (value - real).detach()


def spike(rule, v, threshold):
    z = (v.detach() - 64 * threshold).abs() / (64 * max(threshold, 1))
    slope = {Slayer: torch.exp(-z) / 2, STBP: (z < 1) / 2, Triangle: (1 - z).clamp(min=0)}[rule]
    return valued(v * slope / (64 * max(threshold, 1)), (v > 64 * threshold).double())


def step(rule, n, s, x, bias, decays):
    if isinstance(n, LIF | SoftResetIF):
        soft, (du, dv) = isinstance(n, SoftResetIF), decays
        if soft:
            x = x + bias - n.threshold * (s["out"] if rule is STBP else s["out"].detach())
            bias = s["head"]
        u, v = s["u"] * (4095 - du) / 4096, s["v"] * (4096 - dv) / 4096
        s["u"] = valued(u, u.trunc()) + 64 * x
        # SLAYER's gradient takes no notice of the reset.
        v = valued(s["peak"] * (4096 - dv) / 4096 if rule is Slayer else v, v.trunc())
        v = (v.detach() if soft else v) + s["u"] + bias
        out = s["out"] = spike(rule, v, n.threshold - soft)
        s["v"] = v * (1 - (out if rule is STBP else out.detach()))
        s["peak"] = v
        return out
    if isinstance(n, Graded):
        x = x + bias
        return x * (x > n.threshold) if n.relu else valued(x, x * (x.abs() > n.threshold))
    s["u"] = s["u"] + x
    return s["u"]


def plain_gradients(rule, network, spikes, pull):
    def leaf(values):
        return torch.tensor(np.asarray(values).astype(float), requires_grad=True)

    inputs, weights = leaf(spikes), [leaf(c.weights) for c in network.connections]
    wires = [c.synapses(*network.shapes(c), zeros=True) for c in network.connections]
    biases, decays, states = {}, {}, {}
    for p in network.populations:
        n, zero = p.neuron, torch.zeros(p.size, dtype=torch.float64)
        bias = n.bias_mant << n.bias_exp if isinstance(n, LIF) else getattr(n, "bias", 0)
        biases[p.name] = leaf(np.broadcast_to(bias, p.shape).ravel())
        decays[p.name] = leaf([getattr(n, "du", 0), getattr(n, "dv", 0)])
        head = torch.tensor(np.broadcast_to(getattr(n, "head_start", 0), p.shape).ravel())
        states[p.name] = {"u": zero, "v": zero, "peak": zero, "out": zero, "head": 64 * head}
    inbox, loss = {}, 0
    for t in range(len(spikes)):
        for p in network.firing_order:
            x = inbox.get((p.name, t), torch.zeros(p.size, dtype=torch.float64))
            if p.name == network.input:
                out = inputs[t].flatten()
            else:
                out = step(rule, p.neuron, states[p.name], x, biases[p.name], decays[p.name])
            loss = loss + (out * pull[t].flatten()).sum() if p.name == network.output else loss
            for c, weight, wire in zip(network.connections, weights, wires, strict=True):
                for delay in np.unique(wire.delays) if c.source == p.name else ():
                    terms = weight.flatten()[wire.entries] * out[wire.sources]
                    total = torch.zeros(network[c.target].size, dtype=torch.float64).index_add(
                        0, torch.tensor(wire.targets), terms * torch.tensor(wire.delays == delay)
                    )
                    total, key = total * 2.0**c.weight_exp, (c.target, t + delay)
                    inbox[key] = inbox.get(key, 0) + valued(total, total.floor())
    loss.backward()
    return inputs, weights, biases, decays


def assert_close(ours, plain, note):
    plain = torch.zeros(ours.shape) if plain is None else plain.reshape(ours.shape)
    assert (ours - plain).abs().max() <= 2e-3 * plain.abs().max() + 1e-12, note


@pytest.mark.parametrize(("rule", "busy"), [(Slayer, 2), (STBP, -1), (Triangle, 0.15)])
def test_gradients_reach_input_weights_biases_and_decays(rule, busy, monkeypatch):
    monkeypatch.setattr(products, "BUSY", busy)
    kinds, checked = Input | LIF | SoftResetIF | Graded | Sigma, 0
    for seed in range(0, 100, 2):
        network = random_network(seed)
        if not all(isinstance(p.neuron, kinds) for p in network.populations):
            continue
        spikes = torch.tensor(random_input(network, seed, 1, 8)).float().requires_grad_()
        trainable = Trainable(network, rule=rule(), learn=["weights", "biases", "decays"])
        activity = trainable.run(spikes)
        if any(count.any() for count in activity.overflows.values()):
            continue
        pull = torch.randn(activity.output.shape, generator=torch.Generator().manual_seed(seed))
        (activity.output * pull).sum().backward()
        inputs, weights, biases, decays = plain_gradients(
            rule, network, spikes[0].detach(), pull[0]
        )

        assert_close(spikes.grad, inputs.grad, (seed, "input"))
        for synapses, weight in zip(trainable.synapses, weights, strict=True):
            assert_close(synapses.weight.grad / 256, weight.grad, (seed, synapses.connection))
        for neurons in trainable.neurons:
            p = neurons.population
            if neurons.bias.requires_grad:
                plain = biases[p.name].grad[neuron_order(p)].view(-1, *neurons.bias.shape).sum(0)
                unit = neurons.unit * (64 if isinstance(p.neuron, LIF) else 1)
                assert_close(neurons.bias.grad / unit, plain, (seed, p.name))
            if isinstance(p.neuron, LIF):
                assert_close(neurons.decays.grad / 4096, decays[p.name].grad, (seed, p.name))
        checked += bool(spikes.grad.any())
    assert checked >= 15


def test_a_delay_moves_towards_the_step_at_which_its_spike_is_wanted():
    names = {"in": Input(), "relay": Graded(), "out": Graded(relu=False)}
    network = Network(
        [Population(name, 2, neuron) for name, neuron in names.items()],
        [Dense("in", "relay", np.eye(2)), Dense("relay", "out", np.eye(2), axon_delay=[2, 12])],
    )
    trainable, spikes = Trainable(network, learn=["delays"]), torch.zeros(1, 20, 2)
    spikes[0, 0] = 1
    cost = (torch.arange(20.0)[:, None] - torch.tensor([9.0, 5.0])).square()
    optimiser = torch.optim.SGD(trainable.parameters(), lr=0.1)
    for _ in range(60):
        optimiser.zero_grad()
        (trainable(spikes) * cost).sum().backward()
        optimiser.step()
    assert np.abs(trainable.to_network().connections[1].axon_delay - [9, 5]).max() <= 1


def test_a_normalised_layer_has_the_gradient_of_batch_norm():
    rng = np.random.default_rng(0)
    weights = 2 * rng.integers(-100, 100, (5, 30))
    populations = [Population("in", 30, Input(True)), Population("out", 5, Graded())]
    network = Network(populations, [Dense("in", "out", weights)])
    trainable = Trainable(network, normalise=["out"], units={"out": 4096})
    x, pull = (torch.tensor(rng.normal(50, 100, (400, 1, n))).float().round() for n in (30, 5))
    ours = trainable(x) / 4096
    (ours * pull).sum().backward()

    weight, norm = torch.tensor(weights / 256, requires_grad=True), torch.nn.BatchNorm1d(5).double()
    plain = norm(x[:, 0].double() @ weight.T).relu()
    (plain * pull[:, 0]).sum().backward()
    pairs = [
        (ours[:, 0], plain),
        (trainable.synapses[0].weight.grad, weight.grad),
        (trainable.norms[0].log_gain.grad, norm.weight.grad),
        (trainable.neurons[0].bias.grad[0], norm.bias.grad),
    ]
    for got, expected in pairs:
        assert (got - expected).norm() < 0.15 * expected.norm()
