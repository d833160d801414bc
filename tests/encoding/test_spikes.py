import hashlib
import math
from fractions import Fraction

import numpy as np
import pytest

from snnkit.encoding import FirstSpikeImage, IntervalImage, PoissonImage
from snnkit.errors import DataError, OptionError

SHAPE, STEPS = (2, 3, 4), 20
LOW, HIGH = (0, -8), (64, 8)
RNG = np.random.default_rng(0)
# Whole numbers in ranges that are powers of two, so that every intensity is exact. Some clip.
IMAGES = np.stack([RNG.integers(-4, 70, (6, 3, 4)), RNG.integers(-9, 10, (6, 3, 4))], axis=1)
KINDS = [PoissonImage, IntervalImage, FirstSpikeImage]


def intensities(image):
    return [
        min(max(Fraction(int(value) - low, high - low), 0), 1)
        for channel, low, high in zip(image, LOW, HIGH, strict=True)
        for value in channel.ravel()
    ]


def split_mix(state):
    while True:
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def poisson(image):
    levels = [int(value * 2**24) for value in intensities(image)]
    content = bytes(8) + b"".join(level.to_bytes(4, "little") for level in levels)
    draws = split_mix(int.from_bytes(hashlib.sha256(content).digest()[:8], "little"))
    return [[next(draws) >> 40 < level for level in levels] for _ in range(STEPS)]


def intervals(image):
    spikes = np.zeros((STEPS, image.size), bool)
    for pixel, value in enumerate(intensities(image)):
        time = Fraction(1, 2) / value if value else STEPS + 1
        while time <= STEPS:
            spikes[math.ceil(time) - 1, pixel] = True
            time += 1 / Fraction(value)
    return spikes


def first_spikes(image):
    delays = [round((1 - value) * STEPS) for value in intensities(image)]
    return [[step == delay for delay in delays] for step in range(STEPS)]


@pytest.mark.parametrize(
    ("kind", "plain"), [*zip(KINDS, [poisson, intervals, first_spikes], strict=True)]
)
def test_each_code_equals_a_loop_from_its_definition(kind, plain):
    spikes = kind(SHAPE, STEPS, LOW, HIGH)(IMAGES)
    assert (spikes.shape, spikes.dtype) == ((6, STEPS, *SHAPE), bool)
    assert np.array_equal(spikes.reshape(6, STEPS, -1), [plain(image) for image in IMAGES])


@pytest.mark.parametrize("kind", KINDS)
def test_spikes_depend_on_neither_batch_nor_layout_nor_threads(kind, monkeypatch):
    encoder = kind(SHAPE, STEPS, LOW, HIGH)
    whole = encoder(IMAGES)
    monkeypatch.setenv("SNNKIT_THREADS", "3")
    assert np.array_equal(encoder(IMAGES[::-1])[::-1], whole)
    assert np.array_equal(encoder(IMAGES[4:5].astype(float)), whole[4:5])
    assert np.array_equal(encoder(np.moveaxis(IMAGES, 1, 3).copy()), whole)
    assert encoder(IMAGES[:0]).shape == (0, STEPS, *SHAPE)


def test_poisson_spikes_come_at_the_intensity_and_independently():
    grey = np.full((2, 500), 0.25)
    grey[1, 0] = 0.3
    spikes, other_sample = PoissonImage((500,), 400)(grey)
    other_seed = PoissonImage((500,), 400, seed=1)(grey)[0]
    assert spikes.mean() == pytest.approx(0.25, abs=0.004)
    for other in (other_sample, other_seed, np.roll(spikes, 1, 0), np.roll(spikes, 1, 1)):
        assert abs(np.corrcoef(spikes.ravel(), other.ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_bad_settings_and_samples_are_refused(kind):
    with pytest.raises(OptionError, match="high must be above low"):
        kind(SHAPE, STEPS, (0, 1), 1)
    with pytest.raises(DataError, match="NaN"):
        kind((2,), STEPS)([[0, np.nan]])
