import json
import math
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import snnkit
from snnkit.cli.compress import compress as command
from snnkit.deploy.mapping import map_cores
from snnkit.deploy.neurobench import static_metrics
from snnkit.encoding import RawGradedSpikes
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.model import Model
from snnkit.model.readouts import PixelMask, Values
from snnkit.network import LIF, Conv, Dense, Graded, Input, Network, Population
from snnkit.search.compression import BudgetError, compress
from snnkit.search.compression.budget import Budget
from snnkit.search.compression.rounding import SCHEMES, with_feedback


def weights(rng, *shape):
    return 2 * rng.normal(0, 30, shape).round().clip(-127, 127)


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    populations = [
        Population("in", (1, 6, 6), Input(graded=True)),
        Population("conv", (6, 4, 4), Graded(bias=rng.integers(-9, 9, (6, 1, 1)))),
        Population("pool", (6, 2, 2), Graded()),
        Population("hidden", (64,), Graded()),
        Population("out", (3,), Graded(relu=False)),
    ]
    last = weights(rng, 3, 64)
    connections = [
        Conv("in", "conv", weights(rng, 6, 1, 3, 3), weight_exp=-7),
        Conv("conv", "pool", np.ones((6, 1, 2, 2)), stride=2, groups=6),
        Dense("pool", "hidden", weights(rng, 64, 24), weight_exp=-8),
        Dense("hidden", "out", last, weight_exp=-8),
    ]
    return Model(Network(populations, connections), RawGradedSpikes((1, 6, 6), 1))


def samples(model, count, seed):
    """Noisy copies of 30 patterns, labelled as the model labels the patterns."""
    patterns = np.random.default_rng(1).integers(-200, 200, (30, 1, 1, 6, 6))
    rng = np.random.default_rng(seed)
    which = rng.integers(30, size=count)
    noise = rng.integers(-60, 60, (count, 1, 1, 6, 6))
    return (patterns[which] + noise).astype(np.int32), model.predict(patterns)[which]


@pytest.fixture(scope="module")
def data(model):
    return samples(model, 3000, 2)


@pytest.fixture(scope="module")
def smallest(model, data):
    return compress(model, data, tolerance=2)


def test_truncation_and_nearest_match_their_definitions():
    values = np.arange(-40, 40) / 8
    assert SCHEMES["truncate"](values, None).tolist() == [math.floor(v) for v in values]
    assert SCHEMES["nearest"](values, None).tolist() == [round(v) for v in values.tolist()]


def test_stochastic_rounding_is_unbiased():
    values = np.tile([-1.7, 0.25, 3.0], (20_000, 1))
    rounded = SCHEMES["stochastic"](values, np.random.default_rng(0))
    assert np.abs(rounded - values).max() < 1
    assert rounded.mean(axis=0) == pytest.approx(values[0], abs=0.01)


def test_feedback_matches_a_plain_loop():
    rng = np.random.default_rng(0)
    values, shares = rng.normal(0, 3, (9, 4)), rng.normal(0, 0.3, (9, 9))
    expected = values.copy()
    for i in range(9):
        error = np.rint(expected[i]) - expected[i]
        expected[i] += error
        for j in range(i + 1, 9):
            expected[j] += shares[i, j] * error
    assert with_feedback(values, shares, np.rint) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "bits"),
    [([2, -4], 8), ([1, 255], 8), ([-256, 224], 4), ([16, 240], 4), ([-64, 0], 2), ([128, 0], 1)],
)
def test_width_follows_from_the_weights(row, bits):
    connection = Dense("a", "b", np.tile(row, (4, 1)))
    assert (connection.weight_bits, connection.weight_bytes) == (bits, bits)


def test_narrow_weights_take_fewer_cores():
    def cores(weight):
        populations = [Population("a", (1000,), Input()), Population("b", (1000,), LIF(9))]
        return map_cores(Network(populations, [Dense("a", "b", np.full((1000, 1000), weight))]))

    assert (cores(255).cores, cores(192).cores) == (11, 7)


def test_the_loss_holds_on_unseen_data(model, smallest):
    unseen = samples(model, 10_000, 3)
    before, after = (snnkit.evaluate(m, unseen) for m in (model, smallest.model))
    assert before.accuracy - after.accuracy <= smallest.loss.bound <= 0.02
    assert after.overflows == 0
    assert smallest.model.network.weight_bytes < 0.7 * model.network.weight_bytes


def test_the_saving_survives_the_file(model, smallest, tmp_path):
    smallest.model.save(tmp_path / "small.h5")
    network = snnkit.load(tmp_path / "small.h5").network
    size = sum(math.ceil(row["weights"] * row["bits"] / 8) for row in smallest.layers)
    assert static_metrics(network)["Footprint"] == network.weight_bytes == size


def test_pools_stay_exact_in_one_bit(smallest):
    pool = smallest.model.network.connections[1]
    assert pool.weight_bits == 1
    assert (pool.weights * 2.0**pool.weight_exp == 1).all()


def test_lava_runs_narrow_weights_exactly(smallest, data):
    assert snnkit.verify(smallest.model, data, limit=4).mismatches == 0


def test_lava_keeps_narrow_weights_of_every_sign_mode():
    rng = np.random.default_rng(0)
    populations = [Population("in", (12,), Input(True)), Population("out", (5,), Graded(False))]
    choices = ([-256, -128, 0, 128], [0, 128], [-192, -64, 0])
    connections = [
        Dense("in", "out", rng.choice(levels, (5, 12)), weight_exp=-7, delay=delay)
        for levels in choices
        for delay in (0, rng.integers(3, size=(5, 12)))
    ]
    assert [c.weight_bits for c in connections] == [2, 2, 1, 1, 2, 2]
    model = Model(Network(populations, connections), RawGradedSpikes((12,), 4))
    assert snnkit.verify(model, rng.integers(-99, 99, (2, 4, 12))).mismatches == 0


def test_masks_hold(model, data):
    model = replace(model, readout=PixelMask())
    masks = model.predict(data[0])
    result = compress(model, (data[0], masks), tolerance=3, rounding="nearest")
    assert 0.97 <= snnkit.evaluate(result.model, (data[0], masks)).iou < 1


def test_a_budget_is_met_and_mostly_used(model, data):
    result = compress(model, data, memory="75%", tolerance=5)
    assert 0.6 < result.model.network.weight_bytes / model.network.weight_bytes <= 0.75
    assert [scheme.rounding for scheme in result.schemes] == list(SCHEMES)


def test_a_seed_repeats_its_result(model, data):
    options = {"memory": 0.6, "tolerance": 50, "rounding": "stochastic"}
    a, b, c = (compress(model, data, seed=seed, **options).model for seed in (1, 1, 2))
    assert a == b
    assert a.network != c.network


def test_a_conflict_gives_one_model_for_each_goal(model, data):
    with pytest.raises(BudgetError, match="within 600 bytes may lose") as caught:
        compress(model, data, memory=600, rounding="nearest")
    accurate, small = caught.value.within_tolerance, caught.value.within_budget
    assert accurate.loss.bound <= 0.005 < small.loss.bound
    assert small.model.network.weight_bytes <= 600 < accurate.model.network.weight_bytes


def test_without_labels_decisions_hold(model, data):
    result = compress(model, data[0], tolerance=2, rounding="nearest")
    unseen, _ = samples(model, 5000, 4)
    assert result.model.network.weight_bytes < 0.8 * model.network.weight_bytes
    assert np.mean(result.model.predict(unseen) != model.predict(unseen)) <= 0.04


def test_real_values_hold(model, data):
    model = replace(model, readout=Values())
    result = compress(model, data[0], tolerance=5, rounding="nearest")
    before, after = (m.outputs(samples(model, 1000, 4)[0]) for m in (model, result.model))
    assert 0 < (np.sqrt(np.square(after - before).mean(0)) / before.std(0)).max() <= 0.1


def test_no_tolerance_changes_no_output(model, data):
    with pytest.warns(SnnkitWarning, match="no weight was rounded"):
        result = compress(model, data, tolerance=0, rounding="nearest")
    assert np.array_equal(result.model.outputs(data[0]), model.outputs(data[0]))


def test_a_test_split_is_not_chosen_on(model, data, tmp_path):
    np.savez(tmp_path / "data.npz", x_test=data[0], y_test=data[1])
    with pytest.raises(DataError, match="only a test split"):
        compress(model, tmp_path / "data.npz")


@pytest.mark.parametrize(("memory", "size"), [("50%", 903), (0.5, 903), ("2 kB", 2000), (70, 70)])
def test_memory_is_bytes_or_a_share(model, memory, size):
    assert Budget.of(model.network, memory, None).weight_bytes == size


@pytest.mark.parametrize(
    "option", [{"memory": "half"}, {"memory": 0}, {"cores": 0}, {"rounding": "up"}]
)
def test_bad_options_are_named(model, data, option):
    with pytest.raises(OptionError, match=next(iter(option))):
        compress(model, data, **option)


def test_the_command_writes_only_a_model_that_passes(model, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.h5")
    np.savez("d.npz", x=data[0], y=data[1])

    def run(options):
        return CliRunner().invoke(command, f"m.h5 d.npz -o s.h5 --rounding nearest {options}")

    assert isinstance(run("--memory 600 --keep-both").exception, BudgetError)
    assert {p.name for p in tmp_path.glob("s*")} == {"s-accuracy.h5", "s-memory.h5"}
    printed = json.loads(run("--tolerance 2 --json --report r.html").stdout)
    assert printed["weight_bytes"] == snnkit.load("s.h5").network.weight_bytes
    assert "Bits of each layer" in (tmp_path / "r.html").read_text()


def test_a_compressed_model_does_not_claim_its_originals_scores(model, data):
    facts = {"steps": 1, "accuracy": 0.99}
    small = compress(replace(model, provenance=facts), data, tolerance=5, limit=400).model
    assert small.provenance.keys() == {"steps", "compression", "before_compression"}
    assert small.provenance["before_compression"] == facts
