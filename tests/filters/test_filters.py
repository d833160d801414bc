import weakref
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest

from snnkit import filters
from snnkit.errors import DataError, OptionError
from snnkit.events import EVENT, MAX_TIME_US, Recording, make_events
from snnkit.filters import selection
from snnkit.model import file

EPOCH_US = 1_700_000_000_000_000
SPECS = [
    "baf:s=1,t=40us",
    "baf:s=2,t=10us",
    "stcf:k=20,t=40us,s=8",
    "baf:s=4,t=0us",
    "stcf:k=3,t=150us",
    "stcf:k=30,t=200us,s=6",
    "refractory:t=200us",
    "hot:t=300us,n=2",
    "surge:s=2,rise=40us,t=400us,k=1,r=2",
    "surge:s=0,rise=100us,t=900us,k=0,r=1",
    "mask:t=6",
    "mask:t=1,window=130us",
    "mask:t=2,window=700us,bin=300us",
    "mask:t=5,bin=400us",
]


def plain_neighbours(events, f, start_us):
    last, span = {}, range(-f.radius, f.radius + 1)
    for x, y, t, _ in events:
        near = [last.get((x + i, y + j)) for i, j in product(span, span) if i or j]
        recent = sum(then is not None and t - then <= f.window_us for then in near)
        yield recent >= getattr(f, "neighbours", 1)
        last[x, y] = t


def plain_background_activity(events, f, start_us):
    written, span = {}, range(-f.radius, f.radius + 1)
    for x, y, t, _ in events:
        written.update({(x + i, y + j): t for i, j in product(span, span) if i or j})
        yield (x, y) in written and t - written[x, y] <= f.window_us


def plain_refractory(events, f, start_us):
    last = {}
    for x, y, t, _ in events:
        if keep := (x, y) not in last or t - last[x, y] >= f.period_us:
            last[x, y] = t
        yield keep


def plain_hot_pixel(events, f, start_us):
    buckets = {}
    for x, y, t, _ in events:
        level, then = buckets.get((x, y), (0, t))
        level = max(level - Fraction(t - then, f.period_us), 0) + 1
        yield level <= f.burst
        buckets[x, y] = min(level, 2 * f.burst), t


def plain_surge(events, f, start_us):
    past = []
    for x, y, t, p in events:
        past = [event for event in past if t - event[2] <= f.window_us]
        near = (e for e in past if e[3] == p and max(abs(e[0] - x), abs(e[1] - y)) <= f.radius)
        new = [t - event[2] <= f.rise_us for event in near]
        yield new.count(False) >= f.support + f.ratio * new.count(True)
        past.append((x, y, t, p))


def plain_mask(events, f, start_us):
    def cell(x, y, t):
        return x, y, (t - start_us) // f.window_us if f.window_us else 0

    activity = defaultdict(set)
    for i, (x, y, t, p) in enumerate(events):
        activity[cell(x, y, t)].add(((t - start_us) // f.bin_us, p) if f.bin_us else i)
    return (len(activity[cell(x, y, t)]) <= f.threshold for x, y, t, _ in events)


PLAIN = {
    "baf": plain_background_activity,
    "stcf": plain_neighbours,
    "refractory": plain_refractory,
    "hot": plain_hot_pixel,
    "mask": plain_mask,
    "surge": plain_surge,
}


def plain(f, recording):
    keep = list(PLAIN[f.name](recording.events.tolist(), f, recording.start_us))
    return recording.with_events(recording.events[np.array(keep, bool)])


def noise(start_us=0, gap_us=0, count=1500, seed=0):
    """Events with tied times, that spread over the sensor as time goes on."""
    rng = np.random.default_rng(seed)
    steps = rng.integers(0, 4, count) + gap_us * (rng.random(count) < 0.004)
    reach = np.minimum(1, np.linspace(0.3, 2, count))
    x, y = ((rng.random(count) * reach * side).astype(int) for side in (19, 13))
    events = make_events(x, y, start_us + 7 + np.cumsum(steps), rng.integers(0, 2, count))
    return Recording.of(events, (19, 13), start_us, int(events["t"][-1]) + 500)


def cut_by_time(recording, seed=0):
    times = np.random.default_rng(seed).choice(recording.events["t"], 12).tolist()
    edges = sorted([recording.start_us, *times, times[0], recording.stop_us])
    return [recording.between(*span) for span in pairwise(edges)]


def cut_by_count(recording, count):
    """Cuts fall between events of one microsecond too."""
    parts = np.array_split(recording.events, count)
    starts = [recording.start_us] + [None] * (count - 1)
    return [Recording.of(part, None, start) for part, start in zip(parts, starts, strict=True)]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(
    ("start_us", "gap_us"),
    [(0, 0), (EPOCH_US, 2**31 - 600), (-MAX_TIME_US, 2**32), (MAX_TIME_US - 10**4, 0)],
)
def test_a_filter_equals_its_definition_whole_and_in_chunks(spec, start_us, gap_us):
    f, recording = filters.parse(spec), noise(start_us, gap_us)
    before, expected = recording.events.copy(), plain(f, recording)
    assert 0 < len(expected) < len(recording)
    assert f(recording) == expected
    assert np.array_equal(before[f.keeps(recording)], expected.events)
    chunks = cut_by_time(recording)
    assert Recording.joined(f.stream(iter(chunks))) == expected
    assert Recording.joined(f.stream(lambda: chunks)) == expected
    for count in (3, 200):
        streamed = Recording.joined(f.stream(cut_by_count(recording, count)))
        assert np.array_equal(streamed.events, expected.events)
    assert np.array_equal(recording.events, before)


@pytest.mark.parametrize("spec", [*SPECS[:6], "baf:t=1500us"])
def test_threads_change_nothing(spec, monkeypatch):
    monkeypatch.setattr(selection, "EVENTS_PER_THREAD", 100)
    monkeypatch.setenv("SNNKIT_THREADS", "3")
    f, recording = filters.parse(spec), noise(EPOCH_US)
    expected = plain(f, recording)
    assert f(recording) == expected
    streamed = Recording.joined(f.stream(cut_by_count(recording, 3)))
    assert np.array_equal(streamed.events, expected.events)


def test_the_longest_window_holds_over_hours():
    events = noise().events
    events["t"] *= 20_000_000
    f, recording = filters.parse("baf:t=1000s"), Recording.of(events)
    assert f(recording) == plain(f, recording)


def test_a_chain_on_a_stream_equals_its_filters_in_turn():
    recording = expected = noise()
    chain = ["baf:t=99us", "mask:t=2,window=300us", filters.Refractory(90), "mask:t=4"]
    for f in filters.chain(chain):
        expected = plain(f, expected)
    assert len(expected)
    assert filters.apply(chain, recording) == expected
    chunks = cut_by_time(recording)
    assert Recording.joined(filters.stream(chain, iter(chunks))) == expected
    assert Recording.joined(filters.stream(chain, lambda: chunks)) == expected


def test_a_mask_gives_a_window_as_soon_as_the_stream_has_passed_it():
    recording = noise()
    chunks = (recording.between(t, t + 100) for t in range(0, 2000, 100))
    assert next(filters.stream("mask:window=250us", chunks)).start_us == 0
    assert next(chunks).start_us == 300


@pytest.mark.parametrize(("spec", "afresh"), [("mask", True), ("mask:window=200us", False)])
def test_a_mask_holds_few_chunks(spec, afresh):
    recording, made = noise(), []

    def chunks():
        for t in range(0, 2000, 100):
            events = recording.between(t, t + 100).events.copy()
            made.append(weakref.ref(events))
            assert sum(alive() is not None for alive in made) <= 6
            yield Recording(events, recording.size, t, t + 100)

    streamed = filters.stream(spec, chunks if afresh else chunks())
    assert Recording.joined(streamed) == filters.apply(spec, recording.between(0, 2000))


@pytest.mark.parametrize("name", filters.FILTERS)
def test_no_events_give_no_events(name):
    f, empty = filters.parse(name), Recording(np.empty(0, EVENT), (4, 4), 0, 10)
    assert f(empty.events).dtype == EVENT
    assert f(empty) == empty
    assert list(f.stream([empty])) == [empty]
    assert list(f.stream([])) == []


@pytest.mark.parametrize("name", ["baf", "stcf", "mask", "hot"])
def test_a_hot_pixel_in_the_last_row_and_column_is_removed(name):
    recording = Recording.of(make_events(127, 127, np.arange(1000) * 500, 1), (128, 128))
    kept = filters.apply(name, recording).events["t"]
    assert kept.tolist() == (list(range(0, 26_000, 500)) if name == "hot" else [])


def test_surge_keeps_a_moving_edge_and_drops_a_patch_that_stcf_keeps():
    x, y = np.indices((40, 8)).reshape(2, -1)
    edge = make_events(x, y, 12_000 * x + y, 1)
    patch = make_events(x, y, 10 * x + y, 1)
    assert filters.parse("surge").keeps(edge)[x > 0].all()
    assert not filters.parse("surge").keeps(patch).any()
    assert filters.parse("stcf:k=2").keeps(patch).mean() > 0.9


@pytest.mark.parametrize("spec", ["baf:t=10us", "stcf:k=1,t=10us"])
@pytest.mark.parametrize("start_us", [0, 1000])
def test_lone_events_are_dropped_at_time_zero_too(spec, start_us):
    times = [start_us, start_us + 5]
    assert len(filters.apply(spec, make_events([0, 9], [0, 9], times, 1))) == 0
    assert len(filters.apply(spec, make_events([1, 0], [1, 0], times, 1))) == 1


@pytest.mark.parametrize("spec", ["baf:t=40us", "mask:t=6"])
@pytest.mark.parametrize(
    "dtype",
    [
        [("x", "i2"), ("y", "i2"), ("t", "i8"), ("p", "?")],
        [("t", ">u4"), ("p", "i8"), ("y", "u1"), ("x", "f4"), ("label", "i4")],
    ],
)
def test_a_filter_works_in_tonic_and_keeps_the_dtype(spec, dtype):
    transforms = pytest.importorskip("tonic.transforms")
    f, recording = filters.parse(spec), noise()
    given = np.zeros(len(recording), dtype)
    for name in given.dtype.names:
        given[name] = recording.events[name] if name in EVENT.names else np.arange(len(given))
    result = transforms.Compose([f])(given)
    assert result.dtype == given.dtype
    assert np.array_equal(result, given[list(PLAIN[f.name](recording.events.tolist(), f, 0))])


def test_unsorted_and_strided_events_are_judged_in_time_order():
    f, events = filters.parse("baf:t=300us"), noise().events
    events["t"] = np.arange(len(events)) * 7
    expected = plain(f, Recording.of(events)).events
    assert np.array_equal(f(events[::-1]), expected)
    assert np.array_equal(f.keeps(events[::-1]), f.keeps(events)[::-1])
    assert np.array_equal(f(np.repeat(events, 2)[::2]), expected)


@pytest.mark.parametrize("name", filters.FILTERS)
def test_bad_events_never_reach_a_kernel(name):
    f = filters.parse(name)
    for field, value in [("x", -1), ("y", 30_000), ("t", 2**62), ("t", -(2**63)), ("p", 2)]:
        events = noise().events
        events[field][-1] = value
        with pytest.raises(DataError, match=f"event's {field} must be from"):
            f(events)
    with pytest.raises(DataError, match="structured array"):
        f(np.zeros((3, 4)))
    with pytest.raises(DataError, match="time goes back"):
        list(f.stream([noise(), noise()]))
    too_small = Recording(noise().events, (1, 1), 0, 10**4)
    assert np.array_equal(f(too_small).events, f(noise()).events)


@pytest.mark.parametrize("spec", [*SPECS, *filters.FILTERS])
def test_a_filter_survives_its_spec_and_the_model_file(spec, tmp_path):
    f, kinds = filters.parse(spec), filters.FILTERS.values()
    assert filters.parse(str(f)) == f
    file.write(tmp_path / "f.h5", f, kinds)
    assert file.read(tmp_path / "f.h5", filters.Filter, kinds) == f


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("baf:s=0", "s must be from 1 to 15, got 0"),
        ("baf:t=1001s", "t must be from 0s to 1000s, got 1001s"),
        ("stcf:k=9", "k must be from 1 to 8"),
        ("mask:window=0ms", "window must be from 1us"),
        ("mask:t=5ms", "t: it takes a whole number"),
        ([print], "must be a SPEC or a Filter"),
    ],
)
def test_a_bad_setting_is_named(spec, message):
    with pytest.raises(OptionError, match=message):
        filters.chain(spec)
