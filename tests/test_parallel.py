import os
import signal
import time
import warnings

import numpy as np
import pytest

from snnkit import parallel
from snnkit.errors import BackendError, OptionError, SnnkitWarning


@pytest.mark.parametrize("count", [0, 1, 7, 100, 5000])
def test_parts_cover_every_item_once_and_in_order(count):
    items = list(range(count))
    parts = parallel.thread_map(items.__getitem__, parallel.split(count, 3), 3)
    assert [item for part in parts for item in part] == items


def test_the_thread_count_can_be_set(monkeypatch):
    monkeypatch.setenv("SNNKIT_THREADS", "5")
    assert parallel.thread_count() == 5
    monkeypatch.setenv("SNNKIT_THREADS", "all")
    with pytest.raises(OptionError, match="SNNKIT_THREADS"):
        parallel.thread_count()


def test_workers_do_each_item_once_on_one_thread_and_then_end():
    def work(item):
        return item**2, os.getpid(), parallel.thread_count(), os.environ["OMP_NUM_THREADS"]

    results = sorted(parallel.process_map(work, range(20), workers=2))
    assert [(index, result[0]) for index, result in results] == [(i, i**2) for i in range(20)]
    assert {result[2:] for _, result in results} == {(1, "1")}
    for pid in {result[1] for _, result in results}:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_little_work_stays_in_this_process_and_much_moves_to_workers(monkeypatch):
    monkeypatch.setenv("SNNKIT_THREADS", "2")
    assert dict(parallel.process_map(lambda _: os.getpid(), range(3))) == dict.fromkeys(
        range(3), os.getpid()
    )
    monkeypatch.setattr(parallel.workers, "_WORTH_WORKERS_S", 0)
    pids = dict(parallel.process_map(lambda _: os.getpid(), range(3)))
    assert [pids[index] == os.getpid() for index in range(3)] == [True, False, False]


def test_a_workers_error_arrives_as_it_is_and_its_death_as_one_line():
    def refuse(item):
        raise OptionError("no such item")

    with pytest.raises(OptionError, match="no such item"):
        list(parallel.process_map(refuse, range(9), workers=2))
    with pytest.raises(BackendError, match="worker process died"):
        list(parallel.process_map(os._exit, [1, 1], workers=2))


def test_a_killed_worker_costs_its_own_task_a_second_try_and_the_others_nothing(tmp_path):
    def work(item):
        again = (tmp_path / f"{item}").exists()
        (tmp_path / f"{item}{' again' * again}").touch()
        if item == 3 and not again:
            os.kill(os.getpid(), signal.SIGKILL)
        return -item

    assert dict(parallel.process_map(work, range(9), workers=2)) == {i: -i for i in range(9)}
    assert [path.name for path in tmp_path.glob("* again")] == ["3 again"]


@pytest.mark.parametrize("size", [1, 2])
def test_a_failing_item_fails_alone_and_warnings_reach_the_caller(size):
    def work(item):
        warnings.warn("a doubt", SnnkitWarning, stacklevel=1)
        return 1 / item

    with parallel.open_workers(work, size) as workers, pytest.warns(SnnkitWarning, match="doubt"):
        errors = [type(workers.submit(item).exception()) for item in (0, 4)]
    assert errors == [ZeroDivisionError, type(None)]


def test_a_worker_that_holds_much_is_kept():
    held = []

    def work(pause_s):
        held.append(None if held else np.ones(400 << 20, np.uint8))
        time.sleep(pause_s)
        return len(held)

    with parallel.open_workers(work, 2) as workers:
        assert [workers.submit(pause_s).result() for pause_s in (1.1, 0)] == [1, 2]


def test_a_map_inside_a_map_ends():
    def row(i):
        return parallel.thread_map(lambda j: i * j, range(5), threads=2)

    wanted = [[i * j for j in range(5)] for i in range(7)]
    assert parallel.thread_map(row, range(7), threads=2) == wanted
