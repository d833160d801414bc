"""Keras files read as the function that Keras computes, or are refused in one line."""

import json
import os
import zipfile

import h5py
import numpy as np
import pytest
import torch
from scipy.signal import convolve2d

from snnkit.conversion.dnn import read_dnn
from snnkit.conversion.dnn.keras_reader import is_keras

os.environ["KERAS_BACKEND"] = "torch"
keras = pytest.importorskip("keras")
L = keras.layers
FIRST = {"data_format": "channels_first"}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def chain(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def graph(shape, body):
    x = keras.Input(shape)
    return keras.Model(x, body(x))


def branches(x):
    a, b = (L.Conv2D(3, k, padding="same", activation="relu")(x) for k in (1, 3))
    merged = [L.Add()([a, b, a]), L.Subtract()([a, b]), L.Average()([a, b])]
    return L.Dense(4)(L.GlobalAveragePooling2D()(L.Concatenate()(merged)))


def shared(x):
    twice = L.Dense(5, activation="relu")
    return L.Dense(3)(twice(L.Dense(5)(twice(x))))


def nested(x):
    frozen = graph((5,), lambda x: L.Dense(5)(L.BatchNormalization()(L.Dense(5)(x))))
    frozen.trainable = False
    mixed = chain((5,), L.Dense(5, trainable=False), L.BatchNormalization(), L.Dense(5))
    last = graph((5,), lambda x: L.Dense(5)(L.BatchNormalization()(x)))
    return last(last(mixed(frozen(frozen(x), training=False))))


def shared_with_nested(x):
    dense = L.Dense(5, activation="relu")
    return L.Dense(2)(chain((5,), dense, L.Dense(5))(dense(x)))


def operators(x):
    y = L.Dense(5)(x / 2 - 1)
    return L.Dense(3)(keras.ops.relu(x + y) * 3 + (1 - y))


def adapted():
    layer = L.Normalization()
    layer.adapt(np.random.default_rng(0).normal(2, 3, (9, 4, 4, 3)))
    return layer


MODELS = {
    "channels last": lambda: chain(
        (11, 10, 2),
        L.Conv2D(4, (3, 2), strides=2, padding="same"),
        L.BatchNormalization(),
        L.ReLU(),
        L.ZeroPadding2D(((0, 1), (2, 1))),
        L.Conv2D(4, 2, dilation_rate=2, groups=2, use_bias=False, activation="relu6"),
        L.MaxPooling2D(2, padding="same"),
        L.Flatten(),
        L.Dropout(0.5),
        L.Dense(3, activation="softmax"),
    ),
    "channels first": lambda: chain(
        (2, 9, 8),
        L.Conv2D(3, 3, **FIRST),
        L.BatchNormalization(axis=1, scale=False),
        L.AveragePooling2D((3, 2), **FIRST),
        L.Flatten(**FIRST),
        L.Dense(3, activation="log_softmax"),
    ),
    "flattened as it lies": lambda: chain((2, 5, 4), L.Conv2D(3, 2, **FIRST), L.Flatten()),
    "depthwise": lambda: chain(
        (7, 7, 3),
        L.DepthwiseConv2D(3, depth_multiplier=2, padding="same"),
        L.ReLU(0.5),
        L.SeparableConv2D(4, 2, strides=2, depth_multiplier=2),
        L.BatchNormalization(center=False),
        L.GlobalMaxPooling2D(keepdims=True),
        L.Dense(3),
        L.Flatten(),
    ),
    "signals": lambda: chain(
        (20, 3),
        L.Conv1D(4, 3, padding="causal", dilation_rate=2),
        L.MaxPooling1D(),
        L.ZeroPadding1D((1, 2)),
        L.DepthwiseConv1D(2),
        L.UpSampling1D(2),
        L.SeparableConv1D(3, 3, strides=2, padding="same"),
        L.AveragePooling1D(2),
        L.Dense(5),
        L.GlobalAveragePooling1D(),
    ),
    "rectifiers": lambda: chain(
        (4, 4, 3),
        L.Conv2D(3, 1, activation="leaky_relu"),
        L.PReLU(shared_axes=[1, 2]),
        L.Conv2D(3, 1),
        L.PReLU(),
        L.LeakyReLU(0.4),
        L.ReLU(0.3, negative_slope=0.1),
        L.Flatten(),
        L.Dense(4),
        L.Softmax(),
    ),
    "preprocessing": lambda: chain(
        (4, 4, 3),
        L.RandomFlip(),
        L.GaussianNoise(1.0),
        L.Rescaling(0.5, -1),
        adapted(),
        L.Normalization(mean=[1, 2, 3], variance=[4, 5, 6], invert=True),
        L.Conv2D(2, 3),
        L.Flatten(),
    ),
    "rearranged": lambda: chain(
        (12,),
        L.Dense(24),
        L.Reshape((2, -1, 3)),
        L.Permute((2, 3, 1)),
        L.BatchNormalization(axis=2),
        L.Conv2D(2, 2),
        L.Flatten(),
    ),
    "softmax, then flatten": lambda: chain(
        (3, 3, 2), L.Conv2D(4, 3, activation="softmax"), L.Flatten()
    ),
    "segmentation": lambda: chain(
        (4, 5, 2), L.Conv2D(3, 2), L.UpSampling2D((2, 3)), L.Conv2D(4, 1, activation="softmax")
    ),
    "branches": lambda: graph((5, 4, 2), branches),
    "shared": lambda: graph((5,), shared),
    "nested": lambda: graph((5,), nested),
    "shared with a nested model": lambda: graph((5,), shared_with_nested),
    "operators": lambda: graph((5,), operators),
}


def saved(model, path):
    """Save with random weights, so that no statistic or slope keeps its neutral start."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name != "count":
            low = 0.5 if "variance" in weight.name else -1
            weight.assign(rng.uniform(low, 1, weight.shape))
    model.save(path)
    return path


def samples(shape):
    return np.random.default_rng(1).normal(size=(3, *shape)).astype(np.float32)


def channels_first(x):
    x = torch.as_tensor(x).movedim(-1, 1)
    return x[:, :, None] if x.ndim == 3 else x


@pytest.fixture
def small(tmp_path):
    return lambda suffix: saved(chain((4,), L.Dense(3, name="only")), tmp_path / f"m.{suffix}")


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_what_keras_gives(name, suffix, tmp_path, assert_gives):
    model = MODELS[name]()
    dnn = read_dnn(saved(model, tmp_path / f"model.{suffix}"))
    x = samples(model.input_shape[1:])
    first = name in ("channels first", "flattened as it lies")
    assert_gives(dnn, x if first else channels_first(x), channels_first(model(x, training=False)))


def test_a_final_sigmoid_leaves_its_logits(tmp_path, assert_gives):
    model = chain((4, 5, 2), L.Conv2D(1, 2, activation="sigmoid"), L.Dropout(0.1))
    dnn, x = read_dnn(saved(model, tmp_path / "m.keras")), samples((4, 5, 2))
    assert_gives(dnn, channels_first(x), channels_first(model(x)))
    assert dnn.head == "sigmoid"


def test_padding_does_not_count_in_an_average(tmp_path):
    model = chain((5, 5, 2), L.AveragePooling2D(3, 2, padding="same"))
    x = channels_first(samples((5, 5, 2)))
    expected = torch.nn.functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    torch.testing.assert_close(read_dnn(saved(model, tmp_path / "m.h5"))(x), expected)


@pytest.mark.parametrize("given", [(6, 5, 3), (3, 6, 5)])
def test_open_sizes_come_from_samples_in_either_layout(given, tmp_path, assert_refused):
    path = saved(chain((None, None, 3), L.Conv2D(2, 3)), tmp_path / "m.keras")
    assert read_dnn(path, given).input_shape == (3, 6, 5)
    assert_refused("give the input shape", path)
    assert_refused(r"got \(4, 4, 4\)", path, (4, 4, 4))


def written(path, version, model, weights):
    """An `.h5` as older versions laid it out."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, model_config=json.dumps(model))
        for layer, arrays in weights.items():
            group = file.create_group(f"model_weights/{layer}")
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            group.update(arrays)
    return path


def entry(kind, name, *calls, **config):
    return {"class_name": kind, "config": {"name": name, **config}, "inbound_nodes": calls}


@pytest.mark.parametrize(("ending", "flip"), [("", 1), (":0", -1)], ids=["theano", "tensorflow"])
def test_keras_1_convolves_as_its_back_end_did(ending, flip, tmp_path, assert_gives):
    kernel, x = samples((1, 3, 3)), samples((1, 6, 5))
    options = {"border_mode": "valid", "subsample": [1, 1], "dim_ordering": "th", "bias": False}
    conv = entry("Convolution2D", "c", batch_input_shape=[None, 1, 6, 5], **options)
    model = {"class_name": "Sequential", "config": [conv]}
    dnn = read_dnn(written(tmp_path / "m.h5", "1.2.2", model, {"c": {f"c_W{ending}": kernel}}))
    expected = [[convolve2d(i[0], k[0, ::flip, ::flip], "valid") for k in kernel] for i in x]
    assert_gives(dnn, x, np.array(expected))


def test_keras_2_nests_models_and_records_tensorflow_operators(tmp_path, assert_gives):
    inner = [entry("InputLayer", "i"), entry("Dense", "d", [["i", 0, 0, {}]], use_bias=False)]
    ends = {"input_layers": [["i", 0, 0]], "output_layers": [["d", 0, 0]]}
    layers = [
        entry("InputLayer", "x", batch_input_shape={"class_name": "__tuple__", "items": [None, 3]}),
        entry("TFOpLambda", "half", ["x", 0, 0, {"y": 2.0}], function="math.truediv"),
        entry("Functional", "base", [["half", 0, 0, {"training": False}]], layers=inner, **ends),
        entry(
            "TFOpLambda", "sum", ["base", 1, 0, {"y": ["x", 0, 0]}], function="__operators__.add"
        ),
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["sum", 0, 0]]}
    kernel, x = samples((3,)).T, samples((3,))
    model = entry("Functional", "m", layers=layers, **ends)
    dnn = read_dnn(written(tmp_path / "m.h5", "2.9.0", model, {"base": {"d/kernel:0": kernel}}))
    assert_gives(dnn, x, x / 2 @ kernel + x)


def repacked(path, change, method=zipfile.ZIP_DEFLATED):
    """A `.keras` whose unpacked files `change` has edited."""
    folder = path.parent / "unpacked"
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    change(folder)
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in folder.iterdir():
            archive.write(file, file.name)
    return path


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_the_archives_of_tf_keras_2_13_open(separator, tmp_path, assert_gives):
    def rename(folder):
        with h5py.File(folder / "model.weights.h5", "r+") as file:
            for old, new in {"dense": "dense", "dense_1": "dense_2"}.items():
                file.move(f"layers/{old}", f"_layer_checkpoint_dependencies{separator}{new}")

    model, x = chain((4,), L.Dense(4, activation="relu"), L.Dense(4)), samples((4,))
    assert_gives(read_dnn(repacked(saved(model, tmp_path / "m.keras"), rename)), x, model(x))


class Doubler(L.Layer):
    def call(self, x):
        return 2 * x


REFUSED = {
    "'mine'.*Lambda.*never run": lambda: chain((4,), L.Lambda(lambda x: x, name="mine")),
    "Doubler.*never run": lambda: chain((4,), Doubler()),
    "LayerNormalization.*not a supported": lambda: chain((4,), L.LayerNormalization()),
    "activation 'tanh'": lambda: chain((4,), L.Dense(2, activation="tanh")),
    "follows a sigmoid": lambda: chain((4,), L.Dense(2, activation="sigmoid"), L.Dense(2)),
    "threshold": lambda: chain((4,), L.ReLU(threshold=1.0)),
    "'bilinear'": lambda: chain((2, 2, 1), L.UpSampling2D(interpolation="bilinear")),
    "mixes up the classes": lambda: chain((2, 2, 3), L.Softmax(), L.Flatten()),
    "2 outputs": lambda: graph((4,), lambda x: [L.Dense(2)(x), L.Dense(2)(x)]),
    "training=True": lambda: graph((4,), lambda x: L.BatchNormalization()(x, training=True)),
}


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("reason", REFUSED)
def test_what_has_no_translation_is_refused_by_name(reason, suffix, tmp_path, assert_refused):
    assert_refused(reason, saved(REFUSED[reason](), tmp_path / f"m.{suffix}"))


def test_weights_alone_get_advice(tmp_path, assert_refused):
    chain((4,), L.Dense(2)).save_weights(path := tmp_path / "m.weights.h5")
    assert_refused("weights but no architecture.*model.save", path)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_file_cut_short_says_so(suffix, small, assert_refused):
    path = small(suffix)
    path.write_bytes(path.read_bytes()[:3000])
    assert_refused("damaged|cut short", path)


@pytest.mark.parametrize("trick", ["link", "storage", "hollow"])
def test_weights_must_lie_in_the_file(trick, small, tmp_path, assert_refused):
    path, other = small("h5"), tmp_path / "other.h5"
    with h5py.File(other, "w") as file:
        file["kernel"] = np.ones((4, 3), "f4")
    with h5py.File(path, "r+") as file:
        group = file["model_weights/only"]
        del group[name := group.attrs["weight_names"][0]]
        if trick == "link":
            group[name] = h5py.ExternalLink(str(other), "kernel")
        elif trick == "storage":
            group.create_dataset(name, (4, 3), "f4", external=[(str(other), 0, 48)])
        else:
            group.create_dataset(name, (10**6, 10**5), "f4")
    assert_refused("is a link|not stored plainly|claims more data", path)


def test_an_archive_may_not_swell(small, assert_refused):
    def swell(folder):
        (folder / "model.weights.h5").write_bytes(bytes(1 << 23))

    assert_refused("unpacks to 8,388,608 bytes", repacked(small("keras"), swell))


def test_other_hdf5_and_zip_files_are_not_keras(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file, zipfile.ZipFile(tmp_path / "b.zip", "w") as zip:
        file["x"] = [1]
        zip.writestr("config.json", "{}")
    assert not any(is_keras(tmp_path / name) for name in ("a.h5", "b.zip", "missing.keras"))
