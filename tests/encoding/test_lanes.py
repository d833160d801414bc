import numpy as np
import pytest

from snnkit.encoding import area_resize, augment_lanes, parse
from snnkit.errors import DataError


def plain_resize(image, width, height):
    """Enlarge until the new pixels hold whole old ones, then take each one's mean."""
    large = image.repeat(height, 0).repeat(width, 1)
    return large.reshape(height, image.shape[0], width, image.shape[1]).mean((1, 3))


@pytest.mark.parametrize("size", [(6, 5), (7, 4), (24, 15), (1, 1)])
def test_area_resize_is_the_mean_of_the_area_covered(size):
    image = np.random.default_rng(0).random((15, 24))
    assert np.allclose(area_resize(image, size), plain_resize(image, *size), atol=1e-6)


def test_det_images_lose_300_rows_above_and_200_below():
    images = np.random.default_rng(0).random((2, 800, 1280), np.float32)
    expected = images[:, 300:600].reshape(2, 1, 20, 15, 80, 16).mean((3, 5))
    assert np.allclose(parse("det")(images), expected, atol=1e-6)


def test_one_lane_pixel_of_any_class_marks_its_cell_and_no_other():
    labels = np.zeros((1, 800, 1280), np.uint8)
    labels[0, [299, 300, 329, 330, 599, 600], [99, 0, 63, 64, 1279, 99]] = 1, 1, 4, 2, 255, 1
    masks = parse("det").masks(labels)
    assert masks.shape == (1, 10, 40)
    assert np.argwhere(masks[0]).tolist() == [[0, 0], [0, 1], [1, 2], [9, 39]]


def test_an_image_of_another_size_is_refused():
    with pytest.raises(DataError, match=r"\(720, 1280\)"):
        parse("det")(np.zeros((1, 720, 1280)))


def test_augmentation_moves_an_image_with_its_mask_within_the_bounds():
    mask = np.zeros((101, 161), np.uint8)
    mask[50, 30:131] = 3
    image, tilts, shifts = (mask[None] > 0).astype(np.float32), [], []
    for seed in range(40):
        moved, lanes = augment_lanes(image, mask, np.random.default_rng(seed), shift=15)
        again, _ = augment_lanes(image, mask, np.random.default_rng(seed), shift=15)
        assert np.array_equal(moved, again)
        assert np.array_equal(moved[0] > 0, lanes)
        y, x = np.nonzero(lanes)
        assert len(set(x)) == np.ptp(x) + 1, "the lane has gaps"
        assert abs(x.mean() - 80) < 1
        tilts.append(np.degrees(np.arctan(np.polyfit(x, y, 1)[0])))
        shifts.append(y.mean() - 50)
    assert -30.5 < min(tilts) < -20
    assert 20 < max(tilts) < 30.5
    assert -15.5 < min(shifts) < -10
    assert 10 < max(shifts) < 15.5
