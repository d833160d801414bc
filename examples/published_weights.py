"""Build models from weights that were trained elsewhere: FastSpiker's CarSNN, and SLAYER's.

python examples/published_weights.py fastspiker Trained_100 -o car.h5
"""

import math
from pathlib import Path

import click
import numpy as np

from snnkit import Model, SnnkitError, encoding
from snnkit.datasets import gesture, ncars
from snnkit.errors import DataError
from snnkit.model.readouts import Vote
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population, limits
from snnkit.network.quantise import Quantised, best_step, quantise

CARSNN_THRESHOLD = 0.4
CARSNN_DV = round(0.8 * 4096)  # the voltage keeps 0.2 of itself
CARSNN_WINDOWS = {288: "ncars-50", 1152: "ncars-100", 2048: "ncars-128"}  # by fc0's inputs
SLAYER_NEURON = LIF(threshold=80, du=1023, dv=128)  # a LIF adds 1 to du, and SLAYER does not


class Chain:
    """Layers in a row, each fed by the one before."""

    def __init__(self, shape):
        self.populations, self.connections = [Population("input", shape, Input())], []

    @property
    def last(self):
        return self.populations[-1]

    @property
    def network(self):
        return Network(self.populations, self.connections)

    def add(self, name, neuron, weights, weight_exp=0):
        """A dense layer for a matrix, and for kernels a convolution that keeps the size."""
        ends = self.last.name, name
        if weights.ndim == 2:
            self._join(Dense(*ends, weights, weight_exp=weight_exp), weights.shape[:1], neuron)
        else:
            conv = Conv(*ends, weights, weight_exp=weight_exp, padding=weights.shape[-1] // 2)
            self._join(conv, conv.output_shape(self.last.shape), neuron)

    def pool(self, name, neuron, kernel):
        """Sum squares of each channel. A last row or column that fills no square is dropped."""
        channels = self.last.shape[0]
        weights = np.tile(kernel, (channels, 1, 1, 1))
        conv = Conv(self.last.name, name, weights, stride=kernel.shape, groups=channels)
        self._join(conv, conv.output_shape(self.last.shape), neuron)

    def _join(self, connection, shape, neuron):
        self.connections.append(connection)
        self.populations.append(Population(connection.target, shape, neuron))


def fastspiker(folder):
    """CarSNN for N-CARS, from the float weights `conv0`, `conv1`, `fc0` and `fc1.npy`."""
    pool_before = {"conv0": 4, "conv1": 2, "fc0": 2, "fc1": 1}
    weights = {name: read(Path(folder, f"{name}.npy"), np.load) for name in pool_before}
    if (inputs := weights["fc0"].shape[-1]) not in CARSNN_WINDOWS:
        raise DataError(f"fc0.npy has {inputs} inputs, not one of {list(CARSNN_WINDOWS)}")
    encoder = encoding.parse(f"{CARSNN_WINDOWS[inputs]}:offset=40ms")
    chain = Chain(encoder.shape)
    for name, side in pool_before.items():
        # CarSNN's pools are plain means. Ours send the exact sum, and the next weights divide it.
        if side > 1:
            chain.pool(f"{name}_pool", Graded(), np.ones((side, side), int))
        real = weights[name] / side**2 / CARSNN_THRESHOLD
        threshold = finest_threshold(real, peak=side**2)
        if name == "conv0":
            threshold, rounded = keeping_rates(real, threshold, encoder.steps)
        else:
            rounded = quantise(real * threshold)
        chain.add(name, LIF(threshold, dv=CARSNN_DV), *rounded)
    return Model(chain.network, encoder, Vote(), ncars.CLASSES, {"source": "FastSpiker"})


def finest_threshold(weights, peak):
    """The chip's threshold for `weights`, given in thresholds, whose sources send up to `peak`."""
    threshold = 1 / (float(best_step(weights)) or 1)
    # A LIF's input has 16 bits. Halving its units lowers the exponent, and keeps the weights' bits.
    rows = weights.reshape(len(weights), -1)
    reach = peak * max(rows.clip(min=0).sum(axis=1).max(), -rows.clip(max=0).sum(axis=1).min())
    while round(threshold) * reach > limits.LIF_INPUT.high:
        threshold /= 2
    return max(round(threshold), 1)


def keeping_rates(weights, finest, steps):
    """A threshold near `finest`, and rounded weights, under which a lone event fires as it did.

    A frame is sparse and held, so one weight often sets a neuron's rate alone. Training leaves such
    weights just where that rate jumps, and the nearest integer may lie on the wrong side.
    """
    wanted, trials = spike_counts(weights, steps), []
    for threshold in range(finest, finest * 4 // 5, -1):
        nearest, exp = quantise(weights * threshold)
        choices = np.stack([nearest, nearest - 2, (nearest + 2).clip(max=limits.MIXED_WEIGHT.high)])
        errors = abs(spike_counts(choices * 2.0**exp / threshold, steps) - wanted)
        chosen = Quantised(errors.argmin(axis=0).choose(choices), exp)
        trials.append((errors.min(axis=0).sum(), threshold, chosen))
    return min(trials, key=lambda trial: trial[0])[1:]


def spike_counts(drive, steps):
    """How often CarSNN's neuron fires on a steady input of `drive` thresholds."""
    voltage = counts = 0
    for _ in range(steps):
        voltage = voltage * (1 - CARSNN_DV / 4096) + drive
        counts, voltage = counts + (voltage > 1), np.where(voltage > 1, 0, voltage)
    return counts


def slayer_nmnist(folder):
    """SLAYER's N-MNIST network, from the integers in `NMNISTFc1.txt` and `NMNISTFc2.txt`."""
    encoder = encoding.parse("bins:size=34x34,steps=300,nearest=true")
    layers = {"NMNISTFc1": (512, 2312), "NMNISTFc2": (10, 512)}
    return slayer(folder, encoder, layers, class_names=range(10))


def slayer_gesture(folder):
    """SLAYER's DvsGesture network, from the integers in `pool1.txt`, `conv1.txt` and so on."""
    encoder = encoding.parse("bins:size=128x128,steps=1450,nearest=true")
    layers = {
        "pool1": (4, 4),
        "conv1": (16, 2, 5, 5),
        "pool2": (2, 2),
        "conv2": (32, 16, 3, 3),
        "pool3": (2, 2),
        "fc1": (512, 2048),
        "fc2": (11, 512),
    }
    return slayer(folder, encoder, layers, gesture.CLASSES)


def slayer(folder, encoder, layers, class_names):
    """`layers` gives the shape of each file's weights, which lie flat in torch's order."""
    chain = Chain(encoder.shape)
    for name, shape in layers.items():
        weights = read(path := Path(folder, f"{name}.txt"), np.loadtxt)
        if weights.size != math.prod(shape):
            raise DataError(f"{path} has {weights.size:,} weights, not {math.prod(shape):,}")
        add = chain.pool if name.startswith("pool") else chain.add
        add(name, SLAYER_NEURON, weights.reshape(shape))
    return Model(chain.network, encoder, class_names=class_names, provenance={"source": "SLAYER"})


def read(path, load):
    try:
        return np.atleast_1d(load(path))
    except (OSError, EOFError, ValueError) as error:
        raise DataError(f"cannot read weights from {path}: {error}") from error


BUILDERS = {
    "fastspiker": fastspiker,
    "slayer-nmnist": slayer_nmnist,
    "slayer-gesture": slayer_gesture,
}


@click.command()
@click.argument("kind", type=click.Choice(list(BUILDERS)))
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("-o", "--output", required=True, help="The model file to write.")
def main(kind, folder, output):
    """Build a model from the published weights in FOLDER."""
    try:
        BUILDERS[kind](folder).save(output)
    except SnnkitError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
