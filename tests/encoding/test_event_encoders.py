"""Time bins and frames against plain loops written from their definitions."""

import math
import statistics
from collections import Counter
from fractions import Fraction
from itertools import count, pairwise

import numpy as np
import pytest

from snnkit.encoding import CountedBins, EventFrames, TimeBins, occurrence_map, parse
from snnkit.errors import DataError
from snnkit.events import Recording, make_events

SIZE = 13, 9


def random_recording(rng, size=SIZE):
    """Bursts of equal times, and silence at both ends, on a clock that starts anywhere."""
    n, start = rng.choice([0, 1, 40, 300]), int(rng.choice([0, -77, 1_700_000_000_000_000]))
    span = int(rng.integers(1, 400))
    x, y, p, t = (rng.integers(0, high, n) for high in (*size, 2, span))
    return Recording.of(make_events(x, y, start + t, p), size, start, start + span + rng.choice(90))


def in_chunks(recording, rng):
    if rng.random() < 0.5:
        cuts = np.sort(rng.integers(recording.start_us, recording.stop_us + 1, 12)).tolist()
        edges = [recording.start_us, *cuts, recording.stop_us]
        return [recording.between(*span) for span in pairwise(edges)]
    # By position, as a file is read, which can part events of one time.
    start, chunks = recording.start_us, []
    for part in np.array_split(recording.events, 7):
        if len(part):
            stop = int(part["t"][-1]) + 1
            chunks.append(Recording(part, recording.size, min(start, int(part["t"][0])), stop))
            start = stop
    return [*chunks, Recording(recording.events[:0], recording.size, start, recording.stop_us)]


def at(*times, stop_us=None):
    return Recording.of(make_events(1, 2, times, 1), SIZE, 0, stop_us)


def pixel(x, y, view, resize):
    width, height = resize or view
    if 0 <= x < view[0] and 0 <= y < view[1]:
        return y * height // view[1], x * width // view[0]
    return None


def plain_bins(recording, e):
    view = e.crop or e.size
    out = np.zeros((e.held or e.steps, 2, *(e.resize or view)[::-1]), int)
    for x, y, t, p in recording.events.tolist():
        time = Fraction(t - recording.start_us - e.offset_us, e.bin_us)
        step = math.floor(time + Fraction(1, 2) if e.nearest else time)
        if 0 <= step < len(out) and (where := pixel(x, y, view, e.resize)):
            out[(step, p, *where)] += 1
    out = out if isinstance(e, CountedBins) else out > 0
    return np.stack([[frame] * e.steps for frame in out]) if e.held else out[None]


def plain_frames(recording, e):
    events = recording.events.tolist()
    if e.events:
        length, total, places = e.events, len(events), range(len(events))
    else:
        length, total = e.window_us, recording.duration_us
        places = [t - recording.start_us for _, _, t, _ in events]
    view, frames = e.attention or e.crop or e.size, []
    for index in count():
        start = index * length // e.overlap
        inside = [(i - start, v) for i, v in zip(places, events, strict=True)]
        inside = [(i, v) for i, v in inside if 0 <= i < length]
        sliver = index and 2 * (total - start) < length
        if e.peak and sliver and (not inside or 2 * len(inside) < len(events)):
            break
        corner = [0, 0]
        for axis in (0, 1) if e.attention and inside else ():
            centre = int(statistics.median(v[axis] for _, v in inside))
            corner[axis] = np.clip(centre - view[axis] // 2, 0, e.size[axis] - view[axis])
        frame = np.zeros(e.shape)
        for place, (x, y, _, p) in inside:
            if where := pixel(x - corner[0], y - corner[1], view, e.resize):
                channel = place * e.channels // length
                plane = 2 * channel + p if e.polarity == "split" else channel
                frame[(plane, *where)] += -1 if e.polarity == "signed" and not p else 1
        for plane in frame:
            if e.peak and plane.any():
                plane /= np.abs(plane).max()
            if e.polarity == "signed":
                plane[:] = (128 + 127 * plane) / 255 if e.peak else 128 + plane
        frames.append(frame * (e.peak or 1))
        if start + length >= total:
            break
    return np.array(frames)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("kind", [TimeBins, CountedBins])
def test_time_bins_equal_a_plain_loop_whole_and_in_chunks(kind):
    rng = np.random.default_rng(0)
    for _ in range(150):
        encoder = kind(
            size=SIZE,
            steps=pick(rng, 1, 5, 12),
            bin_us=pick(rng, 1, 7, 30),
            offset_us=pick(rng, 0, 3, 120),
            nearest=pick(rng, False, True),
            held=pick(rng, 0, 0, 4),
            crop=pick(rng, None, (6, 5), (16, 16)),
            resize=pick(rng, None, (3, 4)),
        )
        recording = random_recording(rng, pick(rng, SIZE, (5, 9)))
        expected = plain_bins(recording, encoder)
        assert np.array_equal(encoder(encoder.windows(recording)), expected)
        assert np.array_equal(encoder(encoder.stream(in_chunks(recording, rng))), expected)
        if not encoder.held:
            assert np.array_equal(encoder([recording]), expected)


@pytest.mark.parametrize("by", ["window_us", "events"])
@pytest.mark.parametrize("polarity", ["merge", "split", "signed"])
def test_frames_equal_a_plain_loop_whole_and_in_chunks(by, polarity):
    rng = np.random.default_rng(1)
    for _ in range(60):
        framer = EventFrames(
            size=SIZE,
            **{by: pick(rng, 20, 47, 500)},
            channels=pick(rng, 1, 3),
            overlap=pick(rng, 1, 2, 3),
            polarity=polarity,
            **pick(rng, {}, {"crop": (6, 11)}, {"attention": (6, 5)}),
            resize=pick(rng, None, (3, 4)),
            peak=pick(rng, 0, 1, 255),
        )
        recording = random_recording(rng)
        frames, expected = framer(framer.windows(recording)), plain_frames(recording, framer)
        assert frames.shape == expected.shape
        assert np.allclose(frames, expected, rtol=1e-6)
        assert np.array_equal(framer(framer.stream(in_chunks(recording, rng))), frames)


def test_a_stream_gives_each_frame_before_it_reads_on():
    read = []

    def endless():
        for second in count():
            read.append(second)
            yield at(5).between(second * 100, second * 100 + 100)

    pieces = EventFrames(size=SIZE, window_us=200).stream(endless())
    assert [(next(pieces).stop_us, len(read)) for _ in range(3)] == [(200, 2), (400, 4), (600, 6)]


@pytest.mark.parametrize("peak", [0, 1])
def test_silence_makes_frames_too(peak):
    framer = parse(f"frames:window=200ms,peak={peak}", SIZE)
    clip = at(100_000, 900_000, stop_us=10**6)
    for sample in (clip, clip.events):
        assert framer(framer.windows(sample)).sum((1, 2, 3)).tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("length", ["window=100us", "events=100"])
@pytest.mark.parametrize(("tail", "peak", "kept"), [(49, 1, []), (50, 1, [50]), (3, 0, [3])])
def test_a_sliver_at_the_end_is_counted_but_not_scaled(length, tail, peak, kept):
    pieces = parse(f"frames:{length},peak={peak}", SIZE).windows(at(*range(100 + tail)))
    assert list(map(len, pieces)) == [100, *kept]


def test_a_clip_shorter_than_the_window_makes_one_frame():
    framer = parse("frames:window=10ms,peak=0", SIZE)
    assert framer(framer.windows(at(0, 2000, 4999))).sum((1, 2, 3)).tolist() == [3]


@pytest.mark.parametrize("spec", ["frames:window=1s,peak=0", "counts:steps=1,bin=1s"])
def test_counts_do_not_wrap(spec):
    assert parse(spec, SIZE)([at(*range(40_000))]).max() == 40_000


def test_a_binary_bin_stays_one_after_256_events():
    spikes = parse("bins:steps=1", SIZE)([at(*range(256))])
    assert spikes.view(np.uint8).sum() == 1


def test_a_count_past_a_graded_spike_is_refused():
    events = np.broadcast_to(make_events(0, 0, 0, 1), 1 << 23)
    with pytest.raises(DataError, match="8388608 events in one bin"):
        parse("counts:steps=1", SIZE)([Recording(events, SIZE, 0, 1)])


@pytest.mark.parametrize("spec", ["bins:steps=2", "frames:window=1ms", "ncars-50"])
def test_a_larger_sensor_is_refused_and_not_cropped(spec):
    encoder = parse(spec, SIZE)
    with pytest.raises(DataError, match="sensor of 346 x 260"):
        encoder.windows(Recording.of(make_events(0, 0, 0, 1), (346, 260)))
    with pytest.raises(DataError, match="x = 300"):
        encoder.windows(make_events(300, 0, 0, 1))


def test_an_absurd_duration_is_refused_at_once():
    with pytest.raises(DataError, match="would make"):
        parse("d8").windows(at(0, 2**60))


def test_a_long_recording_is_not_taken_for_its_first_frame():
    with pytest.raises(DataError, match="makes 6 windows"):
        parse("d8")([at(0, 999_999)])


@pytest.mark.parametrize("sample", [at(0), at(0).events])
def test_one_recording_is_not_taken_for_a_batch(sample):
    with pytest.raises(DataError, match="a list of recordings"):
        parse("d8")(sample)


def test_the_occurrence_map_counts_each_pixel_over_all_recordings():
    rng = np.random.default_rng(2)
    recordings = [random_recording(rng, pick(rng, SIZE, (4, 4))) for _ in range(10)]
    seen = Counter((y, x) for r in recordings for x, y, _, _ in r.events.tolist())
    expected = [[seen[y, x] for x in range(SIZE[0])] for y in range(SIZE[1])]
    assert occurrence_map(iter(recordings), SIZE).tolist() == expected
