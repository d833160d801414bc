import numpy as np
import pytest
from scipy import stats

from snnkit.attacks.scores import Scores, estimate


@pytest.mark.parametrize(("right", "count"), [(0, 1), (0, 20), (7, 20), (181, 200), (200, 200)])
def test_an_accuracy_has_wilsons_interval(right, count):
    wanted = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert estimate(1.0 * (np.arange(count) < right)) == pytest.approx((right / count, *wanted))


def test_a_mean_iou_has_the_bootstraps_interval():
    scores = np.random.default_rng(1).beta(2, 5, 60)
    wanted = stats.bootstrap([scores], np.mean, method="percentile", random_state=0)
    assert estimate(scores)[1:] == pytest.approx(wanted.confidence_interval, abs=0.004)


def test_the_worst_case_is_taken_sample_by_sample():
    values = np.array([[[1, 1, 1, 0]], [[0, 1, 1, 1]], [[1, 0, 1, 1]]], float)
    scores = Scores(("clean", "a", "b"), ("none",), values).with_worst_case()
    assert [scores[row, "none"].mean for row in scores.rows] == [0.75, 0.75, 0.75, 0.25]
