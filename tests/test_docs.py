"""The manual's commands and code run as they are printed."""

import re
import runpy
import shlex
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from event_layouts import dat, put, random_events, write_ncars
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import snnkit
from snnkit.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The files and variables that the pages take for granted, from 8 x 8 digits."""
    monkeypatch.chdir(tmp_path)
    pixels, labels = load_digits(return_X_y=True)
    pixels = (pixels * 15).astype(np.uint8)
    images = (pixels / np.float32(255)).reshape(-1, 1, 8, 8)
    np.savez("digits.npz", x=images, y=labels)
    Path("mnist").mkdir()
    for name, array in {"images-idx3": pixels.reshape(-1, 8, 8), "labels-idx1": labels}.items():
        header = struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape)
        Path(f"mnist/t10k-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())

    fit = LogisticRegression(max_iter=500).fit(pixels / 255, labels)
    weights = {"weight": fit.coef_.astype("f4"), "bias": fit.intercept_.astype("f4")}
    dnn = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    dnn[1].load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    exported = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        dnn (float[N, 1, 8, 8] x) => (float[N, 10] y) {
            flat = Flatten(x)
            y = Gemm<transB = 1>(flat, weight, bias)
        }""")
    exported.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, n) for n, a in weights.items()
    )
    onnx.save(exported, "dnn.onnx")
    snnkit.convert(dnn, images, coding="graded").save("net.h5")
    return {"dnn": dnn, "images": images, "labels": labels}


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/cli.md", "docs/python.md", "docs/model-file.md", "docs/simulator.md"],
)
def test_a_page_runs(page, given):
    run_page(page, given)


@pytest.mark.parametrize("page", ["docs/data.md", "docs/formats.md", "docs/attacks.md"])
def test_a_page_on_events_runs(page, tmp_path, monkeypatch):
    if "from tonic" in (ROOT / page).read_text():
        pytest.importorskip("tonic")
    monkeypatch.chdir(tmp_path)
    write_ncars(Path("Prophesee_Dataset_n_cars"))
    put(Path("car.dat"), dat(random_events(0)))
    # EVT 2.0: the high bits of the time, then one ON event.
    put(Path("long.raw"), b"% evt 2.0\n% end\n" + struct.pack("<2I", 8 << 28, 1 << 28))
    run_page(page, {})


@pytest.mark.parametrize("page", ["docs/training.md", "docs/recipes.md", "docs/robustness.md"])
def test_a_page_that_makes_its_own_data_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for recipe in re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        Path("mine.toml").write_text(recipe)
    run_page(page, {})


def run_page(page, given):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, given)
        for line in re.findall(r"^snnkit (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line, comments=True))
            assert result.exit_code == 0, (line, result.output)


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("network_by_hand.py", r"engine: fires at steps \[4\]\nlava: fires at steps \[4\]"),
        ("convert_events.py", r"DNN: [6-9]\d.*\nSNN: [6-9]\d.*\nLava: 0 mismatches"),
        ("convert_torch.py", r"DNN: 9\d.*\ngraded: 9\d.*\nrate: (89|9\d)"),
    ],
)
def test_an_example_runs(example, printed, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert re.match(printed, capsys.readouterr().out)


def test_every_command_and_page_is_listed():
    assert all(f"| `{name} " in (ROOT / "docs/cli.md").read_text() for name in COMMANDS)
    listed = re.findall(r"\]\(docs/(.*?)\)", (ROOT / "README.md").read_text())
    assert set(listed) >= {page.name for page in ROOT.glob("docs/*.md")}


def test_every_public_name_loads():
    assert all(callable(getattr(snnkit, name)) for name in snnkit.__all__)
