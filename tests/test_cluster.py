"""Against a real scheduler and two one-thread workers, which listen on loopback only."""

import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from small_models import brightest_pixel, lit

import snnkit
from snnkit.attacks.faults.noise import noise_faults
from snnkit.attacks.faults.random import random_faults
from snnkit.cli import main
from snnkit.datasets import Dataset
from snnkit.datasets.dataset import each
from snnkit.encoding import TimeBins
from snnkit.errors import BackendError, OptionError, SnnkitWarning
from snnkit.events import Recording, make_events
from snnkit.model import Model
from snnkit.network import Dense, Graded, Input, Network, Population
from snnkit.parallel import cluster as dask_side
from snnkit.parallel import on_cluster, open_workers, process_map, thread_count

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
LABELS = np.arange(40) % 4
DATA = lit(LABELS), np.where(np.arange(40) % 5, LABELS, 0)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            worker_dashboard_address="127.0.0.1:0",
            local_directory=folder,
            scheduler_kwargs={"dashboard": False, "scheduler_file": str(folder / "scheduler.json")},
            **LOOPBACK,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def listening(process):
    found = process.net_connections("inet")
    return {each.laddr for each in found if each.status == psutil.CONN_LISTEN}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_both_workers_get_the_work_once_and_run_it_on_one_thread(client, tmp_path):
    class Work:
        def __reduce__(self):
            return arrive, ()

    def arrive():
        with (tmp_path / "arrivals").open("a") as file:
            print(os.getppid(), file=file)
        return lambda item: (item**2, thread_count(), os.environ["NUMBA_NUM_THREADS"])

    with on_cluster(client):
        assert dict(process_map(Work(), range(20))) == {i: (i**2, 1, "1") for i in range(20)}
    arrivals = map(int, (tmp_path / "arrivals").read_text().split())
    assert sorted(arrivals) == sorted(client.run(os.getpid).values())


def test_a_client_opens_no_port_and_the_cluster_only_loopback(client):
    us = psutil.Process()
    before = listening(us)
    with on_cluster(client.scheduler.address):
        assert dict(process_map(abs, [-1])) == {0: 1}
        assert listening(us) == before
        family = [us, *us.children(recursive=True)]
        assert {ip for process in family for ip, _ in listening(process)} == {"127.0.0.1"}


def test_errors_and_warnings_come_back_and_a_task_that_crashes_fails_alone(client):
    def work(item):
        if item == "crash":
            os._exit(1)
        if item == "refuse":
            raise OptionError("no such item")
        warnings.warn("a doubt", SnnkitWarning, stacklevel=1)
        return item

    with on_cluster(client), open_workers(work) as workers:
        assert workers.size == 2
        crashed, refused = workers.submit("crash"), workers.submit("refuse")
        with pytest.warns(SnnkitWarning, match="a doubt"):
            assert workers.submit("fine").result() == "fine"
        with pytest.raises(BackendError, match="died 3 times"):
            crashed.result()
        with pytest.raises(OptionError, match=r"^no such item$"):
            refused.result()


def test_leaving_ends_the_tasks_that_are_running(client, tmp_path):
    def work(_):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    with on_cluster(client), open_workers(work) as workers:
        workers.submit(0)
        until(lambda: any(tmp_path.iterdir()))
    until(lambda: not psutil.pid_exists(int(next(tmp_path.iterdir()).name)))


def test_evaluation_on_lava_equals_the_engine(client):
    run = partial(snnkit.evaluate, brightest_pixel(), DATA)
    spread = run(backend="lava", cluster=client)
    assert (spread.samples, spread.score) == (40, run().score) == (40, 0.85)
    workers = map(psutil.Process, client.run(os.getpid).values())
    for worker in workers:
        assert any("deploy.worker" in " ".join(p.cmdline()) for p in worker.children(True))


def halves():
    """A model that says which half of the sensor is busier, and data that only we can read."""
    bins, rng, here = TimeBins(size=(8, 6), steps=4), np.random.default_rng(0), os.getpid()
    right = np.broadcast_to(np.arange(8) >= 4, bins.shape).ravel()
    populations = [Population("in", bins.shape, Input()), Population("out", (2,), Graded())]
    network = Network(populations, [Dense("in", "out", np.stack([~right, right]))])
    sides, recordings = np.arange(12) % 2, []
    for side in sides:
        x, y, t = rng.integers(0, [[5], [6], [4000]], (3, 12))
        recordings.append(
            Recording.of(make_events(x + 3 * side, y, np.sort(t), 1), (8, 6), 0, 4000)
        )

    def read(index):
        assert os.getpid() == here
        return recordings[index]

    return Model(network, bins), Dataset(12, each(read, range(12)), sides, sensor_size=(8, 6))


def test_a_robustness_grid_equals_the_local_one(client):
    grid = partial(snnkit.robustness, *halves(), attacks=["uniform", "dash"], filters="baf")
    assert grid(cluster=client).to_dict() == grid().to_dict()


@pytest.mark.filterwarnings("ignore:the best defence")
def test_hardening_equals_the_local_one(client):
    harden = partial(snnkit.harden, *halves(), attacks="frame", filters=["baf", "mask:t=3"])
    assert harden(cluster=client).provenance == harden().provenance


@pytest.mark.parametrize("sweep", [partial(random_faults, flips=30), noise_faults])
def test_a_fault_grid_equals_the_local_one_on_data_that_workers_cannot_find(
    client, sweep, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=DATA[0], y=DATA[1])
    grid = partial(sweep, brightest_pixel(), "d.npz", patterns=3)
    spread, local = grid(cluster=client).scores.patterns, grid().scores.patterns
    np.testing.assert_array_equal(spread, local)
    assert len(np.unique(local)) > 1


KILLED_CLIENT = """
import dataclasses, os, signal, sys
from snnkit.journal import resumable_map
from snnkit.parallel import on_cluster

@dataclasses.dataclass
class Square:
    log: str

    def __call__(self, item):
        with open(self.log, "a") as file:
            print(item, file=file)
        return item**2

def progress(done, _):
    if done == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

with on_cluster(sys.argv[1]):
    print(resumable_map(Square(sys.argv[2]), range(20), progress))
"""


def test_a_killed_client_resumes_without_what_it_had_finished(client, tmp_path):
    file = client.cluster.scheduler.scheduler_file
    command = [sys.executable, "-c", KILLED_CLIENT, file, log := tmp_path / "log"]
    assert subprocess.run([*command, "12"], timeout=60).returncode == -signal.SIGKILL
    until(lambda: not client.cluster.scheduler.tasks)
    log.unlink()
    resumed = subprocess.run([*command, "-1"], capture_output=True, text=True, timeout=60)
    assert (resumed.stdout.strip(), resumed.stderr) == (str([i**2 for i in range(20)]), "")
    assert len(log.read_text().split()) == 8


def test_the_job_outlives_a_killed_worker_whose_successor_joins_in(client, tmp_path):
    before = set(client.run(os.getpid).values())

    def work(item):
        with (tmp_path / "log").open("a") as file:
            print(item, file=file)
        time.sleep(0.05)
        return item, os.getppid()

    results = {}
    with on_cluster(client):
        for index, (item, worker) in process_map(work, range(1000)):
            assert index == item
            assert index not in results
            results[index] = worker
            if len(results) == 6:
                finished = list(results)
                os.kill(worker, signal.SIGKILL)
            if worker not in before and results.keys() >= set(range(20)):
                break
    assert set(results.values()) > before
    started = (tmp_path / "log").read_text().split()
    assert [started.count(str(item)) for item in finished] == [1] * 6


def test_a_worker_with_another_snnkit_is_named(client, monkeypatch):
    here = os.getpid()
    monkeypatch.setattr(dask_side, "version", lambda _: "1.0" if os.getpid() == here else "0.9")
    refused = pytest.raises(BackendError, match=r"worker at tcp.* has snnkit 0.9, but this is 1.0")
    with on_cluster(client), refused:
        list(process_map(abs, [1]))


def test_with_no_workers_we_say_so_and_wait_until_the_scheduler_goes(monkeypatch):
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **LOOPBACK) as cluster:
        said = []

        def show(message, category, *_):
            if category is SnnkitWarning:
                said.append(str(message))
                cluster.close()

        monkeypatch.setattr(warnings, "showwarning", show)
        monkeypatch.setattr(dask_side, "_CONNECT_S", 1)
        with pytest.raises(BackendError, match="no longer answers"):  # noqa: SIM117
            with on_cluster(cluster.scheduler_address):
                list(process_map(abs, [1]))
    assert said == ["the Dask scheduler has no workers; waiting for one to join"]


def test_a_scheduler_that_is_not_there_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_side, "_CONNECT_S", 0.3)
    monkeypatch.chdir(tmp_path)
    brightest_pixel().save("m.h5")
    np.savez("d.npz", x=DATA[0], y=DATA[1])
    Path("empty.json").write_text("{}")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address, cause in {
            f"127.0.0.1:{unheard.getsockname()[1]}": "no Dask scheduler answers",
            "missing.json": "neither a scheduler file nor an address",
            "empty.json": "not a Dask scheduler file",
        }.items():
            words = ["evaluate", "m.h5", "d.npz", "--backend", "lava", "--cluster", address]
            result = CliRunner().invoke(main, words)
            assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
            assert cause in result.output
