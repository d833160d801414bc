import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from event_victims import random_model
from small_models import brightest_pixel, lit

import snnkit
from snnkit import filters
from snnkit.attacks import Harness, Victim, parse
from snnkit.attacks.defence import split_data
from snnkit.attacks.defence.candidates import candidates
from snnkit.attacks.defence.search import Search, Trial, ranked
from snnkit.cli import main
from snnkit.datasets.formats import write_recording
from snnkit.encoding import EventFrames, TimeBins
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.events import Recording, make_events
from snnkit.model import Model, Vote
from snnkit.network import Dense, Graded, Input, Network, Population

SIZE = 8, 6
BINS = TimeBins(size=SIZE, steps=20)
RIGHT = np.broadcast_to(np.arange(SIZE[0]) >= 4, BINS.shape).ravel()
MODEL = Model(
    Network(
        [Population("in", BINS.shape, Input()), Population("out", (2,), Graded())],
        [Dense("in", "out", np.stack([~RIGHT, RIGHT]) * (40 + 2 * (np.arange(RIGHT.size) % 3)))],
    ),
    BINS,
)
"""It says which half of the sensor is busier."""
HOT, ALL_GONE = "hot:t=5ms,n=2", "stcf:k=8,t=0us"
pytestmark = pytest.mark.filterwarnings("ignore:the best defence")


def scene(side, seed):
    """Each pixel of one half fires once."""
    x, y = np.indices((4, 6)).reshape(2, -1)
    t = np.random.default_rng(seed).integers(20_000, size=len(x))
    return Recording.of(make_events(x + 4 * side, y, t, 1), SIZE, 0, 20_000)


def folder(root, **splits):
    for place, (split, count) in enumerate(splits.items()):
        for index in range(count):
            path = root / ("" if split == "whole" else split) / str(index % 2) / f"{index}.h5"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_recording(path, scene(index % 2, [place, index]))
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return folder(tmp_path_factory.mktemp("scenes"), train=12, test=4)


def contents(dataset):
    return {sample.events.tobytes() for sample in dataset.samples()} if dataset else set()


@pytest.mark.parametrize(
    ("splits", "sizes"),
    [
        ({"train": 6, "val": 2, "test": 4}, (6, 2, 4)),
        ({"train": 6, "test": 4}, (4, 2, 4)),
        ({"train": 6, "val": 4}, (4, 2, 4)),
        ({"test": 6}, (0, 2, 4)),
        ({"whole": 6}, (0, 2, 4)),
    ],
)
def test_no_sample_both_chooses_and_scores(splits, sizes, tmp_path):
    parts = [contents(part) for part in split_data(MODEL, folder(tmp_path, **splits))[:3]]
    assert tuple(map(len, parts)) == sizes
    assert len(set().union(*parts)) == sum(sizes)


@pytest.mark.parametrize("threat_model", ["B", "C"])
def test_the_search_scores_as_the_harness_does(data, threat_model):
    samples = split_data(MODEL, data).validation
    chains = [filters.chain(text) for text in ("none", HOT, f"{HOT}+baf", "refractory:t=2ms")]
    attacks = [parse("dash"), parse("corner")]
    trials = Search(MODEL, samples, attacks, threat_model).run(chains, 0)
    assert len(trials) == len(chains)
    for trial in trials:
        harness = Harness(Victim(replace(MODEL, filters=trial.filters)), threat_model)
        for attack in attacks:
            scores = [harness.run(attack, *samples[i]).score for i in range(len(samples))]
            assert trial.attacked[str(attack)] == np.mean(scores)


def test_the_chosen_filter_defends_unseen_samples_and_is_stored(data, tmp_path):
    snnkit.harden(MODEL, data, attacks=["dash", "mf-dash"]).save(tmp_path / "hard.h5")
    hardened = snnkit.load(tmp_path / "hard.h5")
    assert hardened.network == MODEL.network
    assert hardened.provenance["hardening"]["before"]["worst"] == 0
    assert snnkit.evaluate(MODEL, data, attack="dash").accuracy == 0
    assert snnkit.evaluate(hardened, data, attack="dash").accuracy == 1


def test_a_filter_that_costs_too_much_is_refused_however_robust(data):
    with pytest.warns(SnnkitWarning, match="keeps 0.0% under the worst attack, of 100.0%"):
        assert not snnkit.harden(MODEL, data, attacks="dash", filters=ALL_GONE).filters
    assert snnkit.harden(MODEL, data, attacks="dash", filters=ALL_GONE, tolerance=50).filters


def test_the_models_own_filters_stay(data):
    own = replace(MODEL, filters=["refractory:t=10us"])
    hardened = snnkit.harden(own, data, attacks="dash", filters=[HOT])
    assert hardened.filters == filters.chain([HOT, "refractory:t=10us"])


def test_a_hardened_model_does_not_claim_the_first_models_scores(data):
    scored = replace(MODEL, provenance={"validation_accuracy": 0.9})
    facts = snnkit.harden(scored, data, attacks="dash", filters=HOT).provenance
    assert "validation_accuracy" not in facts
    assert facts["before_hardening"] == scored.provenance


def test_the_usual_settings_are_causal_and_with_the_rest_cover_every_filter():
    assert all(isinstance(f, filters.CausalFilter) for chain in candidates() for f in chain)
    assert {f.name for chain in candidates(causal=False) for f in chain} == set(filters.FILTERS)


def test_drift_settles_a_near_tie_and_nothing_else():
    trials = [Trial((), 1, {"a": score}, d) for score, d in ((0.9, 3), (0.895, 2), (0.8, 1))]
    assert [trial.drift for trial in ranked(trials)] == [2, 3, 1]


def test_a_tuned_network_that_is_no_better_is_not_kept(data):
    hardened = snnkit.harden(MODEL, data, attacks="dash", filters=HOT, finetune=1)
    assert not hardened.provenance["hardening"]["finetune"]["kept"]
    assert hardened.network == MODEL.network


def test_fine_tuning_wins_back_some_of_what_a_filter_takes(data):
    from snnkit.attacks.defence.finetuning import finetuned

    train, validation, scored, _ = split_data(MODEL, data)
    search = Search(MODEL, validation, [parse("uniform")])
    thinned = replace(MODEL, filters="baf:t=3ms")
    tuned = finetuned(search, search.trial(thinned.filters), train, 30)
    before, after = (
        abs(m.outputs(scored) - MODEL.outputs(scored)).mean() for m in (thinned, tuned)
    )
    assert tuned.filters == thinned.filters
    assert after < 0.95 * before


def test_a_lif_model_that_votes_is_tuned_towards_its_own_spike_counts(data):
    from snnkit.attacks.defence.finetuning import finetuned

    counting = random_model(BINS, outputs=2)
    train, validation, *_ = split_data(counting, data)

    def tuned(model):
        search = Search(model, validation, [parse("uniform")])
        return finetuned(search, search.trial(filters.chain("baf:t=3ms")), train, 3).network

    assert tuned(replace(counting, readout=Vote())) == tuned(counting) != counting.network


@pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")
def test_a_converted_model_is_tuned_towards_its_clean_outputs(data):
    import torch

    from snnkit.attacks.defence.finetuning import finetuned

    torch.manual_seed(0)
    nn = torch.nn
    dnn = nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 2)
    )
    frames = EventFrames(size=SIZE, window_us=10_000)
    model = snnkit.convert(dnn.eval(), data, encoder=frames, coding="rate", steps=16)
    train, validation, *_ = split_data(model, data)
    search, thinned = (
        Search(model, validation, [parse("uniform")]),
        replace(model, filters="baf:t=3ms"),
    )
    tuned = finetuned(search, search.trial(thinned.filters), train, 20)
    before, after = (
        abs(np.diff(m.outputs(train) - model.outputs(train))).mean() for m in (thinned, tuned)
    )
    assert after < 0.7 * before


def test_bad_input_is_named(data, tmp_path):
    with pytest.raises(OptionError, match="the model takes images"):
        snnkit.harden(brightest_pixel(), (lit([0, 1]), np.arange(2)))
    with pytest.raises(DataError, match="no labels"):
        snnkit.harden(MODEL, [scene(0, 0), scene(1, 1)])
    with pytest.raises(DataError, match="needs a training split"):
        snnkit.harden(MODEL, folder(tmp_path, test=4), finetune=1)
    for name, value in {"finetune": -1, "tolerance": 200, "limit": 0}.items():
        with pytest.raises(OptionError, match=name):
            snnkit.harden(MODEL, data, **{name: value})


def test_the_command_saves_the_model_and_scores_only_what_did_not_choose_it(tmp_path):
    MODEL.save(path := tmp_path / "model.h5")
    start = ["robustness", str(path), str(folder(tmp_path / "data", whole=6)), "--attack", "dash"]
    hard = ["--harden", "--filter", HOT, "-o", str(tmp_path / "hard.h5")]
    result = CliRunner().invoke(main, [*start, *hard, "--json"])
    facts = json.loads(result.stdout)
    assert (facts["samples"], facts["hardening"]["validation_samples"]) == (4, 2)
    assert snnkit.load(tmp_path / "hard.h5").filters == filters.chain(HOT)
    assert "kept out of the score" in CliRunner().invoke(main, [*start, *hard]).stdout
    lavish = [*start, *hard, "--tolerance", "50", "--json"]
    assert json.loads(CliRunner().invoke(main, lavish).stdout)["hardening"]["tolerance"] == 50
    for wrong in (["--harden"], ["--finetune", "1"], ["--harden", "-o", str(path)]):
        assert CliRunner().invoke(main, [*start, *wrong]).exit_code
    assert snnkit.load(path) == MODEL
