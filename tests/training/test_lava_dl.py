from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
import torch

import snnkit
from snnkit.datasets.simulator import simulated
from snnkit.deploy.compat import load_netx, load_slayer
from snnkit.engine import Engine
from snnkit.engine.wiring import neuron_order
from snnkit.errors import SnnkitError
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population, Sparse
from snnkit.training import STBP, Slayer, Trainable
from snnkit.training.lava_dl import SlayerBlocks

NEURON, SCALE, STEPS = LIF(80, du=1023, dv=128), 64, 24
EVERYTHING = {"frozen": ["pool"], "weight_scale": SCALE, "learn": ["weights", "delays"]}


def small(side=8, tile=2, pool_weight=88):
    """Conv, pool and two dense layers, with delays behind the pool and the first dense one."""
    rng, tiles = np.random.default_rng(0), -(-side // tile)

    def weights(*shape):
        return 2 * rng.integers(-14, 16, shape)

    if side % tile:
        c, y, x = np.indices((3, side, side)).reshape(3, -1)
        targets = np.ravel_multi_index((c, y // tile, x // tile), (3, tiles, tiles))
        ends = {"sources": np.arange(len(c)), "targets": targets}
        pool = Sparse("conv", "pool", np.full(len(c), pool_weight), **ends)
    else:
        pool = Conv("conv", "pool", np.full((3, 1, tile, tile), pool_weight), stride=tile, groups=3)
    shapes = {"conv": (3, side, side), "pool": (3, tiles, tiles), "hidden": (12,), "out": (5,)}
    return Network(
        [Population("in", (2, side, side), Input())]
        + [Population(name, shape, NEURON) for name, shape in shapes.items()],
        [
            Conv("in", "conv", weights(3, 2, 3, 3), padding=1),
            pool,
            Dense("pool", "hidden", weights(12, 3 * tiles**2), axon_delay=[[[0]], [[3]], [[1]]]),
            Dense("hidden", "out", weights(5, 12), axon_delay=rng.integers(0, 5, 12)),
        ],
    )


def spikes_for(network, batch=3):
    shape = (batch, STEPS, *network.input_shape)
    return torch.tensor(np.random.default_rng(1).random(shape) < 0.1).float()


def push_back(output):
    """The gradients of a fixed random mix of the output's spikes."""
    mix = torch.randn(output.shape, generator=torch.Generator().manual_seed(2))
    (output * mix).sum().backward()


def assert_close(ours, theirs):
    peak = float(theirs.abs().max())
    assert peak > 0
    torch.testing.assert_close(ours.flatten(), theirs.flatten(), rtol=0, atol=2e-4 * peak)


def stock_blocks(network):
    """`small()` as lava-dl's tutorials would write it."""
    cuba = load_slayer().block.cuba
    neuron = {"threshold": 1.25, "current_decay": 0.25, "voltage_decay": 0.03125}
    neuron |= {"tau_grad": 0.03, "scale_grad": 3, "requires_grad": True}
    blocks = [
        cuba.Conv(neuron, 2, 3, 3, padding=1, delay_shift=False),
        cuba.Pool(neuron, 2, weight_scale=88 / SCALE, delay=True, delay_shift=False),
        cuba.Dense(neuron, 48, 12, delay=True, delay_shift=False),
        cuba.Dense(neuron, 12, 5, delay_shift=False),
    ]
    for index in (0, 2, 3):
        weight = blocks[index].synapse.weight
        weight.data = torch.tensor(network.connections[index].weights).view_as(weight) / SCALE
    for index in (1, 2):
        steps = torch.tensor(network.connections[index + 1].axon_delay).flatten().float()
        blocks[index].delay.delay.data, blocks[index].delay.init = steps, True
    return blocks


def test_our_slayer_has_the_spikes_and_gradients_of_stock_blocks():
    network = small()
    learn = ["weights", "decays", "delays"]
    ours = Trainable(network, rule=Slayer(width=3, scale=0.3), learn=learn, weight_scale=SCALE)
    conv, pool, hidden, out = blocks = stock_blocks(network)
    x, their_x = (spikes_for(network).requires_grad_() for _ in range(2))
    output = ours(x)
    theirs = out(hidden(pool(conv(their_x.movedim(1, -1))).flatten(1, 3))).movedim(-1, 1)
    assert 0.05 < output.mean() < 0.95
    assert torch.equal(output, theirs)

    push_back(output)
    push_back(theirs)
    assert_close(x.grad, their_x.grad)
    for index in (0, 2, 3):
        assert_close(ours.synapses[index].weight.grad, blocks[index].synapse.weight.grad)
    assert_close(ours.synapses[3].delay.grad, hidden.delay.delay.grad)
    # A block shares one delay within a channel.
    assert_close(ours.synapses[2].delay.grad.view(-1, 3).sum(0), pool.delay.delay.grad)
    for neurons, block in zip(ours.neurons, blocks, strict=True):
        # lava-dl gives a decay the gradient of the share that is kept, which is its opposite.
        kept = torch.cat([block.neuron.current_decay.grad, block.neuron.voltage_decay.grad])
        assert_close(neurons.decays.grad, -kept)


@pytest.mark.parametrize(("side", "tile"), [(8, 2), (9, 4)])
def test_the_blocks_of_a_network_have_the_spikes_and_gradients_of_its_trainable(side, tile):
    network = small(side, tile, pool_weight=45)
    twins = [
        kind(network, rule=Slayer(0.7, 1.5), **EVERYTHING) for kind in (Trainable, SlayerBlocks)
    ]
    inputs = [spikes_for(network).requires_grad_() for _ in twins]
    ours, theirs = (twin.run(x) for twin, x in zip(twins, inputs, strict=True))
    for name, fired in ours.spikes.items():
        assert fired.any()
        assert torch.equal(fired, theirs.spikes[name])
        assert not theirs.overflows[name].any()
    push_back(ours.output)
    push_back(theirs.output)
    assert_close(*(x.grad for x in inputs))
    for synapses, layer in zip(twins[0].synapses, twins[1].layers, strict=True):
        if synapses.weight.requires_grad:
            assert_close(synapses.weight.grad, layer.block.synapse.weight.grad)
        if synapses.delay.requires_grad:
            order = torch.tensor(neuron_order(synapses.source))
            assert_close(synapses.delay.grad, layer.axons.delay.grad[order])


def test_trained_blocks_give_the_engines_spikes_for_their_network():
    torch.manual_seed(0)
    network = small(9, 4, pool_weight=45)
    module = SlayerBlocks(network, rule=STBP(), dropout={"hidden": 0.2}, noise=0.1, **EVERYTHING)
    for ours, given in zip(module.to_network().connections, network.connections, strict=True):
        assert (ours.weights == given.weights).all()
        assert (ours.axon_delay == given.axon_delay).all()
    x, optimiser = spikes_for(network), torch.optim.Adam(module.parameters(), 2)
    for _ in range(3):  # far enough to reach the ends of the weights' range
        optimiser.zero_grad()
        push_back(module(x))
        optimiser.step()
        module.clamp_()
    trained, fired = module.to_network(), module.eval().run(x).spikes
    assert np.abs(trained.connections[2].weights).max() >= 254
    assert (trained.connections[3].axon_delay != network.connections[3].axon_delay).any()
    for name, expected in Engine(trained).run(x.numpy(), record=fired).spikes.items():
        assert 0 < expected.mean() < 1
        np.testing.assert_array_equal(fired[name].detach(), expected)


def test_a_recipe_learns_alike_on_both_kernels():
    settings = {
        "encoder": "ncars-50:offset=40ms,held=1,bin=20ms,steps=6",
        "augment": {},
        "training.validation": 0,
        "training.lr": 0.01,
    }
    train = partial(snnkit.train, "carsnn-50", simulated("cars", 8), epochs=8)
    models = (
        train(set=settings | {"training.rule": "slayer"}),
        train(set=settings, kernels="lava-dl"),
    )
    ours, theirs = ([epoch["loss"] for epoch in model.provenance["history"]] for model in models)
    assert theirs[-1] < 0.9 * theirs[0]
    # Later on, a weight may round the other way on one of them.
    assert theirs[:3] == pytest.approx(ours[:3], abs=0.01)


def one_layer(neuron=NEURON, weight=2, graded=False, **options):
    ends = [Population("in", (200,), Input(graded)), Population("out", (2,), neuron)]
    return Network(ends, [Dense("in", "out", np.full((2, 200), weight), **options)])


def test_blocks_count_what_the_chip_could_not_hold():
    x = torch.stack([torch.zeros(4, 200), torch.ones(4, 200)])
    overflows = SlayerBlocks(one_layer(weight=-254)).run(x).overflows["out"]
    assert overflows[0] == 0 < overflows[1]


def recurrent():
    network = one_layer()
    loop = Dense("out", "out", np.zeros((2, 2)), delay=1)
    return replace(network, connections=[*network.connections, loop])


@pytest.mark.parametrize(
    ("network", "options", "cause"),
    [
        (one_layer(Graded()), {}, "LIF neurons only, got Graded"),
        (one_layer(graded=True), {}, "binary spikes only"),
        (one_layer(LIF(80, bias_mant=1)), {}, "no biases"),
        (one_layer(LIF(4096)), {}, "threshold from 1 to 4095"),
        (one_layer(weight=3), {}, "even weights"),
        (one_layer(weight_exp=1), {}, "weight_exp"),
        (one_layer(delay=np.ones((2, 200))), {}, "delay for each synapse"),
        (one_layer(), {"normalise": ["out"]}, "normalise"),
        (one_layer(), {"learn": ["weights", "decays"]}, "got 'decays'"),
        (small(9, 4), {}, "sparse"),
        (recurrent(), {}, "one chain"),
    ],
)
def test_what_blocks_cannot_do_exactly_is_refused(network, options, cause):
    with pytest.raises(SnnkitError, match=cause):
        SlayerBlocks(network, **options)


def test_netx_loads_what_a_block_exports(tmp_path):
    block = stock_blocks(small())[3]
    block(torch.zeros(1, 12, 2))
    with h5py.File(tmp_path / "block.net", "w") as file:
        first = file.create_group("layer/0")
        first["type"], first["shape"], first["weight"], first["bias"] = b"input", [12], [2], [0]
        block.export_hdf5(file.create_group("layer/1"))
        file.copy("layer/1/neuron", "layer/0/neuron")
    _, layer = load_netx().hdf5.Network(str(tmp_path / "block.net")).layers
    loaded = layer.synapse.weights.init * 2.0 ** layer.synapse.proc_params["weight_exp"]
    np.testing.assert_array_equal(loaded, small().connections[3].weights)
