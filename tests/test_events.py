import numpy as np
import pytest

from snnkit.errors import DataError, OptionError
from snnkit.events import EVENT, Recording, as_events, format_time, make_events, parse_time_us


def test_any_structured_array_becomes_sorted_events():
    given = np.array([(9, -1, 2, 3), (4, 1, 0, 1)], [(name, float) for name in "tpxy"])
    events = as_events(given)
    assert events.dtype == EVENT
    assert events.tolist() == [(0, 1, 4, 1), (2, 3, 9, 0)]
    assert as_events(events) is events


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((70_000, 0, 0, 0), "x must be from 0 to 8191, got 70000"),
        ((0, -1, 0, 0), "y must be from 0"),
        ((0, 0, 0.5, 0), "whole number of microseconds, got 0.5"),
        ((0, 0, np.nan, 0), "got nan"),
        ((0, 0, 0, 2), "p must be from -1 to 1"),
    ],
)
def test_values_that_do_not_fit_are_refused(columns, message):
    with pytest.raises(DataError, match=message):
        make_events(*columns)


def test_a_recording_holds_its_events():
    events = make_events([1, 5], [2, 0], [10, 30], 1)
    assert Recording.of(events) == Recording(events, (6, 3), 10, 31)
    with pytest.raises(DataError, match="outside a sensor of 5 x 5"):
        Recording.of(events, (5, 5))
    with pytest.raises(DataError, match="does not hold its events"):
        Recording.of(events, stop_us=30)


def test_parts_join_to_the_whole():
    rng = np.random.default_rng(0)
    whole = Recording.of(make_events(*rng.integers(0, 50, (3, 400)), 1), (50, 50), 0, 60)
    parts = [whole.between(start, start + 6) for start in range(0, 60, 6)]
    assert all(np.all(part.events["t"] // 6 == index) for index, part in enumerate(parts))
    assert Recording.joined(parts) == whole


def test_times_need_their_unit():
    assert [parse_time_us(t) for t in ("5ms", "0.3 S", "7µs")] == [5000, 300_000, 7]
    assert [format_time(t) for t in (5000, 2_000_000, 1500)] == ["5ms", "2s", "1500us"]
    for text in ("5", "1.5us", "-1ms"):
        with pytest.raises(OptionError):
            parse_time_us(text)
