"""The vote and the mask, against their definitions."""

import numpy as np
import pytest

from snnkit.encoding import TimeBins
from snnkit.errors import DataError
from snnkit.events import Recording, make_events
from snnkit.model import Model
from snnkit.model.readouts import PixelMask, Sum, Vote
from snnkit.network import Dense, Graded, Input, Network, Population


def decide(readout, *windows):
    """Each window lists the pixels that fire: 0 to 2 count for class 0, and 3 for class 1."""
    bins = TimeBins(size=(4, 1), steps=1, held=len(windows))
    populations = [Population("in", bins.shape, Input()), Population("out", (2,), Graded())]
    network = Network(populations, [Dense("in", "out", [[1, 1, 1, 0] * 2, [0, 0, 0, 1] * 2])])
    x, t = np.array([(x, 1000 * i) for i, pixels in enumerate(windows) for x in pixels]).T
    recording = Recording.of(make_events(x=x, y=0, t=t, p=1), (4, 1))
    return Model(network, bins, readout).predict([recording]).item()


def test_a_majority_of_windows_outvotes_one_loud_one():
    assert decide(Sum(), [0, 1, 2], [3], [3]) == 0
    assert decide(Vote(), [0, 1, 2], [3], [3]) == 1
    assert decide(Vote(), [0], [3], [1]) == 0


def test_a_tied_vote_goes_to_the_later_class():
    assert decide(Vote(), [0, 1, 2], [3]) == 1


def lanes():
    rng = np.random.default_rng(0)
    masks = rng.random((6, 10, 40)) < 0.2
    return rng.binomial(30, np.where(masks, 0.5, 0.25)) / 30, masks


def test_a_mask_scores_each_images_intersection_over_union():
    values, masks = lanes()
    readout = PixelMask(threshold=0.4)
    pixels = [[set(np.flatnonzero(image)) for image in batch] for batch in (values > 0.4, masks)]
    expected = [len(a & b) / len(a | b) for a, b in zip(*pixels, strict=True)]
    assert readout.score(readout.decide(values), masks).tolist() == expected
    assert readout.score(masks & False, masks & False).tolist() == [1] * 6


def test_the_threshold_is_the_mean_of_each_images_best_by_f_measure():
    def f_measure(marked, mask):
        precision, recall = mask[marked].mean(), marked[mask].mean()
        return 2 * precision * recall / (precision + recall)

    values, masks = lanes()
    levels = (np.arange(5, 16) + 0.5) / 30
    best = [
        max(levels, key=lambda level: f_measure(image > level, mask))
        for image, mask in zip(values, masks, strict=True)
    ]
    assert PixelMask().fitted(values, masks).threshold == pytest.approx(np.mean(best), abs=0.005)


def test_masks_of_another_shape_are_refused():
    with pytest.raises(DataError, match=r"shape \(10, 40\), but the labels have shape \(10, 20\)"):
        PixelMask().score(lanes()[1], lanes()[1][..., :20])
