"""The accuracy that networks keep when they come through NIR onto the chip's integers.

    python benchmarks/nir_accuracy.py [cnn_sinabs.nir NMNISTsmall]

Small CNNs are trained in snnTorch and in SpikingJelly on scikit-learn's 8 x 8 digits, as Poisson
spikes, and each is tested in its own library and in the engine on the same spikes.
"""

import sys
import tempfile
from pathlib import Path

import nir
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import snnkit
from snnkit.datasets import load_data
from snnkit.encoding import parse
from snnkit.engine import Engine

STEPS = 12


def snntorch_cnn():
    import snntorch
    from snntorch.export_nir import export_to_nir

    def leaky(*shape):
        # The exporter says "reset to zero" whatever the neuron does, and needs full arrays.
        beta, threshold = torch.full(shape, 0.9), torch.ones(shape)
        return snntorch.Leaky(beta, threshold, reset_mechanism="zero", init_hidden=True)

    net = cnn(leaky)

    def reset():
        for module in net:
            if isinstance(module, snntorch.Leaky):
                module.reset_mem()

    return net, reset, lambda sample: export_to_nir(net, sample, ignore_dims=[0])


def spikingjelly_cnn():
    from spikingjelly.activation_based import functional, neuron, nir_exchange, surrogate

    net = cnn(lambda *_: neuron.LIFNode(4.0, False, surrogate_function=surrogate.ATan()))
    return net, lambda: functional.reset_net(net), lambda x: nir_exchange.export_to_nir(net, x)


PEERS = {"snntorch": snntorch_cnn, "spikingjelly": spikingjelly_cnn}


def cnn(neurons):
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        neurons(8, 8, 8),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(128, 10),
        neurons(10),
    )


def through_nir(peer, folder, epochs=10):
    """The test accuracy in the peer and in the engine, and the share of answers that agree."""
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    rates = pixels.reshape(-1, 1, 1, 8, 8) / 16
    spikes = (torch.rand(len(rates), STEPS, 1, 8, 8) < rates).float()
    train, test = torch.randperm(len(spikes)).split(1000)
    net, reset, export = PEERS[peer]()

    def counts(batch):
        reset()
        return sum(net(step) for step in batch.unbind(1))

    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for batch in train.split(50) * epochs:
        optimiser.zero_grad()
        nn.functional.cross_entropy(counts(spikes[batch]), labels[batch]).backward()
        optimiser.step()
    with torch.no_grad():
        theirs = counts(spikes[test]).numpy().argmax(1)
        reset()
        nir.write(path := Path(folder, f"{peer}.nir"), export(spikes[:1, 0]))
    ours = snnkit.simulate(snnkit.load(path).network, spikes[test].numpy()).sum(1).argmax(1)
    truth = labels[test].numpy()
    return np.mean(theirs == truth), np.mean(ours == truth), np.mean(ours == theirs)


def nmnist(graph, folder, limit=None):
    """The accuracy on counts of events in 300 bins of 1 ms, and the overflows."""
    engine, encoder = Engine(snnkit.load(graph).network), parse("counts:steps=300,size=34x34")
    right, overflows = [], 0
    for recordings, labels in load_data(folder, split="train", limit=limit).batches(20):
        run = engine.run(encoder(recordings))
        right.extend(run.output.sum(1).argmax(1) == labels)
        overflows += sum(int(count.sum()) for count in run.counts.overflows.values())
    return np.mean(right), overflows


if __name__ == "__main__":
    if sys.argv[1:]:
        print("N-MNIST: {:.1%}, with {} overflows".format(*nmnist(*sys.argv[1:])))
    with tempfile.TemporaryDirectory() as scratch:
        for peer in PEERS:
            line = "{}: {:.2%} there, {:.2%} here, {:.2%} of answers the same"
            print(line.format(peer, *through_nir(peer, scratch)))
