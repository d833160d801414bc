import copy

import numpy as np
import pytest
from lava_agreement import differences
from random_networks import random_input, random_network

import snnkit
from snnkit.attacks.faults.bits import flipped, flipped_network
from snnkit.engine import Engine
from snnkit.errors import OptionError
from snnkit.model.model import bare
from snnkit.network import Dense, Graded, Input, Network, Population


def row_of(weights, exp=0):
    ends = [Population("in", (len(weights),), Input(True)), Population("out", (1,), Graded(False))]
    return Network(ends, [Dense("in", "out", [weights], weight_exp=exp)])


def by_hand(weight, bit, sign):
    digits = list(f"{abs(weight) if sign else weight // 2 % 256:08b}")
    digits[7 - bit] = "10"[int(digits[7 - bit])]
    byte = int("".join(digits), 2)
    return sign * byte if sign else 2 * (byte - 256 * (byte > 127))


@pytest.mark.parametrize(
    ("weights", "sign"), [(range(-256, 256, 2), 0), (range(256), 1), (range(-255, 1), -1)]
)
def test_each_bit_of_each_weight_flips_as_in_a_plain_loop(weights, sign):
    for bit in range(8):
        network = flipped_network(row_of(list(weights)), [(0, i, bit) for i in range(256)])
        assert network.connections[0].weights[0].tolist() == [
            by_hand(w, bit, sign) for w in weights
        ]


@pytest.mark.parametrize("exp", [-3, 0, 7])
@pytest.mark.parametrize(("weights", "after"), [([-256, 2], [-256, -254]), ([-6, 2], [-6, -254])])
def test_a_flip_may_leave_a_mixed_connection_with_one_sign(weights, after, exp):
    network = flipped_network(row_of(weights, exp), [(0, 1, 7)])
    spikes = np.random.default_rng(0).integers(-50, 50, (1, 20, 2))
    expected = np.floor(spikes @ after * 2.0**exp)
    np.testing.assert_array_equal(Engine(network).run(spikes).output[..., 0], expected)


@pytest.mark.parametrize(
    ("flips", "cause"),
    [
        ([(1, 0, 0)], "connection 1: the network has connections 0 to 0"),
        ([(0, -1, 0)], "weight -1: Dense 'in' -> 'out' has weights 0 to 1"),
        ([(0, 0, 8)], "bit 8: a weight has bits 0 to 7"),
        ([(0, 0.5, 0)], "three whole numbers"),
        ([(0, 0), (0, 0), (0, 0)], "three whole numbers"),
        ([(0, 0, 0), (0,)], "three whole numbers"),
    ],
)
def test_a_bad_flip_is_named(flips, cause):
    with pytest.raises(OptionError, match=cause):
        flipped_network(row_of([2, -2]), flips)


def test_no_flip_and_the_same_flip_twice_change_nothing():
    network = row_of([2, -2])
    assert flipped_network(network, []) == network == flipped_network(network, [(0, 1, 7)] * 2)


def test_a_flipped_model_saves_and_runs_on_lava_and_the_original_is_unaltered(tmp_path):
    model = bare(random_network(6), {"steps": 12})
    before, spikes = copy.deepcopy(model), random_input(model.network, 6, batch=1)
    flips = [(i, w, 7) for i, c in enumerate(model.network.connections) for w in range(4)]
    (faulty := flipped(model, flips)).save(tmp_path / "flipped.h5")
    loaded = snnkit.load(tmp_path / "flipped.h5")
    assert loaded == faulty != model == before
    assert not differences(loaded.network, spikes, [5])


def test_a_flipped_model_does_not_claim_the_accuracy_of_its_original():
    facts = {"steps": 1, "accuracy": 0.99}
    once = flipped(bare(row_of([2, -4]), facts), iter([(0, 0, 1), (0, 1, 1)]))
    assert flipped(once, [(0, 0, 2)]).provenance == {"steps": 1, "flips": 3, "before_flips": facts}
