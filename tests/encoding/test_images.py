import numpy as np
import pytest

from snnkit.encoding import GradedImage, fit_images
from snnkit.errors import DataError, OptionError

RGB = np.random.default_rng(0).random((5, 3, 4, 6), np.float32)
GREY = RGB[:, :1]


def test_spikes_follow_the_definition_at_every_step():
    mean, std = [0.5, 0.25, 0.0], [0.5, 2.0, 0.25]
    spikes = GradedImage((3, 4, 6), 2, 64, mean, std)(RGB)
    assert spikes.shape == (5, 2, 3, 4, 6)
    for n, t, c, y, x in np.ndindex(spikes.shape):
        assert spikes[n, t, c, y, x] == round((float(RGB[n, c, y, x]) - mean[c]) / std[c] * 64)


def test_steps_share_their_memory():
    assert GradedImage((3, 4, 6), 100, 64)(RGB).strides[1] == 0


def test_bytes_do_not_wrap():
    pixels = np.array([[0, 255]], np.uint8)
    assert GradedImage((2,), 1, 100, mean=128)(pixels).tolist() == [[[-12800, 12700]]]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (RGB.transpose(0, 2, 3, 1), RGB),
        (GREY[:, 0], GREY),
        (RGB[:, :, 0].transpose(0, 2, 1), RGB[:, :, :1]),
        (RGB[:, :, 0], RGB[:, :, :1]),
        (GREY.transpose(0, 2, 3, 1), GREY),
        (GREY.reshape(5, 24), GREY),
        (RGB, RGB.reshape(5, 72)),
    ],
)
def test_usual_layouts_are_fitted(given, expected):
    np.testing.assert_array_equal(fit_images(given, expected.shape[1:]), expected)


@pytest.mark.parametrize(
    "given", [RGB[0], RGB[:, :1], RGB.transpose(0, 1, 3, 2), RGB.reshape(5, 72), np.float32(1)]
)
def test_a_wrong_or_ambiguous_shape_is_refused(given):
    with pytest.raises(DataError, match=r"shape \(3, 4, 6\)"):
        fit_images(given, (3, 4, 6))


@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "NaN"), (-np.inf, "infinite"), (2.0**15, "not fit"), (-1e38, "not fit")],
)
def test_what_a_spike_cannot_hold_is_refused(value, cause):
    with pytest.raises(DataError, match=cause):
        GradedImage((2,), 1, 256)([[0, value]])


@pytest.mark.parametrize("settings", [{"std": 0}, {"mean": np.nan}, {"mean": (1, 2)}, {"scale": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        GradedImage((3, 4, 6), 1, **{"scale": 1, **settings})
