"""The graph that is read from a module or a file, against torch and onnxruntime themselves."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from snnkit.conversion.dnn import read_dnn
from snnkit.errors import ConversionError

SHAPE = (4, 13, 11)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Calls(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def random_cnn(seed, exported=False):
    rng, layers, x = np.random.default_rng(seed), [], torch.zeros(2, *SHAPE)
    torch.manual_seed(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    for _ in range(rng.integers(2, 7)):
        c, pool = x.shape[1], (pick(2, 3), pick(1, 2), pick(0, 1))
        layer = pick(
            nn.Conv2d(c, pick(4, 8), pick(1, 2, 3), pick(1, 2), pick(1, 2), groups=pick(1, 2, 4)),
            nn.Conv2d(c, 4, 3, padding=2, dilation=2, bias=False),
            nn.ReLU(),
            nn.BatchNorm2d(c),
            nn.Dropout(),
            # onnxruntime cannot load what torch exports for a padded pool that rounds up.
            nn.MaxPool2d(*pool, ceil_mode=pick(False, not (exported and pool[2]))),
            nn.AvgPool2d(*pool, count_include_pad=pick(False, True)),
            Calls(lambda x, conv: F.relu(conv(x) + x), nn.Conv2d(c, c, 3, padding=1)),
            Calls(lambda x: (x - 0.3) / 1.7),
        )
        if min(x.shape[2:]) >= 3:
            layers.append(layer)
            x = layer(torch.randn_like(x) * 2 + 1)  # which also moves batch norm's statistics
    layers.append(pick(nn.AdaptiveAvgPool2d(1), nn.Identity()))
    layers.append(pick(nn.Flatten(), Calls(lambda x: x.view(x.size(0), -1))))
    size = nn.Sequential(*layers[-2:])(x).shape[1]
    head = pick(nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1))
    return nn.Sequential(*layers, nn.Linear(size, 6), nn.ReLU(), nn.Linear(6, 3), head)


def assert_reads_as(dnn, batch, expected):
    logits = dnn(batch)
    ours = getattr(torch, dnn.head)(logits, 1) if dnn.head else logits
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-4)


def on_onnxruntime(path, batch):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: x[None]})[0] for x in np.asarray(batch)])


def test_a_module_reads_as_it_computes_and_is_left_as_it_was():
    for seed in range(60):
        module, batch = random_cnn(seed), torch.randn(3, *SHAPE)
        dnn = read_dnn(module, SHAPE)
        assert module.training
        assert_reads_as(dnn, batch, module.eval()(batch).detach())


@pytest.mark.parametrize(("dynamo", "seeds"), [(False, range(40)), (True, range(40, 43))])
def test_an_export_reads_as_onnxruntime_computes_it(dynamo, seeds, tmp_path):
    for seed in seeds:
        path, batch = tmp_path / f"{seed}.onnx", torch.randn(3, *SHAPE)
        module = random_cnn(seed, exported=True).eval()
        torch.onnx.export(module, (batch[:1],), path, dynamo=dynamo, verbose=False)
        assert_reads_as(read_dnn(path), batch, on_onnxruntime(path, batch))


@pytest.mark.parametrize("name", ["zoo_mnist_opset8", "mnist_cnn_pytorch", "cifar_net_pytorch"])
def test_third_party_files_read_as_onnxruntime_computes_them(name, real_data):
    path = real_data(f"models/onnx/{name}.onnx")
    dnn = read_dnn(path)
    batch = np.random.default_rng(0).random((4, *dnn.input_shape), np.float32)
    assert_reads_as(dnn, batch, on_onnxruntime(path, batch))


@pytest.mark.parametrize("opset", [1, 8])
def test_the_zoo_model_gives_its_published_outputs(opset, real_data):
    dnn = read_dnn(real_data(f"models/onnx/zoo_mnist_opset{opset}.onnx"))
    for index in range(3):
        case = np.load(real_data(f"models/onnx/zoo_mnist_test_data_{index}.npz"))
        ours, expected = dnn(case["inputs"].reshape(1, 1, 28, 28)).numpy(), case["outputs"].ravel()
        assert np.abs(ours - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Sigmoid(), r"Sigmoid '1'.*not supported"),
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), "reflect"),
        (nn.MaxPool2d(2, dilation=2), "dilation"),
        (nn.BatchNorm2d(4, track_running_stats=False), "own statistics"),
        (Calls(lambda x: F.dropout(x)), "stays on in eval mode"),
        (Calls(lambda x: x * x), "mul"),
        (nn.Softmax(1), "softmax"),
    ],
)
def test_anything_else_is_refused_by_name_and_place(layer, message):
    with pytest.raises(ConversionError, match=message):
        read_dnn(nn.Sequential(nn.Conv2d(4, 4, 1), layer, nn.Conv2d(4, 2, 1)), SHAPE)


def test_weights_that_are_not_numbers_are_refused():
    module = nn.Linear(3, 2)
    module.weight.data[0, 0] = torch.nan
    with pytest.raises(ConversionError, match="NaN"):
        read_dnn(module, (3,))


def test_bad_files_get_one_line(tmp_path):
    module, good = nn.Sequential(nn.Linear(64, 64), nn.Tanh()).eval(), tmp_path / "tanh.onnx"
    torch.onnx.export(module, (torch.zeros(1, 64),), good, dynamo=False)
    (tmp_path / "cut.onnx").write_bytes(good.read_bytes()[:5000])
    (tmp_path / "empty.onnx").touch()
    torch.save(module, tmp_path / "pickle.pt")
    onnx.save(onnx.load(good), tmp_path / "apart.onnx", save_as_external_data=True, location="w")
    (tmp_path / "w").unlink()
    messages = {
        "tanh.onnx": "Tanh node.*not supported",
        "cut.onnx": "truncated",
        "empty.onnx": "is empty",
        "pickle.pt": "could run code",
        "apart.onnx": "external data",
        "missing.onnx": "No such file",
    }
    for name, message in messages.items():
        with pytest.raises(ConversionError, match=message) as refusal:
            read_dnn(tmp_path / name)
        assert "\n" not in str(refusal.value)
