"""Makes the inputs in the current folder: what the sizes share, and a folder for each size."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from decoding import noise
from jobs import JOBS, SPIKE, Job, network
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from training_speed import DENSITY, FIRING

import snnkit
from snnkit.encoding import PoissonImage
from suite import SCALES

IMAGES, CARS, EVENTS, HIDDEN = 500, 20, 200_000, 100
SENSOR = (120, 100)
LENET = """
layers = [
    "conv:channels=6,kernel=5", "maxpool", "conv:channels=16,kernel=5,padding=0", "maxpool",
    "dense:units=64", "dense",
]
[training]
epochs = 3
batch_size = 32
lr = 0.003
[convert]
coding = "graded"
"""
SPIKING = """
encoder = "bins:size=120x100,steps=10,bin=10ms"
layers = ["pool:size=4", "conv:channels=8", "pool:size=2", "dense:units=32", "dense"]
[neuron]
rate = 0.3
[training]
epochs = 1
batch_size = 8
[search]
epochs = 1
"""


def save_digits(path, count, seed):
    """scikit-learn's digits at MNIST's size, drawn at random, each with its own noise."""
    digits, rng = load_digits(), np.random.default_rng(seed)
    images = np.pad(zoom(digits.images / 16, (1, 3, 3), order=1), ((0, 0), (2, 2), (2, 2)))
    drawn = rng.integers(len(images), size=count)
    x = images[drawn, None] * rng.uniform(0.8, 1, (count, 1, 28, 28))
    np.savez(path, x=x.astype(np.float32), y=digits.target[drawn])


def save_random_model(path, job):
    encoder = PoissonImage(shape=job.shape, steps=job.steps)
    snnkit.Model(network(job, DENSITY, FIRING), encoder).save(path)


def main():
    Path("lenet.toml").write_text(LENET)
    Path("spiking.toml").write_text(SPIKING)
    save_digits("training.npz", 2000, seed=0)
    snnkit.train("lenet.toml", "training.npz", dnn="lenet.pt2").save("lenet.h5")
    # The searches for flips rebuild their network hundreds of times, so they get a smaller one.
    layers = {"layers": ["dense:units=32", "dense"]}
    snnkit.train("lenet.toml", "training.npz", set=layers).save("mlp.h5")
    save_random_model("dense.h5", JOBS["dense"])
    for size, scale in SCALES.items():
        folder = Path(size)
        folder.mkdir()
        save_digits(folder / "digits.npz", IMAGES * scale, seed=scale)
        save_random_model(folder / "wide.h5", Job((2312,), (HIDDEN * scale, SPIKE, 10, SPIKE), 8))
        snnkit.write_recording(folder / "events.dat", noise(EVENTS * scale, SENSOR))
        simulate = f"-m snnkit data simulate cars -o {size}/cars --samples {CARS * scale}"
        subprocess.run([sys.executable, *simulate.split()], check=True)


if __name__ == "__main__":
    main()
