"""Other tools' networks as models, and `snnkit export`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import snnkit
from snnkit.cli import main
from snnkit.deploy import netx
from snnkit.errors import DataError
from snnkit.events import make_events
from snnkit.model import Vote
from snnkit.network import LIF, Dense, Input, Network, Population


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With x.net, whose first output follows input 1 and whose second follows input 10."""
    weights = np.zeros((2, 12), int)
    weights[0, 1] = weights[1, 10] = 2
    ends = [Population("in", (12,), Input()), Population("out", (2,), LIF(1))]
    netx.write(Network(ends, [Dense("in", "out", weights)]), tmp_path / "x.net")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(line):
    return CliRunner().invoke(main, line.split())


def test_a_netx_file_is_a_model_of_ready_spikes(folder):
    spikes = np.zeros((2, 5, 12), np.uint8)
    spikes[0, :, 1] = spikes[1, :, 10] = 1
    np.savez("data.npz", x=spikes, y=[0, 1])
    assert json.loads(command("evaluate x.net data.npz --json").stdout)["accuracy"] == 1
    assert json.loads(command("inspect x.net --json").stdout)["provenance"]["format"] == "NetX"
    with pytest.raises(DataError, match=r"shape \(steps, 12\)"):
        snnkit.load("x.net").predict(spikes[:, 0])
    with pytest.raises(DataError, match="from 0 to 1"):
        snnkit.load("x.net").predict(spikes * 2)


def test_a_flat_input_takes_events_by_polarity_then_row_then_column(folder):
    options = "--encoder bins:size=3x2,steps=4 --readout vote --classes left,right"
    assert command(f"export x.net -o x.h5 {options}").exit_code == 0
    model = snnkit.load("x.h5")
    assert isinstance(model.readout, Vote)
    assert model.class_names == ("left", "right")
    recordings = [make_events(t=[0], x=[1], y=[on], p=[on]) for on in (0, 1)]
    assert model.predict(recordings).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x.net -o y.onnx", "must end in"),
        ("x.net -o y.net --readout sum", "write a .h5 file"),
        ("x.net -o x.net", "one of the inputs"),
        ("x.net -o y.h5 --encoder bins:size=3x3,steps=4", "network takes (12,)"),
        ("x.net -o y.h5 --encoder d8", "makes frames"),
        ("carsnn-lite -o y.net", "'conv1' has Graded neurons"),
    ],
)
def test_a_refused_export_names_its_cause_and_writes_nothing(folder, line, cause):
    result = command(f"export {line}")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert [path.name for path in folder.iterdir()] == ["x.net"]
