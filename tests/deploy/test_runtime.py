"""Whatever goes wrong, the back end says so in one line and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from random_networks import random_input, random_network

from snnkit.deploy.backends import open_backend, simulate
from snnkit.errors import BackendError
from snnkit.network import LIF, Dense, Input, Network, Population

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PARTS = (
    [Population("in", (2,), Input()), Population("out", (2,), LIF(1))],
    [Dense("in", "out", 2 * np.eye(2))],
)
SHORT = np.ones((1, 4, 2), np.uint8)
ENDLESS = np.broadcast_to(SHORT, (10**6, 4, 2))

SCRIPT = """
import numpy as np
from snnkit.deploy.backends import open_backend
from snnkit.network import *

network = Network(
    [Population("in", (2,), Input()), Population("out", (2,), LIF(1))],
    [Dense("in", "out", 2 * np.eye(2))],
)
with open_backend(network, "lava") as lava:
    print(lava.run(np.ones((1, 4, 2))).output.sum(), lava._runtime._child.pid, flush=True)
    lava.run(np.ones((SAMPLES, 4, 2), np.uint8))
"""

# The worker imports this to unpickle the network, and so gets a broken process model.
FAULTY = """
import os
from snnkit.network import Network

class Faulty(Network):
    pass

if os.getpid() != {tester}:
    from lava.proc.lif.models import PyLifResetModelBitAcc

    def fail(*_):
        raise ValueError("broken\\nmodel")

    PyLifResetModelBitAcc.{method} = fail
"""


def members(group):
    """The live processes of a process group."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, their_group = path.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(their_group) == group and state != "Z":
            found.append(int(path.parent.name))
    return sorted(found)


def named_memory(group):
    """What the group has mapped that still has a name, and so would outlive it."""
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in members(group))
    return [line for line in maps.splitlines() if "/dev/shm/" in line and "(deleted)" not in line]


def assert_ends(group):
    deadline = time.monotonic() + 20
    while members(group) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert members(group) == []


def start(lava):
    assert lava.run(SHORT).output.all()
    return lava._runtime._child.pid


def test_closing_leaves_no_process_memory_or_descriptor():
    descriptors = set(Path("/proc/self/fd").iterdir())
    with open_backend(Network(*PARTS), "lava") as lava:
        group = start(lava)
        assert len(members(group)) > 3
        assert named_memory(group) == []
    assert members(group) == []
    assert set(Path("/proc/self/fd").iterdir()) <= descriptors


def test_an_abandoned_stream_ends_with_its_back_end():
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    if not children.exists():
        pytest.skip("this kernel does not list a process's children")
    before = set(children.read_text().split())
    with open_backend(Network(*PARTS), "lava") as lava:
        stream = lava.stream([SHORT] * 5)
        next(stream)
        (group,) = set(children.read_text().split()) - before
    assert members(int(group)) == []
    with pytest.raises(BackendError, match="closed"):
        next(stream)


@pytest.mark.parametrize("method", ["__init__", "run_spk"])
def test_an_error_in_a_process_model_is_one_line(method, tmp_path, monkeypatch):
    name = f"faulty_{method}"
    (tmp_path / f"{name}.py").write_text(FAULTY.format(tester=os.getpid(), method=method))
    monkeypatch.syspath_prepend(tmp_path)
    children, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: children.append(popen(*a, **k)) or children[-1]
    )
    with pytest.raises(BackendError) as raised:
        simulate(import_module(name).Faulty(*PARTS), SHORT, "lava")
    assert str(raised.value) == "Lava failed: PyLifResetModelBitAcc: ValueError: broken model"
    assert_ends(children[-1].pid)


@pytest.mark.parametrize("victim", ["actor", "worker"])
def test_a_killed_process_is_an_error_and_the_next_run_starts_afresh(victim):
    with open_backend(Network(*PARTS), "lava") as lava:
        group = start(lava)
        pid = group if victim == "worker" else max(set(members(group)) - {group})
        threading.Timer(0.2, os.kill, (pid, signal.SIGKILL)).start()
        with pytest.raises(BackendError, match=r"^Lava failed: .* killed by signal 9$"):
            lava.run(ENDLESS)
        assert_ends(group)
        start(lava)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_or_killed_parent(number):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", code + SCRIPT.replace("SAMPLES", "10**6")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            group = int(parent.stdout.readline().split()[1])
            time.sleep(0.2)
            parent.send_signal(number)
            parent.wait(20)
        finally:
            parent.kill()
    assert_ends(group)


def test_a_script_needs_no_main_guard_even_after_torch_and_multiprocessing(tmp_path):
    before = (
        "import multiprocessing, torch\n"
        "multiprocessing.set_start_method('spawn')\n"
        "torch.ones(300, 300) @ torch.ones(300, 300)\n"
    )
    (tmp_path / "script.py").write_text(before + SCRIPT.replace("SAMPLES", "1"))
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr, done.stdout.split()[:-1]) == (0, "", ["8"])
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_a_low_limit_on_open_files_is_raised():
    resource = import_module("resource")
    network, limit = random_network(0), resource.getrlimit(resource.RLIMIT_NOFILE)
    spikes = random_input(network, 0, batch=1, steps=2)
    expected = simulate(network, spikes)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 16, limit[1]))  # noqa: PTH208
    try:
        np.testing.assert_array_equal(simulate(network, spikes, "lava"), expected)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
