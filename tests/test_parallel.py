import pytest

from snnkit import parallel
from snnkit.errors import OptionError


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
