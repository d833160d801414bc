import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from snnkit.conversion.dnn import read_dnn
from snnkit.conversion.dnn.read import open_dnn
from snnkit.errors import ConversionError

pytestmark = pytest.mark.filterwarnings("ignore")
CODE = """
from torch import nn

def build(outputs=2):
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, outputs))

ready = build()
"""


def build(outputs=2):
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, outputs)).eval()


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_nets").mkdir()
    Path("my_nets/small.py").write_text(CODE)
    yield
    for name in "my_nets", "my_nets.small":
        sys.modules.pop(name, None)


def refusal(*arguments):
    with pytest.raises(ConversionError) as caught:
        open_dnn(*arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "source",
    [
        "my_nets.small:build",
        Path("my_nets.small:ready"),
        Path("my_nets/small.py:build"),
        "my_nets.small:build(outputs=2)",
    ],
)
def test_a_factory_with_weights_gives_the_saved_modules_output(source, assert_gives):
    module, batch, search_path = build(), torch.randn(3, 4), sys.path.copy()
    torch.save(module.state_dict(), "w.pt")
    assert_gives(read_dnn(open_dnn(source, "w.pt"), (4,)), batch, module(batch))
    assert sys.path == search_path


def test_a_factory_needs_no_weights():
    assert read_dnn("my_nets.small:build(5)", (4,)).output.shape == (5,)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save({"epoch": 3, "state_dict": prefixed("model.", state)}, path),
        lambda state, path: torch.save({"model": prefixed("module._orig_mod.", state)}, path),
        lambda state, path: save_file({k: v for k, v in state.items() if v.ndim}, path),
    ],
)
def test_weights_as_people_save_them_go_into_a_copy(save):
    trained, given = build(), build()
    before = given[0].weight.clone()
    save(trained.state_dict(), "weights")
    torch.testing.assert_close(open_dnn(given, "weights").state_dict(), trained.state_dict())
    assert torch.equal(given[0].weight, before)


def test_a_shared_layer_saved_under_one_name_is_whole():
    trained, given = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    save_model(trained, "w.safetensors")
    torch.testing.assert_close(open_dnn(given, "w.safetensors").state_dict(), trained.state_dict())


def test_weights_that_do_not_fit_are_named():
    state = build(5).state_dict()
    state["extra"] = state.pop("0.bias")
    torch.save(state, "w.pt")
    assert refusal(build(), "w.pt") == (
        "the weights in w.pt do not fit Sequential: 1 missing (0.bias); 1 unexpected (extra); "
        "2 of the wrong shape (2.weight is (5, 3) for (2, 3), 2.bias is (5,) for (2,))"
    )


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_bare_weights_get_the_way_to_name_their_architecture(save):
    save(build().state_dict(), "w.bin")
    assert "snnkit convert package.module:factory --weights w.bin" in refusal("w.bin")
    os.truncate("w.bin", Path("w.bin").stat().st_size - 9)
    assert "truncated" in refusal(build(), "w.bin")


class Marks:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def test_files_that_hold_code_are_not_run():
    for content, zipped in (build(), True), (build(), False), (Marks(), True):
        torch.save(content, "m.pt", _use_new_zipfile_serialization=zipped)
        assert "state_dict()" in refusal("m.pt") == refusal(build(), "m.pt")
    assert not Path("marker").exists()
    torch.jit.trace(build(), torch.zeros(2, 4)).save("m.pt")
    assert "TorchScript" in refusal("m.pt")


def test_a_wrong_factory_or_file_is_named():
    Path("script.py").write_text("raise SystemExit(2)")
    torch.save({"epoch": 3}, "w.pt")
    assert "No module named 'my_nets.big'" in refusal("my_nets.big:build")
    assert "has no 'make'" in refusal("my_nets.small:make")
    assert "cannot build my_nets.small:build(depth=1)" in refusal("my_nets.small:build(depth=1)")
    assert "must be Python literals" in refusal("my_nets.small:build(2 * n)")
    assert "got dict" in refusal("builtins:dict")
    assert "__main__" in refusal("script.py:build")
    assert "script.py:NAME" in refusal("script.py")
    assert "no state dict, only epoch" in refusal(build(), "w.pt")
    assert "neither" in refusal(build(), "script.py")
    Path("model.onnx").write_bytes(b"\x08\x09")
    assert "holds its own" in refusal("model.onnx", "w.pt")
