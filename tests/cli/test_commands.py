import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from small_models import brightest_pixel, lit

import snnkit
from snnkit.cli import COMMANDS, main
from snnkit.deploy import backends


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    brightest_pixel(class_names=("[bold]a", "b[/]", "\x1b[2Jc", "d")).save("net.h5")
    np.savez("data.npz", x=lit([0, 1, 2, 3]), y=[0, 1, 2, 0])


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def modules_after(line):
    code = f"main({line.split()}, standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", "import sys; from snnkit.cli import main; " + code]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


def test_help_lists_every_command():
    result = run("--help")
    assert result.exit_code == 0
    assert all(f"  {command} " in result.stdout for command in COMMANDS)


def test_help_loads_no_large_library():
    assert not modules_after("--help") & {"numpy", "rich", "h5py"}


def test_evaluate_needs_neither_torch_nor_lava():
    assert not modules_after("evaluate net.h5 data.npz") & {"torch", "lava", "onnx", "sklearn"}


def test_every_backend_is_offered():
    assert f"[{'|'.join(backends.BACKENDS)}]" in run("evaluate --help").stdout


@pytest.mark.parametrize("backend", ["engine", "lava"])
def test_evaluate_prints_one_json_object(backend):
    result = run(f"evaluate net.h5 data.npz --json --backend {backend}")
    expected = {"samples": 4, "backend": backend, "accuracy": 0.75}
    assert json.loads(result.stdout).items() >= expected.items()
    assert (result.exit_code, result.stderr) == (0, "")


def test_evaluate_prints_a_table():
    rows = [line.split() for line in run("evaluate net.h5 data.npz").stdout.splitlines()]
    assert ["accuracy", "75.00%"] in rows


def test_a_warning_is_one_line_on_stderr():
    brightest_pixel(span=(0, 255)).save("net.h5")
    result = run("evaluate net.h5 data.npz --json --limit 3")
    assert json.loads(result.stdout)["samples"] == 3
    (line,) = result.stderr.splitlines()
    assert line.startswith("Warning: the samples run from 0 to 1")


def test_inspect_gives_the_size():
    expected = {"neurons": 4, "synapses": 16, "weight_bytes": 16, "cores": 1, "steps": 2}
    assert json.loads(run("inspect net.h5 --json").stdout).items() >= expected.items()


def test_inspect_shows_names_as_text():
    assert r"[bold]a, b[/], \x1b[2Jc, d" in run("inspect net.h5").stdout


@pytest.mark.parametrize(("arguments", "samples"), [("", 8), ("data.npz --limit 3", 3)])
def test_verify_finds_lava_equal(arguments, samples):
    result = run(f"verify net.h5 {arguments} --json")
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["samples"], facts["mismatches"]) == (0, samples, 0)
    assert facts["spikes"] > 0


def test_verify_fails_on_a_mismatch(monkeypatch):
    def miswired(network, record):
        wrong = replace(network.connections[0], weights=np.diag([1, 1, 2, 1]))
        return backends._OPENERS["engine"](replace(network, connections=[wrong]), record)

    monkeypatch.setitem(backends._OPENERS, "lava", miswired)
    result = run("verify net.h5 data.npz --json")
    assert (result.exit_code, json.loads(result.stdout)["mismatches"]) == (1, 2)
    assert "sample 2, step 0" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect missing.h5", "missing.h5: No such file"),
        ("inspect 'two\nlines'", r"two\nlines"),
        ("evaluate data.npz data.npz", "not a snnkit model"),
        ("evaluate cut.h5 data.npz", "cut short"),
        ("evaluate net.h5 net.h5", "cannot read net.h5: it must hold one table of events"),
        ("evaluate net.h5 wide.npz", "have shape (1, 1, 5)"),
        ("evaluate net.h5 nan.npz", "NaN"),
        ("evaluate net.h5 data.npz --split test", "it is not split"),
        ("verify net.h5 nan.npz", "NaN"),
        ("verify net.h5 --split test", "split needs data"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_1(tmp_path, line, cause):
    (tmp_path / "cut.h5").write_bytes((tmp_path / "net.h5").read_bytes()[:3000])
    np.savez("wide.npz", x=lit([0], 5), y=[0])
    np.savez("nan.npz", x=lit([0]) * np.nan, y=[0])
    result = run(line + " --json")
    (message,) = result.stderr.splitlines()
    assert cause in message
    assert (result.exit_code, result.stdout) == (1, "")


@pytest.mark.parametrize("line", ["options", "evaluate net.h5", "verify net.h5 --limit 0"])
def test_bad_usage_gets_exit_code_2(line):
    assert run(line).exit_code == 2


def test_ctrl_c_gets_one_line(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(snnkit.Engine, "run", interrupted)
    result = run("evaluate net.h5 data.npz")
    assert (result.exit_code, result.stderr) == (130, "Error: interrupted\n")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "snnkit", "inspect", "net.h5"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_stdout_gets_one_line():
    command = [sys.executable, "-m", "snnkit", "inspect", "net.h5", "--json"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: [Errno 28] No space left on device\n")


def test_the_list_of_commands_cuts_no_sentence_short():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


def test_a_mistyped_command_gets_the_nearest():
    result = run("evalute net.h5 data.npz")
    assert result.exit_code == 2
    assert "Did you mean 'evaluate'?" in result.stderr


def test_a_class_cannot_be_left_without_a_name():
    assert "name cannot be empty" in run("export net.h5 -o new.h5 --classes a,,b,c").stderr
    assert not Path("new.h5").exists()
