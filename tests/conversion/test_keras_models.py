"""Third parties' Keras files, against independent runs on test images that fitting never saw."""

import json
import os
from functools import cache

import h5py
import numpy as np
import pytest
import torch
from torch.nn import functional

import snnkit
from snnkit.conversion.dnn import read_dnn
from tests.conversion.test_real_models import cifar, mnist

ACCURACY = {
    "snntoolbox_lenet5_98.96": 0.9896,
    "snntoolbox_cifar10_81.45": 0.8145,
    "nxtf_b_cifar_pseudo_mobile_net_0.87": 0.87,
}
NAMES = [*ACCURACY, "nxtf_a_minist_model"]  # which has no published accuracy


def in_keras(path, x):
    """Keras 3 cannot load all of Keras 2's options, but its layers take the rest."""
    os.environ["KERAS_BACKEND"] = "torch"
    keras = pytest.importorskip("keras")
    x = x.movedim(1, -1)
    for kind, config, weights in layers_of(path):
        if kind != "InputLayer":
            dropped = ("kernel_init", "kernel_reg", "kernel_con", "batch_input")
            options = {key: value for key, value in config.items() if not key.startswith(dropped)}
            layer = getattr(keras.layers, kind).from_config(options)
            layer.build(tuple(x.shape))
            layer.set_weights([weight.numpy() for weight in weights])
            x = layer(x)
    return x


def as_in_theano(path, x):
    """A transcription, since Keras 3 has no back end that flips kernels."""
    for kind, config, weights in layers_of(path):
        if kind == "Conv2D":
            kernel = weights[0].flip(0, 1).permute(3, 2, 0, 1)
            x = functional.conv2d(x, kernel, weights[1], padding=config["padding"])
        elif kind == "BatchNormalization":
            x = functional.batch_norm(x, *weights[2:], *weights[:2], eps=config["epsilon"])
        elif kind == "MaxPooling2D":
            x = functional.max_pool2d(x, config["pool_size"], config["strides"])
        elif kind == "Dense":
            x = x.flatten(1) @ weights[0] + weights[1]
        if config.get("activation") == "relu":
            x = x.relu()
    return x.softmax(1)


def layers_of(path):
    with h5py.File(path) as file:
        config = json.loads(file.attrs["model_config"])["config"]
        for layer in config if isinstance(config, list) else config["layers"]:
            group = file["model_weights"][layer["config"]["name"]]
            weights = [torch.tensor(group[name][()]) for name in group.attrs["weight_names"]]
            yield layer["class_name"], layer["config"], weights


@pytest.fixture(scope="module")
def job(real_data):
    images = cache(lambda source: source(real_data))

    @cache
    def load(name):
        path = real_data(f"models/keras/{name}.h5")
        calibration, x, y = images(cifar if "cifar" in name else mnist)
        run = as_in_theano if name.startswith("snntoolbox") else in_keras
        x = torch.tensor(x[:1000], dtype=torch.float32)
        with torch.no_grad():
            return path, calibration, x, y[:1000], run(path, x)

    return load


@pytest.mark.parametrize("name", NAMES)
def test_the_reading_equals_an_independent_run(job, name):
    path, _, x, _, theirs = job(name)
    ours = read_dnn(path)(x[:200]).softmax(1)
    torch.testing.assert_close(ours, theirs[:200], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ACCURACY)
def test_the_independent_run_scores_as_published(job, name):
    *_, y, theirs = job(name)
    share = ACCURACY[name]
    sampling_error = np.sqrt(share * (1 - share) / len(y))
    assert np.mean(theirs.argmax(1).numpy() == y) == pytest.approx(share, abs=3 * sampling_error)


@pytest.mark.parametrize("name", NAMES)
def test_default_settings_lose_at_most_half_a_point(job, name):
    path, calibration, x, y, theirs = job(name)
    few = tuple(part[::5] for part in calibration)  # 500, to be quick
    ours = snnkit.convert(path, few).predict(x.numpy())
    assert np.sum(theirs.argmax(1).numpy() == y) - np.sum(ours == y) <= 0.005 * len(y)
