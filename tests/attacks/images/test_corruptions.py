"""The attacks without a gradient equal their definitions, on any size, layout and range."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from snnkit.attacks import Harness, Victim, parse
from snnkit.attacks.images.pixels import Pixels
from snnkit.encoding import GradedImage
from snnkit.errors import OptionError
from snnkit.model import Model, Sum
from snnkit.network import Dense, Graded, Input, Network, Population

DRAWN = ["noise", "window-noise", "rotate", "shift", "zoom", "rain:pattern=none,density=0.1"]
ALL = [*DRAWN, "noise:kind=uniform", "rain", "snow", "hail:density=0.2", "imperceptible"]


def victim(shape, low=(0.0,), high=(1.0,)):
    weights = 2 * np.random.default_rng(0).integers(-100, 100, (3, math.prod(shape)))
    network = Network(
        [Population("in", shape, Input(graded=True)), Population("out", (3,), Graded(relu=False))],
        [Dense("in", "out", weights)],
    )
    model = Model(network, GradedImage(shape, 1, 255 / max(high)), Sum(1.0))
    return Victim(model, Pixels(shape, low, high))


def picture(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def corrupted(spec, image, seed=0):
    return parse(spec).corrupted(image, np.random.default_rng(seed))


@pytest.mark.parametrize("spec", ALL)
@pytest.mark.parametrize(
    "layout",
    [
        ((1, 12, 15), (0.0,), (1.0,)),
        ((3, 11, 9), (-2.0, -1.0, 0.0), (2.0, 1.0, 3.0)),
        ((9, 11, 3), (0.0,), (255.0,)),
        ((144,), (-1.0,), (1.0,)),
    ],
)
def test_each_stays_in_range_repeats_and_leaves_its_input_alone(spec, layout):
    harness, attack = Harness(victim(*layout)), parse(spec)
    pixels = harness.victim.pixels
    clean = pixels.raw(picture(pixels.planes))
    clean.setflags(write=False)
    attempt = harness.attempt(attack, clean)
    low, high = pixels.bounds
    assert attempt.sample.shape == clean.shape
    assert ((low <= attempt.sample) & (attempt.sample <= high)).all()
    assert attempt.changes.l0 > 0
    assert (attempt.queries > 0) == (spec == "imperceptible")
    assert np.array_equal(harness.attempt(parse(str(attack)), clean).sample, attempt.sample)
    reseeded = Harness(harness.victim, seed=1).attempt(attack, clean).sample
    assert np.array_equal(reseeded, attempt.sample) == (spec not in [*DRAWN, "noise:kind=uniform"])


@pytest.mark.parametrize("spec", ALL)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 7), (2, 3, 2), (1, 8, 8)])
def test_each_keeps_to_eps_even_on_the_smallest_images(spec, shape):
    clean = picture(shape)
    attack = parse(spec + ("," if ":" in spec else ":") + "eps=0.05")
    assert abs(Harness(victim(shape)).attempt(attack, clean).sample - clean).max() <= 0.05 + 1e-7


@pytest.mark.parametrize(
    ("kind", "law"), [("normal", stats.norm(0, 0.1)), ("uniform", stats.uniform(-0.1, 0.2))]
)
def test_noise_follows_its_law(kind, law):
    noise = corrupted(f"noise:kind={kind},magnitude=0.1", np.zeros((3, 50, 50), np.float32))
    assert stats.kstest(noise.ravel(), law.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("at", "rows", "columns"),
    [("none", (4, 9), (3, 7)), ("0x0", (0, 5), (0, 4)), ("8x1", (1, 6), (8, 10))],
)
def test_window_noise_changes_its_window_and_not_one_bit_else(at, rows, columns):
    clean = picture((3, 13, 10)) * 3 + 0.1
    harness = Harness(victim(clean.shape, (-0.7,), (4.1,)))
    window = np.zeros(clean.shape, bool)
    window[:, slice(*rows), slice(*columns)] = True
    noisy = harness.attempt(parse(f"window-noise:at={at}"), clean).sample
    assert np.array_equal(noisy != clean, window)


@pytest.mark.parametrize("seed", range(4))
def test_rotate_and_zoom_equal_pillow(seed):
    image = np.pad(picture((3, 14, 20)), ((0, 0), (3, 3), (3, 3)))  # the two differ at the edges
    planes = [Image.fromarray(plane) for plane in image]
    angle = np.random.default_rng(seed).uniform(-20, 20)
    turned = [plane.rotate(angle, Image.BILINEAR) for plane in planes]
    assert np.allclose(corrupted("rotate", image, seed), turned, atol=1e-5)
    tall, wide = np.random.default_rng(seed).uniform(0.8, 1.2, 2)
    back = 1 / wide, 0, 13 - 13 / wide, 0, 1 / tall, 10 - 10 / tall
    zoomed = [plane.transform(plane.size, Image.AFFINE, back, Image.BILINEAR) for plane in planes]
    assert np.allclose(corrupted("zoom", image, seed), zoomed, atol=1e-5)


def test_shift_moves_a_tenth_to_a_quarter_in_all_eight_directions():
    image, moves = picture((1, 20, 40)), set()
    image[0, 10, 20] = 2
    for seed in range(200):
        shifted = corrupted("shift", image, seed)[0]
        down, right = np.argwhere(shifted == 2)[0] - (10, 20)
        assert np.array_equal(shifted, Image.fromarray(image[0]).rotate(0, translate=(right, down)))
        moves.add((down, right))
    assert len({tuple(np.sign(move)) for move in moves if any(move)}) == 8
    assert (0, 0) not in moves
    assert {abs(down) for down, _ in moves} == {0, *range(2, 6)}
    assert {abs(right) for _, right in moves} == {0, *range(4, 11)}


def snow(length, height):
    for j in range(0, height - 1, 2):
        outer = j < height / 3 - 1 or j > 2 * height / 3 - 1
        yield from ((i, j + 1) for i in range(0, length - 1, 6 if outer and j % 4 else 3))


def hail(length, height):
    draws = np.random.default_rng(0).random((height, length))
    for x, y, i, j in itertools.product(range(length - 3), range(height - 3), range(4), range(4)):
        if draws[y, x] < 0.02 and ((i == j and i < 2) or i + j == 3 or (i == 2 and j != 2)):
            yield x + i, y + j


def rain(length, height):
    rng = np.random.default_rng(0)
    draws, kinds = rng.random((height, length)), rng.integers(6, size=(height, length))
    for x, y in itertools.product(range(length - 2), range(height - 2)):
        below = x + y < (height + length) / 4 or length - x + y < (height + length) / 4
        if (y == 0 and x % 3 == 0) or (below and draws[y, x] < 0.12):
            yield from ((x + i, y + j) for i in range(3) for j in range(3) if i + j in (0, 2, 4))
        if not below and draws[y, x] < 0.03:
            if kinds[y, x] == 1:
                yield from ((x + i, y + j) for i in range(2) for j in range(2) if i + j == 1)
            elif kinds[y, x] == 2:
                yield from ((x, y + 2 * j) for j in range(2))
            else:
                yield from ((x, y + j) for j in range(kinds[y, x] or 2))


@pytest.mark.parametrize(("length", "height"), [(32, 32), (28, 28), (61, 21), (17, 45)])
@pytest.mark.parametrize(
    ("dots", "colour"), [(rain, (208, 209, 214)), (snow, (249, 242, 242)), (hail, (249, 242, 242))]
)
def test_weather_equals_the_thesis_algorithms(dots, colour, length, height):
    expected = Image.new("RGB", (length, height), (9, 9, 9))
    for x, y in dots(length, height):
        if y < height:
            expected.putpixel((x, height - 1 - y), colour)
    in_colour, in_grey = (
        corrupted(dots.__name__, np.full((n, height, length), 9 / 255)) * 255 for n in (3, 1)
    )
    assert np.array_equal(np.rint(in_colour).transpose(1, 2, 0), expected)
    assert np.array_equal(np.rint(in_grey[0]), expected.convert("L"))


@pytest.mark.parametrize("name", ["rain", "snow", "hail"])
def test_weather_grows_with_the_image(name):
    small, large = (corrupted(name, np.zeros((1, side, side))) for side in (32, 224))
    assert np.array_equal(large, np.kron(small, np.ones((7, 7))))


def deviations(image, left, top, side):
    """Equation 7.1, by place."""
    found = {}
    for c, i, j in np.ndindex(len(image), side, side):
        area = image[c, top : top + side, left : left + side].astype(float)
        spread = ((area - area.mean()) ** 2).sum() - (area[i, j] - area.mean()) ** 2
        found[c, top + i, left + j] = math.sqrt(spread / side**2)
    return found


def distance(clean, changed, sd):
    return sum(abs(float(changed[p]) - float(clean[p])) / sd[p] for p in sd)


def algorithm_23(model, clean, label, sd, most):
    def gap(image):
        values = model.values([image])[0]
        return np.delete(values, label).max() - values[label]

    def moved(image, place, step):
        image = image.copy()
        image[place] = np.clip(image[place] + np.float32(step), 0, 1)
        return image

    seen = [clean]
    while distance(clean, image := seen[-1], sd) <= most:
        now, ranked = gap(image), []
        for place in sd:
            plus, minus = (gap(moved(image, place, step)) for step in (0.1, -0.1))
            step = -0.1 if minus > plus else 0.1
            ranked.append(((max(plus, minus) - now) * sd[place], place, step))
        for _, place, step in sorted(ranked, reverse=True)[:4]:
            image = moved(image, place, step)
        seen.append(image)
    return max(seen[:-1], key=gap)


@pytest.mark.parametrize("channels", [1, 3])
def test_imperceptible_equals_algorithm_23(channels):
    clean = picture((channels, 8, 9))
    model, sd = victim(clean.shape), deviations(clean, 3, 1, 4)
    attack = parse("imperceptible:window=4x4,at=3x1,pixels=4,distance=8")
    found = Harness(model).attempt(attack, clean, 1).sample
    assert np.array_equal(found, algorithm_23(model, clean, 1, sd, 8))
    assert 6 < distance(clean, found, sd) <= 8


@pytest.mark.parametrize("side", [3, 4])
@pytest.mark.parametrize("most", [0, 0.001, 5])
def test_any_proposal_is_held_to_the_central_window_and_the_distance(side, most):
    clean = picture((3, 9, 12)) + 100
    sd = deviations(clean, 4, (9 - side) // 2, side)
    attack = parse(f"imperceptible:window={side}x{side},distance={most}")
    pixels = Pixels(clean.shape, (100.0,), (101.0,))
    held, _ = attack.enforce(clean, picture(clean.shape, 1) + 100, pixels)
    assert set(map(tuple, np.argwhere(held != clean))) <= set(sd)
    assert most - 0.01 < distance(clean, held, sd) <= most


def test_imperceptible_keeps_to_the_levels_of_an_image_file():
    pixels = Pixels((1, 8, 8), high=(255.0,), levels=255)
    clean = np.rint(picture(pixels.shape) * 255)
    harness = Harness(Victim(victim(pixels.shape, high=(255.0,)).model, pixels))
    attack = parse("imperceptible:window=4x4,pixels=2,distance=5")
    cut, _ = attack.enforce(clean, 255 - clean, pixels)
    for held in (cut, harness.attempt(attack, clean).sample):
        assert np.allclose(held, np.rint(held), atol=1e-3)
        assert 4 < distance(clean, held, deviations(clean, 2, 2, 4)) <= 5


def test_a_flat_image_hides_nothing():
    clean = np.full((1, 8, 8), 0.3, np.float32)
    assert Harness(victim(clean.shape)).attempt(parse("imperceptible"), clean).changes.l0 == 0
    assert parse("imperceptible").enforce(clean, clean + 0.1)[1].l0 == 0


@pytest.mark.parametrize("queries", [52, 150, 400])
def test_imperceptible_keeps_to_its_queries(queries):
    attack = parse(f"imperceptible:window=5x5,distance=1000,pixels=2,queries={queries}")
    attempt = Harness(victim((1, 8, 8))).attempt(attack, picture((1, 8, 8)))
    assert queries - 51 < attempt.queries <= queries
    assert attempt.changes.l0


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("noise:magnitude=30", "magnitude must be from 0 to 1"),
        ("noise:at=1x1", "at needs a window"),
        ("noise:window=0x3", "window must be two whole numbers"),
        ("window-noise:at=8x0", "outside an image of 8x8"),
        ("rotate:degrees=-5", "degrees must be"),
        ("zoom:least=0", "least must be"),
        ("shift:least=0.5", "least must be from 0 to 0.25"),
        ("hail:density=2", "density must be"),
        ("rain:pattern=-1", "pattern must be"),
        ("snow:size=0", "size must be"),
        ("imperceptible:distance=-1", "distance must be"),
        ("imperceptible:window=5x5,queries=51", "up to 52 queries"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(spec, cause):
    with pytest.raises(OptionError, match=cause):
        Harness(victim((1, 8, 8))).attempt(parse(spec), picture((1, 8, 8)))


def test_the_catalogue_loads_neither_torch_nor_foolbox():
    code = "import snnkit.attacks.catalogue, sys; assert not {'torch', 'foolbox'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
