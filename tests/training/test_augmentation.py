"""Each kind of augmentation does what it says, and nothing else."""

import numpy as np
import pytest

from snnkit.encoding import TimeBins
from snnkit.events import Recording, make_events
from snnkit.training.augmentation import Augmentation

SIZE = (40, 40)
BINS = TimeBins(size=SIZE, steps=100)
_x, _y, _p = np.random.default_rng(0).integers([[12], [12], [0]], [[28], [28], [2]], (3, 2000))
SAMPLE = Recording.of(make_events(x=_x, y=_y, t=5000 + np.arange(2000) * 50, p=_p), SIZE)
GIVEN = SAMPLE.events


def drawn(stage=BINS, extent=SIZE, **amounts):
    rng, augment = np.random.default_rng(1), Augmentation(**amounts)
    return [augment.recording(SAMPLE, extent, stage, rng) for _ in range(40)]


def linear_map(events):
    """The `[2, 2]` that best takes the given pixels to these, whatever the shift."""
    before = np.column_stack([_x, _y, np.ones(len(_x))])
    return np.linalg.lstsq(before, np.column_stack([events["x"], events["y"]]), None)[0][:2].T


@pytest.mark.parametrize("more", [{}, {"nearest": True}, {"nearest": True, "offset_us": 40_000}])
def test_by_default_the_spikes_are_unchanged(more):
    bins = TimeBins(size=SIZE, steps=10, **more)
    assert np.array_equal(bins(bins.windows(drawn(bins)[0])), bins(bins.windows(SAMPLE)))


def test_flip_mirrors_within_the_extent_and_invert_swaps_polarities():
    changed = [r.events for r in drawn(extent=(30, 40), flip=True, invert=True)]
    assert {tuple(e["x"]) for e in changed} == {tuple(_x), tuple(29 - _x)}
    assert {tuple(e["p"]) for e in changed} == {tuple(_p), tuple(1 - _p)}
    assert {tuple(e["y"]) for e in changed} == {tuple(_y)}


def test_shift_moves_all_events_alike_and_drops_those_that_leave():
    assert {tuple(set(r.events["x"] - _x)) for r in drawn(shift=2)} == {(d,) for d in range(-2, 3)}
    far = [r.events for r in drawn(shift=25)]
    assert min(map(len, far)) < len(GIVEN)
    assert all((events["x"] < 40).all() and (events["y"] < 40).all() for events in far)


def test_rotate_zoom_and_stretch_keep_to_their_amounts():
    def reaches(values, most):
        return 0.7 * most < min(-min(values), max(values)) <= np.abs(values).max() < 1.1 * most

    turned = [linear_map(r.events) for r in drawn(rotate=20)]
    assert reaches([np.degrees(np.arctan2(m[1, 0], m[0, 0])) for m in turned], 20)
    assert reaches([np.log(linear_map(r.events)[0, 0]) for r in drawn(zoom=0.3)], 0.3)
    stretched = [linear_map(r.events) for r in drawn(stretch=0.3)]
    assert reaches([np.log(m[0, 0] / m[1, 1]) for m in stretched], 0.3)


def test_with_corner_zoom_scales_from_the_top_left():
    for events in (r.events for r in drawn(zoom=0.3, corner=True)):
        assert (events["x"] + 0.5).mean() / (_x + 0.5).mean() == pytest.approx(
            linear_map(events)[0, 0], abs=0.02
        )


def test_drop_leaves_out_up_to_its_share():
    kept = [len(r.events) / len(GIVEN) for r in drawn(drop=0.4)]
    assert 0.55 < min(kept) < 0.7 < 0.95 < max(kept)


def test_a_window_is_any_whole_stretch_of_the_recording():
    whole, starts = GIVEN["x"].tobytes(), set()
    for events in (r.events for r in drawn(TimeBins(size=SIZE, steps=10), window=True)):
        assert len(events) == 200
        assert 0 <= events["t"][0] < events["t"][-1] < 10_000
        starts.add(whole.index(events["x"].tobytes()) / len(whole))
    assert min(starts) < 0.1 < 0.8 < max(starts)


def test_speed_scales_time():
    rates = np.log([50 / np.diff(r.events["t"]).mean() for r in drawn(speed=0.2)])
    assert 0.15 < min(-rates.min(), rates.max()) <= np.abs(rates).max() < 0.201


def test_an_image_moves_as_its_events_do():
    def counted(events):
        return np.histogram2d(events["y"], events["x"], 40, [(0, 40)] * 2)[0][None]

    augment = Augmentation(flip=True, shift=5)
    for seed in range(8):
        matrix = augment._matrix(SIZE, np.random.default_rng(seed))
        x, y = matrix @ [_x + 0.5, _y + 0.5, np.ones(len(_x))]
        moved = augment.image(counted(GIVEN), np.random.default_rng(seed))
        assert np.allclose(moved, counted({"x": x, "y": y}))
