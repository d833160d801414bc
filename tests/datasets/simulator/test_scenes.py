import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifierCV, RidgeCV

from snnkit.datasets.formats import read_recording
from snnkit.datasets.simulator import car, gesture, lane_image, lane_mask, lane_recording, simulated
from snnkit.errors import OptionError
from snnkit.events import Recording


@pytest.mark.parametrize(
    ("make", "size", "duration_us"),
    [
        (gesture, (128, 128), 1_500_000),
        (car, (120, 100), 100_000),
        (lane_recording, (1280, 800), 30_000),
    ],
)
def test_a_sample_depends_on_seed_split_and_index_alone(make, size, duration_us):
    sample = make(3, "train", 1)
    assert sample == Recording.of(sample.events, size, 0, duration_us)
    assert sample not in [make(3, "test", 1), make(3, "train", 2), make(25, "train", 1)]
    assert sample == make(3, "train", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scene": "boats"}, "gestures, cars, lanes"),
        ({"samples": 0}, "samples"),
        ({"samples": 10**9}, "at most"),
        ({"split": "dev"}, "split"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_bad_argument_is_named_at_once(arguments, message):
    with pytest.raises(OptionError, match=message):
        simulated(**{"scene": "cars", "samples": 2, **arguments})


def turn(recording):
    """Positive if the events' centre goes clockwise in the image."""
    events = recording.events
    bins = events["t"] // 50_000
    x, y = (np.bincount(bins, events[name]) / np.bincount(bins) for name in "xy")
    centre = x - x.mean() + 1j * (y - y.mean())
    return (centre[1:] * centre[:-1].conj()).imag.sum()


@pytest.mark.parametrize("trial", range(3))
def test_arms_turn_as_the_person_sees_it_and_on_their_side(trial):
    clips = [gesture(11 * trial + label) for label in range(7)]
    assert [np.sign(turn(clip)) for clip in clips[3:]] == [-1, 1, -1, 1]
    across = np.array([clip.events["x"].mean() for clip in clips])
    assert across[[1, 3, 4]].max() < across[0] < across[[2, 5, 6]].min()


def test_arms_turn_as_in_real_clips(real_data):
    for label in range(3, 7):
        real = read_recording(real_data(f"dvsgesture/slayer_clips/{label + 1}.bs2"))
        assert turn(real) * turn(gesture(label)) > 0


def test_cars_are_as_busy_as_n_cars_throughout_and_in_both_classes():
    counts = np.array([np.bincount(car(i).events["t"] // 10_000) for i in range(200)])
    for medians in (np.median(counts[0::2], 0), np.median(counts[1::2], 0)):
        assert medians == pytest.approx([250] * 10, rel=0.35)


def binned(recording, cell, bin_us):
    events = recording.events
    where = events["t"] // bin_us, events["p"], events["y"] // cell, events["x"] // cell
    shape = recording.duration_us // bin_us, 2, 128 // cell, 128 // cell
    return np.log1p(np.bincount(np.ravel_multi_index(where, shape), minlength=np.prod(shape)))


@pytest.mark.parametrize(
    ("scene", "count", "cell", "bin_us", "floor", "ceiling"),
    [("cars", 800, 4, 100_000, 0.5, 0.8), ("gestures", 220, 8, 500_000, 0.3, 0.8)],
)
def test_a_linear_model_learns_something_but_not_all(scene, count, cell, bin_us, floor, ceiling):
    data = simulated(scene, count)
    x, y = [binned(sample, cell, bin_us) for sample in data.samples()], data.labels
    cut = count * 3 // 4
    model = RidgeClassifierCV(10.0 ** np.arange(6)).fit(x[:cut], y[:cut])
    assert floor < model.score(x[cut:], y[cut:]) < ceiling


def test_neither_the_mean_mask_nor_a_linear_model_finds_the_lanes():
    x = np.array([lane_image(i)[300:600].reshape(20, 15, 80, 16).mean((1, 3)) for i in range(80)])
    y = np.array([lane_mask(i)[300:600].reshape(10, 30, 40, 32).any((1, 3)) for i in range(80)])
    x, y = np.sqrt(x).reshape(80, -1), y.reshape(80, -1)

    def best_iou(scores):
        masks = (scores > threshold for threshold in np.arange(0.1, 0.7, 0.05))
        return max((mask & y[60:]).sum() / (mask | y[60:]).sum() for mask in masks)

    linear = RidgeCV(10.0 ** np.arange(6)).fit(x[:60], y[:60] * 1.0).predict(x[60:])
    assert best_iou(y[:60].mean(0)) < min(0.4, best_iou(linear))
    assert best_iou(linear) < 0.6


@pytest.mark.parametrize("index", range(3))
def test_a_lane_image_counts_its_events_and_its_mask_numbers_lines_from_the_left(index):
    events, counts = lane_recording(index).events, np.zeros((800, 1280))
    np.add.at(counts, (events["y"], events["x"]), 1)
    assert np.array_equal(lane_image(index), 85 * np.minimum(counts, 3))
    mask = lane_mask(index)
    assert {0, 2, 3} <= set(np.unique(mask)) <= {0, 1, 2, 3, 4}
    assert all((np.diff(row[row > 0].astype(int)) >= 0).all() for row in mask[400:])
    assert counts[300:][mask[300:] > 0].mean() > 2 * counts[300:][mask[300:] == 0].mean()
