import numpy as np
import pytest

from snnkit.datasets.simulator.camera import DARK, Camera, log_intensity
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording

IDEAL = {"mismatch": 0, "noise_hz": 0, "hot_pixels": 0}


def plain_loop(levels, times_us, thresholds):
    events = []
    for y, x in np.ndindex(levels.shape[1:]):
        off, on = thresholds[:, y, x]
        reference = levels[0, y, x]
        for k in range(1, len(levels)):
            before, after = float(levels[k - 1, y, x]), float(levels[k, y, x])
            while (rises := after >= reference + on) or after <= reference - off:
                reference = reference + on if rises else reference - off
                share = (float(reference) - before) / (after - before)
                time_us = times_us[k - 1] + int(share * (times_us[k] - times_us[k - 1]))
                events.append((x, y, min(time_us, times_us[k] - 1), int(rises)))
    return sorted(events, key=lambda e: (e[2], e[1], e[0], e[3]))


@pytest.mark.parametrize(("contrast", "frames", "least"), [(0.3, 30, 1000), (25, 2, 2**16)])
def test_events_are_those_of_a_plain_loop(contrast, frames, least):
    rng = np.random.default_rng(0)
    levels = rng.uniform(-contrast, contrast, (frames, 9, 13)).astype(np.float32)
    times_us = (rng.integers(1, 5000, frames).cumsum() - 7000).tolist()
    camera = Camera((13, 9), 0.025, mismatch=0.3, noise_hz=0, hot_pixels=0)
    recording = camera.record_levels(zip(times_us, levels, strict=True), rng)
    assert len(recording) > least
    assert recording.events.tolist() == plain_loop(levels, times_us, camera.thresholds)
    assert recording == Recording.of(recording.events, (13, 9), times_us[0], times_us[-1])


def test_a_large_step_gives_evenly_spaced_events():
    frames = np.array([0.1, 0.1 * np.e, 0.1 * np.e]).reshape(3, 1, 1) - DARK
    events = Camera((1, 1), 0.3, **IDEAL).record(frames, fps=1000).events
    assert events["p"].tolist() == [1, 1, 1]
    assert events["t"] == pytest.approx([300, 600, 900], abs=1)


def test_a_still_scene_gives_noise_and_hot_pixels_at_their_rates():
    camera = Camera((50, 40), noise_hz=2, hot_pixels=3, hot_hz=500)
    events = camera.record(np.zeros((3, 40, 50)), fps=1).events
    counts = np.bincount(events["y"] * 50 + events["x"], minlength=2000)
    assert sorted(camera.hot) == np.flatnonzero(counts > 100).tolist()
    assert counts[camera.hot] == pytest.approx([1000] * 3, rel=0.1)
    quiet = np.delete(counts, camera.hot)
    assert (quiet.mean(), quiet.var()) == pytest.approx((4, 4), rel=0.1)


def test_thresholds_spread_by_the_mismatch():
    thresholds = Camera((100, 100), 0.3, mismatch=0.1).thresholds
    assert (thresholds.mean(), thresholds.std()) == pytest.approx((0.3, 0.03), rel=0.03)


def test_one_seed_fixes_the_chip_and_another_the_noise():
    video = np.random.default_rng(0).random((4, 8, 8))

    def record(chip, noise):
        return Camera((8, 8), seed=chip).record(video, 10, seed=noise)

    assert record(0, 0) == record(0, 0)
    assert record(1, 0) != record(0, 0) != record(0, 1)


def test_a_reader_may_reuse_its_buffer():
    levels = np.random.default_rng(0).random((5, 4, 4), np.float32)

    def reused(buffer):
        for time_us, frame in enumerate(levels):
            buffer[:] = frame
            yield 100 * time_us, buffer

    camera, rng = Camera((4, 4), **IDEAL), np.random.default_rng(0)
    apart = camera.record_levels(zip(range(0, 500, 100), levels, strict=True), rng)
    assert camera.record_levels(reused(levels[0].copy()), rng) == apart


def test_every_kind_of_image_gives_the_same_levels():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    rgba = np.dstack([grey] * 3 + [grey * 0])
    for image in (grey, grey * np.uint16(257), grey / 255, grey[..., None], rgba[..., :3], rgba):
        assert log_intensity(image) == pytest.approx(np.log(grey / 255 + DARK), abs=1e-5)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "at least two frames"),
        (np.zeros((1, 2, 4)), "at least two frames"),
        (np.zeros((2, 4, 2)), "frame 0 is 2 x 4, but the sensor is 4 x 2"),
        (np.zeros((2, 4)), r"must be \[height, width\]"),
        (np.full((2, 2, 4), 255.0), "from 0 to 1, got 255"),
        (np.full((2, 2, 4), np.nan), "from 0 to 1, got nan"),
        (np.zeros((2, 2, 4), int), "got int64"),
    ],
)
def test_bad_frames_are_named(frames, message):
    with pytest.raises(DataError, match=message):
        Camera((4, 2)).record(frames, 30)


@pytest.mark.parametrize(
    ("time_us", "level", "message"),
    [(0, 0, "must rise"), (2**40, 0, "19 hours"), (1, -np.inf, "beyond"), (2**35, 0, "noise")],
)
def test_bad_levels_and_times_are_named(time_us, level, message):
    frames = [(0, np.zeros((2, 4))), (time_us, np.full((2, 4), level))]
    with pytest.raises(DataError, match=message):
        Camera((4, 2), noise_hz=1000).record_levels(frames, np.random.default_rng(0))


@pytest.mark.parametrize(
    "setting",
    [{"threshold": 0}, {"mismatch": -1}, {"noise_hz": np.nan}, {"hot_pixels": 9}, {"seed": 0.5}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(OptionError, match=next(iter(setting))):
        Camera((4, 2), **setting)
