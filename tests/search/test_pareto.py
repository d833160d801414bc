"""Fronts and hypervolumes, against brute force on small whole numbers, where ties are common."""

from itertools import product

import numpy as np
import pytest

from snnkit.search.pareto import front, hypervolume

SIDE = 6


def cases(axes):
    rng = np.random.default_rng(axes)
    for count in rng.integers(1, 25, 20):
        maximise = rng.integers(2, size=axes).astype(bool).tolist()
        yield rng.integers(-1, SIDE + 2, (count, axes)), maximise


def no_worse(a, b, maximise):
    return all(x >= y if up else x <= y for x, y, up in zip(a, b, maximise, strict=True))


@pytest.mark.parametrize("axes", [1, 2, 3, 5])
def test_the_front_is_what_no_other_point_dominates(axes):
    for values, maximise in cases(axes):
        rows = values.tolist()
        expected = [
            index
            for index, row in enumerate(rows)
            if not any(other != row and no_worse(other, row, maximise) for other in rows)
        ]
        assert front(values, maximise) == expected


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_the_hypervolume_counts_the_dominated_cells(axes):
    for values, maximise in cases(axes):
        reference = [0 if up else SIDE for up in maximise]
        spans = [range(SIDE + 1) if up else range(-1, SIDE) for up in maximise]
        centres = np.array(list(product(*spans)))[:, None] + 0.5
        covered = np.where(maximise, values > centres, values < centres).all(axis=2).any(axis=1)
        assert hypervolume(values, maximise, reference) == covered.sum()


def test_no_points_and_missing_values_count_for_nothing():
    assert front([], [True, False]) == []
    assert hypervolume([], [True, False], [0, 9]) == 0
    values = [[np.nan, 0], [2, 5]]
    assert front(values, [True, False]) == [1]
    assert hypervolume(values, [True, False], [0, 9]) == 8
