import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from random_dnns import Forward
from torch import nn
from varied_dnns import VARIED

from snnkit.conversion.dnn import read_dnn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("name", "dynamic"), [("images", True), ("sequences", False)])
def test_an_exported_program_gives_its_modules_output(name, dynamic, tmp_path, assert_gives):
    module, shape = VARIED[name]()
    batch, sizes = torch.randn(3, *shape), ({0: torch.export.Dim.AUTO},) if dynamic else None
    program = torch.export.export(module, (batch,), dynamic_shapes=sizes)
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    for source in program, tmp_path / "model.pt2":
        assert_gives(read_dnn(source), batch, module(batch))


def test_open_sizes_named_logits_and_strided_weights_are_read(assert_gives, assert_refused):
    layer = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    module = Forward(lambda x, f: {"input": -x, "logits": f(x)}, layer)
    sizes = ({2: torch.export.Dim.AUTO},)
    program = torch.export.export(module, (torch.zeros(1, 2, 6, 7),), dynamic_shapes=sizes)
    dnn, batch = read_dnn(program, (2, 9, 7)), torch.randn(3, 2, 9, 7)
    assert_gives(dnn, batch, layer(batch))
    assert dnn.output.name == "parts.0"
    assert_refused(r"\(2, \?, 7\): give the input shape", program)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    layer, path = nn.Linear(4, 2), tmp_path_factory.mktemp("program") / "model.pt2"
    sizes = ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(layer, (torch.zeros(2, 4),), dynamic_shapes=sizes), path)
    with zipfile.ZipFile(path) as archive:
        return layer, {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(f"model/{name}", content)
    return path


class Marks:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_in_the_file_is_run(saved, tmp_path, assert_gives, assert_refused):
    (layer, parts), marker, path = saved, tmp_path / "marker", tmp_path / "model.pt2"
    payload, graph = pickle.dumps(Marks(marker)), parts["models/model.json"]
    expression = json.dumps(f"open({str(marker)!r}, 'w') and ")[1:-1].encode()
    assert b"Symbol(" in graph
    parts = parts | {
        "data/sample_inputs/model.pt": payload,
        "models/model.json": graph.replace(b"Symbol(", expression + b"Symbol("),
    }
    batch = torch.randn(3, 4)
    assert_gives(read_dnn(write(path, parts)), batch, layer(batch))

    config = "data/weights/model_weights_config.json"
    pickled = parts[config].replace(b'"use_pickle": false', b'"use_pickle": true')
    write(path, parts | {config: pickled, "data/weights/weight_0": payload})
    assert_refused("'weight' is pickled", path)
    for target in b"torch.save", b"torch.ops.aten.from_file.default", b"_operator.call":
        other = graph.replace(b"torch.ops.aten.linear.default", target)
        assert_refused("not supported", write(path, parts | {"models/model.json": other}))
    assert not marker.exists()
    pickle.loads(payload)
    assert marker.exists()


def test_a_damaged_or_old_archive_is_refused(saved, tmp_path, assert_refused):
    (_, parts), path = saved, tmp_path / "model.pt2"
    assert_refused("damaged", write(path, parts | {"models/model.json": b"{"}))
    assert_refused("damaged", write(path, parts | {"data/weights/weight_0": b"1234"}))
    assert_refused("export it again", write(path, {"serialized_exported_program.json": b"{}"}))
    path.write_bytes(write(path, parts).read_bytes()[:-99])
    assert_refused("truncated", path)


def test_an_unsupported_operator_is_refused_by_name_and_place(assert_refused):
    program = torch.export.export(nn.Sequential(nn.ReLU(), nn.GELU()), (torch.zeros(1, 4),))
    assert_refused("'gelu' in '1': this operator is not supported", program)
