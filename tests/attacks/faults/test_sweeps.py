import json
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner
from loky.backend.reduction import dumps
from random_networks import random_network
from small_models import brightest_pixel, lit

import snnkit
from snnkit import journal, parallel
from snnkit.attacks.faults.noise import Noise, noise_faults
from snnkit.attacks.faults.random import Upsets, random_faults
from snnkit.attacks.faults.rerun import Rerun
from snnkit.attacks.faults.sweep import Bench, FaultScores
from snnkit.cli import main
from snnkit.errors import OptionError
from snnkit.model import Values
from snnkit.network import LIF, Dense, Graded, Network, Population

LABELS = np.arange(40) % 4
DATA = lit(LABELS), LABELS


def two_layers(neuron=Graded()):  # noqa: B008
    """The brightest pixel, with a first layer in which one loud neuron sets the range."""
    model = brightest_pixel()
    first, last = model.network.populations
    connections = [
        Dense("in", "<hidden>", np.vstack([np.eye(4), np.full(4, 30)])),
        Dense("<hidden>", "out", np.eye(4, 5)),
    ]
    network = Network([first, Population("<hidden>", (5,), neuron), last], connections)
    return replace(model, network=network)


def test_a_pattern_has_exactly_its_flips_and_only_where_they_may_be():
    network = random_network(2)
    layer = network.connections[-1].target
    most = 3 * sum(c.weights.size for c in network.incoming(layer))
    for count in (0, 1, 2, 57, most):
        rows = Upsets((layer,), (2, 3, 7), flips=count, multi_bit=0.5).draw(network)
        assert len(rows) == len(np.unique(rows, axis=0)) == count
        for connection, weight, bit in rows:
            assert network.connections[connection].target == layer
            assert 0 <= weight < network.connections[connection].weights.size
            assert bit in (2, 3, 7)


def narrow():
    """20 weights of 2 bits, and then 20 of 1 bit."""
    model = two_layers()
    first, last = model.network.connections
    connections = [
        replace(first, weights=64 * (first.weights > 0) + 128 * np.eye(5, 4, dtype=int)),
        replace(last, weights=128 * last.weights),
    ]
    return replace(model, network=replace(model.network, connections=connections))


def test_only_the_stored_bits_of_narrow_weights_are_flipped():
    every = {(c, w, bit) for c, bit in [(0, 6), (0, 7), (1, 7)] for w in range(20)}
    for count in (1, 9, 40, 60):
        rows = Upsets(("<hidden>", "out"), flips=count, multi_bit=1).draw(narrow().network)
        assert len(every & set(map(tuple, rows.tolist()))) == len(rows) == count


def test_only_the_stored_bits_of_narrow_weights_are_counted():
    sweep = partial(random_faults, narrow(), DATA, rates=0.1, patterns=2)
    assert sweep(by="bit").sizes == {"bit 6": 20, "bit 7": 40}
    with pytest.raises(OptionError, match="too narrow to have a bit 5"):
        sweep(bits=[4, 5])


def test_flips_come_at_their_rate_and_one_upset_in_eleven_takes_adjacent_bits():
    network = brightest_pixel(400).network
    counts, pairs = 0, 0
    for pattern in range(40):
        _, weight, bit = Upsets(("out",), rate=2e-4, pattern=pattern).draw(network).T
        places = np.sort(weight * 9 + bit)
        counts, pairs = counts + len(places), pairs + np.count_nonzero(np.diff(places) == 1)
    assert counts == pytest.approx(40 * 2e-4 * 8 * 400**2, rel=0.03)
    assert (counts - 2 * pairs) / pairs == pytest.approx(10, rel=0.1)


def test_every_weight_is_as_likely_to_be_hit():
    network = brightest_pixel().network
    drawn = [Upsets(("out",), flips=8, pattern=index).draw(network) for index in range(500)]
    np.testing.assert_allclose(np.bincount(np.concatenate(drawn)[:, 1]), 250, rtol=0.25)


def test_each_score_is_that_of_the_flipped_model():
    result = random_faults(two_layers(), DATA, flips=12, patterns=2)
    assert result.clean.mean == 1
    assert snnkit.evaluate(result.model, DATA).score == result.scores.patterns[0, 0, 0] < 1


def test_a_cell_depends_on_its_seed_but_not_on_workers_or_other_cells(monkeypatch):
    sweep = partial(random_faults, two_layers(), DATA, patterns=4)
    alone = sweep(rates=0.05, layers="out").scores.patterns[0, 0]
    assert (sweep(rates=0.05, layers="out", seed=1).scores.patterns[0, 0] != alone).any()
    monkeypatch.setattr(journal, "process_map", partial(parallel.process_map, workers=2))
    among = sweep(rates=[0.05, 0.01], by="layer").scores
    np.testing.assert_array_equal(among.of_patterns("out", "0.05"), alone)


@pytest.mark.parametrize("opened", [False, True])
def test_data_from_a_compressed_file_can_go_to_a_worker(tmp_path, opened):
    np.savez_compressed(path := tmp_path / "d.npz", x=DATA[0], y=LABELS)
    bench = Bench.open(two_layers(), snnkit.load_data(path) if opened else path, 20, 0)
    fault = Upsets(("out",), flips=30)
    assert [bench(fault)] == [pickle.loads(dumps(bench))(fault)] != [[[], []]]


def test_an_interrupted_sweep_resumes_but_not_on_other_samples(monkeypatch):
    def interrupt(done, _):
        if done == 3:
            raise KeyboardInterrupt

    sweep = partial(random_faults, two_layers(), rates=0.05, patterns=5)
    with pytest.raises(KeyboardInterrupt):
        sweep(DATA, progress=interrupt)
    scored, score = [], Bench.__call__
    monkeypatch.setattr(Bench, "__call__", lambda *given: scored.append(0) or score(*given))
    sweep((DATA[0] / 2, LABELS))
    assert len(scored) == 5
    sweep(DATA)
    assert len(scored) == 5 + 2


@pytest.mark.parametrize(("patterns", "samples"), [(20, 2000), (200, 30)])
def test_the_interval_covers_the_truth_whether_patterns_or_samples_are_scarce(patterns, samples):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        right = rng.random(samples) < rng.uniform(0.5, 0.9, (patterns, 1))
        by_sample, by_pattern = (right.mean(axis)[None, None] for axis in (0, 1))
        _, low, high = FaultScores(("r",), ("c",), by_sample, patterns=by_pattern)["r", "c"]
        covered += low <= 0.7 <= high
        assert high - low < 0.36
    assert covered >= 90


def test_noise_has_its_deviation_and_mean_at_each_step():
    model = brightest_pixel(steps=4)
    rerun = Rerun(model, model.open(np.zeros((2000, 1, 1, 4))))
    sums = Noise("out", 30.0, 7.0).values(rerun) * 255 * 4
    assert sums.mean() == pytest.approx(4 * 7, abs=2)
    assert sums.std() == pytest.approx(2 * 30, rel=0.03)


@pytest.mark.parametrize(("neuron", "last_range"), [(Graded(), 255), (LIF(100), 1)])
def test_noise_ranks_first_the_layer_whose_signal_is_small_in_its_range(neuron, last_range):
    result = noise_faults(two_layers(neuron), DATA, magnitudes=[0, 0.1], patterns=2)
    assert result.sizes == {"<hidden>": 30 * 255, "out": last_range}
    assert result.ranking == ["<hidden>", "out"]
    assert [result.tolerated(layer) for layer in result.ranking] == [0, 0.1]


@pytest.mark.parametrize(
    ("sweep", "settings", "cause"),
    [
        (random_faults, {"rates": 2}, "rates must be from 0 to 1, got 2"),
        (random_faults, {"flips": 1.5}, "whole and from 0 to 320"),
        (random_faults, {"flips": 1, "rates": 0.1}, "not both"),
        (random_faults, {"bits": 8}, "from 0 to 7"),
        (random_faults, {"by": "row"}, "layer or bit"),
        (random_faults, {"patterns": 1}, "2 patterns or more"),
        (random_faults, {"patterns": 10**9}, "100,000 patterns"),
        (noise_faults, {"layers": "in"}, "there are .*hidden"),
        (noise_faults, {"magnitudes": float("nan")}, "got nan"),
        (noise_faults, {"average": float("inf")}, "got inf"),
    ],
)
def test_a_bad_option_is_named(sweep, settings, cause):
    with pytest.raises(OptionError, match=cause):
        sweep(two_layers(), DATA, **settings)


def test_a_model_with_no_score_for_a_sample_is_refused():
    with pytest.raises(OptionError, match="readout is Values"):
        random_faults(replace(two_layers(), readout=Values()), DATA)


def test_the_commands_print_report_and_save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two_layers().save("m.h5")
    np.savez("d.npz", x=DATA[0], y=LABELS)

    def run(command):
        name, *more = command.split()
        return CliRunner().invoke(main, ["faults", name, "m.h5", "d.npz", "--patterns=2", *more])

    facts = json.loads(run("random --by bit --bit 0,7 --json").stdout)
    assert [(row["name"], row["bits"]) for row in facts["rows"]] == [("bit 0", 40), ("bit 7", 40)]
    assert "f.h5" in run("random --flips 3 -o f.h5").stdout
    assert snnkit.load("f.h5") != two_layers()
    assert run("random -o g.h5").exit_code == 2
    assert run("random --flips 3 -o m.h5").exit_code
    assert snnkit.load("m.h5") == two_layers()
    assert "<hidden>" in run("noise --magnitude 0,0.1 --report n.html").stdout
    assert "&lt;hidden&gt;" in (tmp_path / "n.html").read_text()
