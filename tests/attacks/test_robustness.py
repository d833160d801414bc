import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from click.testing import CliRunner
from small_models import brightest_pixel, lit

import snnkit
from snnkit import filters, parallel
from snnkit.attacks import ATTACKS, EventAttack, Harness, Victim, parse
from snnkit.attacks.changes import edited
from snnkit.attacks.grid import Grid
from snnkit.attacks.robustness import usual_filters
from snnkit.cli import main
from snnkit.datasets import Dataset
from snnkit.datasets.dataset import each
from snnkit.datasets.formats import write_recording
from snnkit.encoding import Framed, LaneFrames, PoissonImage, TimeBins
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.events import Recording, make_events
from snnkit.model import Model, PixelMask
from snnkit.network import Dense, Graded, Input, Network, Population
from snnkit.report.robustness import robustness_page
from snnkit.report.verdict import doubts, labels, needed_table

SIZE, STOP_US = (8, 6), 4000
BINS = TimeBins(size=SIZE, steps=4)
RIGHT = np.broadcast_to(np.arange(SIZE[0]) >= 4, BINS.shape).ravel()
MODEL = Model(
    Network(
        [Population("in", BINS.shape, Input()), Population("out", (2,), Graded())],
        [Dense("in", "out", np.stack([~RIGHT, RIGHT]))],
    ),
    BINS,
)
"""It says which half of the sensor has more occupied bins."""


def lead(side, count):
    """Events in `count` bins of their own, on one half."""
    n = np.arange(count)
    events = make_events(4 * side + n % 4, n // 4 % 6, 1000 * (n % 4), 1)
    return Recording.of(events, SIZE, 0, STOP_US)


def dataset(samples, truths):
    return Dataset(len(samples), each(edited, samples), truths, sensor_size=SIZE)


SAMPLES = [lead(index % 2, 2 * index + 1) for index in range(6)]
DATA = dataset(SAMPLES, np.arange(6) % 2)
SETTINGS = {"attacks": ["uniform", "frame", "query"], "filters": ["mask:t=2", "hot+baf"]}


@dataclass(frozen=True, eq=False, kw_only=True)
class Flood(EventAttack):
    """Adds `events` on the wrong half, without asking."""

    name, asks = "flood", False
    events: int = 24

    def propose(self, target):
        return edited(
            target.sample, lead(int(target.sample.events["x"][0] < 4), self.events).events
        )


class Guided(Flood):
    name, asks, uses_gradient, knows_filters, minimises = "guided", True, True, True, True


class Probing(Flood):
    name, asks, knows_filters, minimises = "probing", True, True, True


class Blind(Flood):
    name, asks = "blind", True


@pytest.mark.parametrize("threat_model", "BC")
def test_each_cell_is_what_the_harness_gives_for_that_attack_behind_that_filter(threat_model):
    settings = SETTINGS | {"attacks": ["uniform", "corner", "query"]}
    result = snnkit.robustness(MODEL, DATA, threat_model=threat_model, seed=3, **settings)
    for column in result.scores.columns:
        model = replace(MODEL, filters=column)
        assert result.scores["clean", column].mean == snnkit.evaluate(model, DATA).score
        harness, worst = Harness(Victim(model), threat_model, 3), model.predict(DATA) == DATA.labels
        for row in result.scores.rows[1:-1]:
            outcomes = [harness.run(parse(row), *DATA[index]) for index in range(6)]
            assert result.scores[row, column].mean == np.mean([o.score for o in outcomes])
            queries = np.mean([o.attempt.queries for o in outcomes])
            assert result.cost(row, column)["queries"] == queries
            worst &= [o.score == 1 for o in outcomes]
        assert result.scores["worst case", column].mean == worst.mean()


def test_an_interrupted_grid_resumes_by_itself_and_equals_a_whole_run(monkeypatch, cache_home):
    whole = snnkit.robustness(MODEL, DATA, **SETTINGS).to_dict()

    def stop(done, total):
        if done == 4:
            raise KeyboardInterrupt

    def starts_at(model=MODEL, data=DATA, **other):
        seen = []
        result = snnkit.robustness(
            model, data, progress=lambda n, _: seen.append(n), **SETTINGS | other
        )
        return seen[0], result.to_dict()

    with pytest.raises(KeyboardInterrupt):
        snnkit.robustness(MODEL, DATA, progress=stop, **SETTINGS)
    weights = [Dense("in", "out", np.stack([RIGHT, ~RIGHT]))]
    for change in (
        {"seed": 1},
        {"threat_model": "C"},
        {"filters": ["mask:t=3", "hot+baf"]},
        {"attacks": ["uniform", "frame", "query:queries=9"]},
        {"model": replace(MODEL, network=replace(MODEL.network, connections=weights))},
        {"data": dataset([*SAMPLES[:5], lead(1, 2)], DATA.labels)},
        {"data": dataset(SAMPLES, 1 - DATA.labels)},
    ):
        assert starts_at(**change)[0] == 0
    assert starts_at() == (4, whole)
    assert not list(cache_home.rglob("*.jsonl"))


def test_a_worker_gives_what_this_process_does():
    grid = Grid(MODEL, (parse("uniform"), parse("query")), ((), filters.chain("baf")))
    here = [grid(DATA[index]) for index in range(2)]
    assert dict(parallel.process_map(grid, DATA.subset([0, 1]), workers=2)) == dict(enumerate(here))


def test_budgets_and_the_changes_needed_follow_from_each_samples_lead():
    attacks = [Probing(events=4), Probing(events=8)]
    result = snnkit.robustness(MODEL, DATA, attacks=attacks, filters="none")
    # The leads are 1, 3, 5, 7, 9 and 11.
    assert result.by_budget("worst case", "none", [0, 3, 4, 8]) * 6 == pytest.approx([6, 6, 4, 2])
    needed = [result.changes_needed(row, "none") for row in result.scores.rows[1:]]
    assert needed == [None, 8, 8]


@pytest.mark.parametrize(
    ("attacks", "kinds"),
    [
        ([Guided(), Probing(), Flood(), Blind()], set()),
        ([Guided(events=2), Probing()], {"query", "transfer"}),
        ([Guided(events=2), Flood()], {"noise"}),
        ([Guided(events=2), Blind()], {"transfer"}),
        ([Guided(events=0)], {"zero"}),
        ([Guided(), Probing(events=10)], {"cheaper"}),
        ([Guided(budget=2), Probing(), Flood(), Blind()], set()),
    ],
)
def test_a_gradient_attack_that_is_beaten_within_its_budget_is_flagged(attacks, kinds):
    result = snnkit.robustness(MODEL, DATA, attacks=attacks, filters="mask:t=9")
    assert {flag.kind for flag in result.flags if flag.filter == "mask:t=9"} == kinds


def test_a_model_that_is_never_right_is_not_shown_as_never_fooled():
    wrong = dataset(SAMPLES, 1 - DATA.labels)
    result = snnkit.robustness(MODEL, wrong, attacks="frame", filters="none")
    assert [list(row) for row in needed_table(result).rows] == [["worst case", 0]]


class Daunted(Probing):
    def propose(self, target):
        return edited(target.sample) if target.victim.model.filters else super().propose(target)


def test_the_worst_case_counts_what_was_made_for_the_bare_model():
    column = "mask:t=9"
    result = snnkit.robustness(MODEL, DATA, attacks=Daunted(events=8), filters=column)
    assert result.scores[result.scores.rows[1], column].mean == 1
    # The leads are 1, 3, 5, 7, 9 and 11, and the filter passes every event.
    assert result.scores["worst case", column].mean * 6 == pytest.approx(2)
    assert result.by_budget("worst case", column, [7, 8]) * 6 == pytest.approx([6, 2])
    assert result.changes_needed("worst case", column) == 8


def test_the_models_own_filters_are_a_column_and_no_column_is_there_twice():
    model = replace(MODEL, filters=["mask:t=2"])
    given = ["refractory + mask", "mask:t=2", "none"]
    result = snnkit.robustness(model, DATA, attacks="frame", filters=given)
    assert result.scores.columns == ("none", "mask:t=2", "refractory:t=1ms+mask:t=50")


def test_without_labels_the_clean_decision_is_the_truth():
    unlabelled = snnkit.robustness(MODEL, dataset(SAMPLES, None), **SETTINGS)
    assert unlabelled.scores == snnkit.robustness(MODEL, DATA, **SETTINGS).scores
    assert not unlabelled.to_dict()["labelled"]


def test_the_usual_mask_and_hot_filters_pass_a_busy_scene():
    rng = np.random.default_rng(0)
    events = make_events(*(rng.integers(top, size=20_000) for top in (*SIZE, 10**6, 2)))
    busy = Recording.of(events, SIZE)
    _, mask, _, hot = usual_filters([busy])
    assert min(len(filters.apply(chain, busy)) for chain in (mask, hot)) > 0.95 * len(busy)


def test_an_event_attack_on_a_model_of_images_is_refused():
    with pytest.raises(OptionError, match="acts on events"):
        snnkit.robustness(brightest_pixel(), (lit([0, 1]), np.arange(2)), attacks="frame")


def test_labels_keep_only_what_tells_namesakes_apart():
    specs = ["baf:s=1,t=5ms", "baf:s=1,t=9ms", "hot:n=2+baf:s=2", "mask:t=3", "mask:t=3,bin=1ms"]
    wanted = ["baf:t=5ms", "baf:t=9ms", "hot+baf", "mask", "mask:bin=1ms"]
    assert list(labels(specs).values()) == wanted


def test_markup_in_names_stays_text():
    model = replace(MODEL, class_names=["<script>$x^", "<script>$x^<b>"])
    html = robustness_page("<i>", snnkit.robustness(model, DATA, attacks="frame", limit=2)).html()
    assert "&lt;script&gt;$x^" in html
    assert not any(tag in html for tag in ("<script>", "<b>", "<i>"))


def test_the_command_needs_no_flags_and_fits_the_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.h5")
    for index, sample in enumerate(SAMPLES[:2]):
        (folder := tmp_path / "data" / str(index)).mkdir(parents=True)
        write_recording(folder / "a.h5", sample)

    def run(line):
        result = CliRunner().invoke(main, f"robustness model.h5 data {line}", env={"COLUMNS": "80"})
        assert result.exit_code == 0, result.output
        return result.stdout

    lines = run("").splitlines()
    assert max(map(len, lines)) <= 80
    on_events = [name for name, kind in ATTACKS.items() if issubclass(kind, EventAttack)]
    assert {line.split()[0] for line in lines if line} >= {"clean", "worst", *on_events}
    facts = json.loads(run("--json --attack frame --filter hot+baf"))
    assert (facts["samples"], len(facts["filters"]), len(facts["cells"])) == (2, 2, 6)
    assert facts["cells"][0] == {
        "attack": "clean",
        "filter": "none",
        "accuracy": 1,
        "low": pytest.approx(0.342, abs=1e-3),
        "high": 1,
    }


def test_a_lane_model_is_scored_by_iou_on_its_images():
    frames = LaneFrames(size=(64, 40), top=15, bottom=10, resize=(8, 2), mask_size=(8, 2))
    populations = [Population("in", (1, 2, 8), Input()), Population("out", (2, 8), Graded())]
    network = Network(populations, [Dense("in", "out", 2 * np.eye(16))])
    encoder = Framed.of(frames, PoissonImage(frames.shape, 30))
    model = Model(network, encoder, PixelMask(threshold=30, labels=frames))
    images, masks = np.zeros((2, 1, 40, 64), np.float32), np.zeros((2, 40, 64), bool)
    images[..., :16], masks[0, :, :24], masks[1, :, :32] = 1, True, True
    data = Dataset(2, images.__getitem__, masks)
    result = snnkit.robustness(model, data, attacks="uniform", filters="mask:t=1")
    assert result.to_dict()["cells"][0]["iou"] == snnkit.evaluate(model, data).iou > 0.5
    assert result.scores["clean", "mask:t=1"].mean == 0
    assert "IoU 0." in robustness_page("lanes", result).html()


def test_a_recording_too_long_for_a_usual_attack_costs_only_that_row(monkeypatch):
    monkeypatch.setattr("snnkit.attacks.robustness.USUAL_ATTACKS", ("frame", "dash:rows=1"))
    monkeypatch.setattr("snnkit.attacks.base.MAX_EVENTS", 300)  # Frame adds 48 in each ms
    data = dataset([SAMPLES[0], replace(SAMPLES[1], stop_us=7000)], np.arange(2))
    with pytest.warns(SnnkitWarning, match="frame is left out: .* add 336 events"):
        result = snnkit.robustness(MODEL, data, filters="none")
    facts = result.to_dict()
    assert (facts["attacks"], facts["left_out"]) == (["dash:step=1ms,rows=1"], ["frame:step=1ms"])
    assert "lacks frame" in doubts(result)[0]
    with pytest.raises(DataError, match="add 336 events"):
        snnkit.robustness(MODEL, data, attacks="frame", progress=pytest.fail)
