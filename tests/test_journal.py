import os
from dataclasses import dataclass

import numpy as np
import pytest

from snnkit.errors import SnnkitWarning
from snnkit.journal import fingerprint, resumable_map

DONE = []


@dataclass
class Times:
    factor: int

    def __call__(self, item):
        DONE.append(item)
        return item * self.factor / 7, item


def interrupt(work, items, after):
    def stop(done, total):
        if done == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resumable_map(work, items, stop)
    DONE.clear()


def test_a_torn_line_costs_its_own_item_alone_and_the_journal_goes_at_the_end(cache_home):
    whole = resumable_map(Times(3), range(6))
    interrupt(Times(3), range(6), 3)
    (journal,) = cache_home.rglob("*.jsonl")
    journal.write_bytes(b"\xff\n{}\n[99, 0]" + journal.read_bytes()[:-3])
    interrupt(Times(3), range(6), 4)
    assert resumable_map(Times(3), range(6)) == whole == [[i * 3 / 7, i] for i in range(6)]
    assert DONE == [4, 5]
    assert not list(cache_home.rglob("*.jsonl"))


@pytest.mark.parametrize(("factor", "items"), [(4, [0, 1, 2]), (3, [0, 1, 5])])
def test_other_work_or_other_items_start_afresh(factor, items):
    interrupt(Times(3), [0, 1, 2], 2)
    resumable_map(Times(factor), items)
    assert items == DONE


def test_a_cache_that_cannot_be_written_does_not_stop_the_job(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.warns(SnnkitWarning, match="cannot resume") as said:
        assert resumable_map(Times(7), [1, 2]) == [[1, 1], [2, 2]]
    assert len(said) == 1


def test_abandoned_journals_go_and_recent_ones_stay(cache_home):
    interrupt(Times(1), range(3), 1)
    (old,) = cache_home.rglob("*.jsonl")
    os.utime(old, (0, 0))
    interrupt(Times(2), range(3), 1)
    resumable_map(Times(3), range(3))
    (left,) = cache_home.rglob("*.jsonl")
    assert left != old


def test_a_fingerprint_sees_all_of_an_array_and_where_things_end():
    large = np.zeros(10_000)
    changed = np.where(np.arange(10_000) == 5_000, 1.0, 0.0)
    values = [large, changed, large.reshape(100, -1), ["a", "b"], ["ab"], [[1], 2], [[1, 2]]]
    assert len(set(map(fingerprint, values))) == len(values)
    assert fingerprint(large) == fingerprint(large.copy())
