import numpy as np
import pytest

from snnkit.datasets.simulator.drawing import box, paint, paint_band, placed, stroke


@pytest.mark.parametrize(
    ("shapes", "area"),
    [
        (box([0], 0, 20, 9, 1), 180),
        (box([0], 0, 30, 4, 1, angle=0.7), 120),
        (box([0], 0, 20, 20, 1, rounding=1), 100 * np.pi),
        (stroke([-6 + 8j], 6 - 8j, 6, 1), 120 + 9 * np.pi),
    ],
)
def test_a_shape_covers_its_area_about_a_centre_between_pixels(shapes, area):
    image = paint(np.zeros((80, 90), np.float32), placed(shapes, 44.3 + 38.8j, 2))
    y, x = np.indices(image.shape)
    assert image.sum() == pytest.approx(4 * area, rel=0.01)
    assert np.average(x + 1j * y, weights=image) == pytest.approx(44.3 + 38.8j, abs=0.03)


def test_nothing_is_painted_beyond_the_edges():
    around = np.zeros((30, 10), np.float32)
    paint(around[10:20], box([5, -40, 50], 5, 25, 25, 1))
    paint_band(around[10:20], 0, np.full(10, -30.0), np.full(10, 30.0), np.ones(10))
    assert np.array_equal(around, np.repeat([0, 2, 0], 100).reshape(30, 10))
