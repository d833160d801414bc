"""Tiny stand-ins for the files and variables that the manual's pages take for granted."""

import shutil
import struct
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from digits import IMAGES, LABELS
from event_layouts import dat, nmnist, put, random_events
from PIL import Image
from torch import nn

import snnkit
from snnkit.datasets.simulator import simulated
from snnkit.model.model import bare as bare_model
from snnkit.network import LIF, Dense, Input, Network, Population

TRAIN, TEST = slice(0, 300), slice(300, 340)
PIXELS = np.pad(IMAGES[:340, 0].repeat(3, 1).repeat(3, 2) * 255, [(0, 0), (2, 2), (2, 2)])
PIXELS = PIXELS.astype(np.uint8)
X, Y = PIXELS[:, None] / np.float32(255), LABELS[:340]


def variables():
    return {"dnn": digit_cnn(), "images": X[TRAIN], "labels": Y[TRAIN]}


@cache
def digit_cnn():
    torch.manual_seed(0)
    cnn = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.ReLU(), nn.Flatten(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(cnn.parameters(), 0.03)
    x, y = torch.from_numpy(X[TRAIN]), torch.from_numpy(Y[TRAIN])
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(cnn(x), y).backward()
        optimiser.step()
    return cnn.eval()


def save_onnx(path, shape, stride, weights):
    """A convolution, a ReLU and a dense layer."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        dnn (float[N, {shape}] x) => (float[N, {len(weights[-1])}] y) {{
            conv = Conv<strides = [{stride}, {stride}]>(x, w0, w1)
            relu = Relu(conv)
            flat = Flatten(relu)
            y = Gemm<transB = 1>(flat, w2, w3)
        }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w.astype("f4"), f"w{i}") for i, w in enumerate(weights)
    )
    onnx.save(model, path)


def digit_weights():
    return [weights.numpy() for weights in digit_cnn().state_dict().values()]


def dnn_onnx(path):
    """It takes digits. So does `dnn.keras`."""
    save_onnx(path, "1, 28, 28", 7, digit_weights())


def dnn_keras(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        keras = pytest.importorskip("keras")
    kernel, bias, matrix, offset = digit_weights()
    conv = keras.layers.Conv2D(4, 7, 7, activation="relu", data_format="channels_first")
    layers = [keras.Input((1, 28, 28)), conv, keras.layers.Flatten(), keras.layers.Dense(10)]
    model = keras.Sequential(layers)
    model.set_weights([kernel.transpose(2, 3, 1, 0), bias, matrix.T, offset])
    model.save(path)


def gesture_onnx(path):
    """It takes D8 frames, and its biases settle every decision."""
    rng = np.random.default_rng(0)
    weights = rng.random((2, 3, 8, 8)) / 8, np.zeros(2), rng.random((11, 32)) / 8, np.arange(11)
    save_onnx(path, "3, 32, 32", 8, weights)


def mnist(path):
    for split, chosen in {"train": TRAIN, "t10k": TEST}.items():
        for name, array in {"images-idx3": PIXELS[chosen], "labels-idx1": Y[chosen]}.items():
            header = struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape)
            put(path / f"{split}-{name}-ubyte", header + array.astype(np.uint8).tobytes())


def ncars(path):
    for split, samples in {"train": 16, "test": 4}.items():
        cars = simulated("cars", samples, split=split)
        for i in range(samples):
            recording, label = cars[i]
            folder = path / f"n-cars_{split}" / cars.class_names[label]
            put(folder / f"obj_{i:06}_td.dat", dat(recording.events))


def nmnist_folder(path):
    for digit in range(10):
        for split, numbers in {"Train": (1, 2, 3), "Test": (4,)}.items():
            for number in numbers:
                events = random_events([digit, number], stop_us=300_000, count=200)
                put(path / split / str(digit) / f"{digit}{number:04}.bin", nmnist(events))


def gestures(path):
    """tonic's copy, with times in milliseconds."""
    for split, users in {"Train": (1, 3), "Test": (24,)}.items():
        for user in users:
            folder = path / f"ibmGesture{split}" / f"user{user:02}_led"
            folder.mkdir(parents=True)
            for label in range(11):
                events = np.sort(random_events([user, label], (128, 128), 600, 300), order="t")
                np.save(folder / f"{label}.npy", np.stack([events[k] for k in "xypt"], 1) * 1.0)


def bare(shape, outputs, graded=False):
    """Saves one layer of LIF neurons as NetX or NIR."""

    def save(path):
        weights = 2 * np.random.default_rng(0).integers(-8, 12, (outputs, np.prod(shape)))
        populations = [
            Population("in", shape, Input(graded)),
            Population("out", (outputs,), LIF(100)),
        ]
        network = Network(populations, [Dense("in", "out", weights)])
        snnkit.export(bare_model(network, {}), path)

    return save


def attached(shape, outputs, **parts):
    """Saves that layer as a model with an encoder."""

    def save(path):
        bare(shape, outputs)(path.with_suffix(".nir"))
        snnkit.export(path.with_suffix(".nir"), path, **parts)

    return save


def evt2(path):
    """Two ON events, 40 ms apart, each after the high bits of its time."""
    words = 8 << 28, 1 << 28, 8 << 28 | 625, 1 << 28
    put(path, b"% evt 2.0\n% geometry 1280x720\n% end\n" + struct.pack("<4I", *words))


def car(path):
    put(path, dat(simulated("cars", 2, split="test")[1][0].events))


MAKERS = {
    "dnn.onnx": dnn_onnx,
    "dnn.keras": dnn_keras,
    "gesture.onnx": gesture_onnx,
    "net.h5": lambda path: snnkit.convert(digit_cnn(), X[TRAIN], coding="graded").save(path),
    "nmnist.h5": attached((2, 34, 34), 10, encoder="bins:size=34x34,steps=10,bin=30ms"),
    "carsnn.h5": attached((2, 4, 4), 2, encoder="bins:size=120x100,resize=4x4,steps=4"),
    "lanes.h5": attached(
        (1600,), 400, encoder="det", input="poisson:steps=4", readout="mask:threshold=0.4"
    ),
    "nmnist.net": bare((2312,), 10),
    "digits.net": bare((1, 28, 28), 10),
    "cnn_sinabs.nir": bare((2, 34, 34), 10, graded=True),
    "mnist": mnist,
    "fashion-mnist": mnist,
    "digits.npz": lambda path: np.savez(path, x=X, y=Y),
    "video.npz": lambda path: np.savez(path, x=X[:64]),
    "seven.png": lambda path: Image.fromarray(PIXELS[Y == 7][0]).save(path),
    "Prophesee_Dataset_n_cars": ncars,
    "NMNIST": nmnist_folder,
    "DvsGesture": gestures,
    "car.dat": car,
    "noisy.dat": car,
    "long.raw": evt2,
    "drive.raw": evt2,
}


def provide(name, store, folder):
    """Copy a stand-in to `folder`. It is made in `store` when it is first asked for."""
    made = store / name
    if not made.exists():
        MAKERS[name](made)
    (shutil.copytree if made.is_dir() else shutil.copy)(made, folder / name)
