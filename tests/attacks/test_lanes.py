"""A lane model, which takes images, as a victim of attacks on events."""

import numpy as np
import pytest

from snnkit.attacks import Victim, lanes
from snnkit.attacks.changes import edited
from snnkit.datasets.simulator.lanes import grey_frame
from snnkit.encoding import Framed, LaneFrames, PoissonImage
from snnkit.errors import DataError
from snnkit.events import Recording, make_events
from snnkit.model import Model, PixelMask
from snnkit.network import Dense, Graded, Input, Network, Population

FRAMES = LaneFrames(size=(64, 40), top=15, bottom=10, resize=(8, 2), mask_size=(8, 2))


@pytest.fixture(scope="module")
def model():
    populations = [Population("in", (1, 2, 8), Input()), Population("out", (2, 8), Graded())]
    network = Network(populations, [Dense("in", "out", 2 * np.eye(16))])
    encoder = Framed.of(FRAMES, PoissonImage(FRAMES.shape, 30))
    return Model(network, encoder, PixelMask(threshold=30, labels=FRAMES))


def drive(seed=0, count=900, duration_us=30_000):
    rng = np.random.default_rng(seed)
    columns = (rng.integers(top, size=count) for top in (64, 40, duration_us, 2))
    return Recording.of(make_events(*columns), (64, 40), 0, duration_us)


def test_an_image_of_any_grey_levels_comes_back_exactly(model):
    images = np.random.default_rng(0).random((3, 1, 40, 64), np.float32) ** 4
    victim = Victim(model)
    views = [victim.subject(image) for image in images]
    assert np.array_equal(victim.values(views), model.outputs(images))
    assert np.array_equal(lanes.framer_of(victim.model).put_back(images[0], views[0]), images[0])


def test_each_event_gained_or_lost_is_a_third_of_white(model):
    image = np.zeros((1, 40, 64), np.float32)
    image[0, 15, :5] = np.float32([100, 100, 100, 200, 7]) / 255
    view = Victim(model).subject(image)
    assert np.bincount(view.events["x"]).tolist() == [2, 2, 2, 3, 1]
    x, first = view.events["x"], view.events["t"] < 10_000
    keep = (x != 0) & ~((x == 1) & first)
    changed = edited(view, make_events([2, 3, 5], 0, 0, 0), keep)
    assert np.rint(255 * lanes.rendered(changed)[0, :7]).tolist() == [0, 15, 185, 255, 7, 85, 0]


def test_a_recording_is_drawn_as_deploy_draws_it(model):
    victim, whole = Victim(model), drive()
    view, grey = victim.subject(whole), grey_frame(whole) / np.float32(255)
    assert view.size == (64, 15)
    assert np.array_equal(victim.values([view]), model.outputs(grey[None, None]))
    back = lanes.framer_of(victim.model).put_back(whole, view)
    assert sorted(back.events.tolist()) == sorted(whole.events.tolist())


@pytest.mark.parametrize(
    ("sample", "cause"),
    [(drive(duration_us=60_000), "one frame"), (np.full((1, 40, 64), 85), "from 0 to 1")],
)
def test_what_is_no_lane_frame_is_refused(model, sample, cause):
    with pytest.raises(DataError, match=cause):
        Victim(model).subject(sample)
