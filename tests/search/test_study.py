"""`snnkit search` from end to end, on a tiny task."""

import csv
import json
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest
from click.testing import CliRunner
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.datasets import load_digits

import snnkit
from snnkit.cli import main
from snnkit.cli.search import _advice
from snnkit.datasets.simulator import write_simulated
from snnkit.errors import BackendError, DataError, OutputError, SnnkitWarning, TrainingError
from snnkit.recipes.reading import read_recipe
from snnkit.search import SearchResult, Trial, search, study
from snnkit.search.objectives import is_settled, parse
from snnkit.search.trials import outclasses, rivals_among

RECIPE = """
layers = ["dense:units=16", "dense"]
neuron.kind = "graded"
training = {epochs = 5, batch_size = 16, lr = 0.02, validation = 0}
"""
SEARCH = """
[search]
trials = 6
epochs = 2
population = 3
[search.ranges]
layers.0.units = {low = 4, high = 32, step = 4}
training.lr = [0, 0.02]
"""
PIXELS, LABELS = load_digits(n_class=3, return_X_y=True)
DATA = (PIXELS[:120] / 16).astype("f4").reshape(-1, 1, 8, 8), LABELS[:120]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNNKIT_THREADS", "1")
    (path := tmp_path / "tiny.toml").write_text(RECIPE + SEARCH)
    return path


def outcomes(result):
    return [replace(t, seconds=0, model=None, recipe=None) for t in result.trials]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ranged(recipe, ranges, table='sampler = "grid"'):
    recipe.write_text(f"{RECIPE}[search]\nepochs = 2\n{table}\n[search.ranges]\n{ranges}")
    return recipe


def test_the_table_limits_the_samples_unless_the_caller_does(recipe):
    ranged(recipe, "training.lr = [0.02]", "trials = 1\nlimit = 60")
    for limit, count in ((None, 60), (90, 90)):
        result = search(recipe, DATA, output=f"of-{count}", limit=limit)
        assert result.training_samples + result.validation_samples == count


def test_the_command_gives_a_front_whose_models_and_recipes_work(recipe, tmp_path):
    np.savez("d.npz", x=DATA[0], y=DATA[1])
    run = CliRunner().invoke(main, ["search", "tiny.toml", "d.npz", "--json"])
    trials = json.loads(run.stdout)["trials"]
    assert trials[0]["settings"] == {"layers.0.units": 16, "training.lr": 0.02}
    held = np.concatenate([np.flatnonzero(DATA[1] == label)[-6:] for label in range(3)])
    complete = [trial for trial in trials if trial["state"] == "complete"]
    points = [(-t["values"]["accuracy"], t["values"]["energy"]) for t in complete]
    for trial, own in zip(complete, points, strict=True):
        beaten = any(p != own and p[0] <= own[0] and p[1] <= own[1] for p in points)
        assert trial["on_front"] != beaten
        scored = snnkit.evaluate(snnkit.load(trial["model"]), (DATA[0][held], DATA[1][held]))
        assert scored.score == trial["values"]["accuracy"]
        full = read_recipe(trial["recipe"])
        assert full == read_recipe(recipe, trial["settings"] | {"description": full.description})

    storage = JournalStorage(JournalFileBackend("tiny-search/study.journal"))
    assert len(optuna.load_study(study_name="snnkit", storage=storage).trials) == 6
    again = CliRunner().invoke(main, ["search", "tiny.toml", "d.npz"])
    assert "Pareto front of 6 trials" in again.stdout
    assert "Trial 0" not in again.stderr
    assert "Pareto front" in (tmp_path / "tiny-search" / "report.html").read_text()


def test_train_ignores_the_search_table(recipe, tmp_path):
    (tmp_path / "plain.toml").write_text(RECIPE)
    assert read_recipe(recipe) == read_recipe("plain.toml")


def test_workers_breaks_and_extensions_change_no_result(recipe, tmp_path):
    whole = search(recipe, DATA, output="whole", workers=2)
    ended = []

    def interrupt(trial):
        ended.append(trial.number)
        if len(ended) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(recipe, DATA, trials=4, on_trial=interrupt)
    with (tmp_path / "tiny-search" / "study.journal").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    search(recipe, DATA, trials=4, on_trial=interrupt)
    assert outcomes(search(recipe, DATA, on_trial=interrupt)) == outcomes(whole)
    assert ended == list(range(6))


def test_a_trial_that_learns_nothing_is_pruned_unless_it_is_the_cheapest(recipe):
    layers = ", ".join(f'"dense:units={units}"' for units in (1, 60, 70, 80, 90, 100))
    ranged(recipe, f"layers.0 = [{layers}]\ntraining.lr = [0]", "population = 2")
    trials = search(recipe, DATA, trials=7, seed=1).trials
    states = {trial.settings["layers.0"]: trial.state for trial in trials[4:]}
    assert states.pop("dense:units=1", None) != "pruned"
    assert set(states.values()) == {"pruned"}
    assert all(t.epochs == 1 and not t.on_front for t in trials if t.state == "pruned")


@pytest.mark.parametrize(
    ("own", "pruned"),
    [
        ((0.5, 9, 0.1), True),
        ((0.89, 9, 0.1), False),
        ((0.5, 4, 0.1), False),
        ((0.5, 9, 0.7), False),
    ],
)
def test_a_rival_must_be_well_ahead_in_every_score_and_no_dearer(own, pruned):
    objectives = [parse(spec) for spec in ("accuracy", "energy", "robust:pgd:eps=0.1")]
    names = [objective.name for objective in objectives]
    rival, own = (dict(zip(names, values, strict=True)) for values in ((0.9, 5, 0.6), own))
    assert outclasses(rival, own, objectives) == pruned


@pytest.mark.parametrize(("late_starter_ends_at", "pruned"), [(0.72, True), (0.83, False)])
def test_a_lead_that_a_second_half_has_made_up_prunes_nothing(late_starter_ends_at, pruned):
    objectives = [parse("accuracy"), parse("energy")]
    earlier = [
        Trial(n, {}, "complete", {"accuracy": end, "energy": 30}, {"accuracy": half, "energy": 28})
        for n, (half, end) in enumerate([(0.78, 0.8), (0.71, late_starter_ends_at)])
    ]
    rival = rivals_among(earlier, objectives)[0]
    assert outclasses(rival, {"accuracy": 0.65, "energy": 28}, objectives) == pruned


def test_a_design_that_overflows_fails(recipe):
    leakless = {"kind": "lif", "voltage_decay": 0, "current_decay": 0}
    changes = {"neuron": leakless, "input": "isi:steps=300"}
    with pytest.raises(TrainingError, match="overflowed"):
        search(recipe, DATA, trials=1, epochs=1, limit=20, set=changes)


def test_a_failure_is_recorded_and_the_study_goes_on(recipe):
    ranged(recipe, 'layers.0 = ["conv:channels=2,kernel=9,padding=0", "dense:units=8"]')
    result = search(recipe, DATA)
    assert [trial.state for trial in result.trials] == ["failed", "complete"]
    assert "kernel is larger" in result.trials[0].cause

    spoilt = replace(result.trials[0], cause="=1+1", settings={"layers.0": -1})
    replace(result, trials=(spoilt,)).save_csv("t.csv")
    with (recipe.parent / "t.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["cause"], row["layers.0"]) == ("'=1+1", "-1")


def test_a_grid_outlives_a_first_row_that_fails(recipe):
    layers = 'layers.0 = ["conv:channels=2,kernel=9,padding=0", "dense:units=8"]'
    result = search(ranged(recipe, f"{layers}\ntraining.lr = [0.01, 0.02, 0.03, 0.04]"), DATA)
    assert [trial.state for trial in result.trials] == 4 * ["failed"] + 4 * ["complete"]


def test_one_cause_of_every_failure_stops_the_study_and_does_not_spoil_its_folder(recipe):
    ended = []
    with pytest.raises(TrainingError, match=r"first 4 trials all failed: .*no spikes"):
        search(recipe, (0 * DATA[0], DATA[1]), on_trial=ended.append)
    assert len(ended) == 4
    assert search(recipe, DATA, trials=1).front


@pytest.mark.parametrize("all_lost", [False, True])
def test_a_dead_worker_fails_its_trial_but_a_lost_cluster_fails_none(recipe, monkeypatch, all_lost):
    class Mortal:
        size = 1

        def __init__(self, work):
            self.work = work

        def submit(self, order):
            future = Future()
            if order.number == 1 if order else all_lost:
                future.set_exception(BackendError("gone"))
            else:
                future.set_result(self.work(order))
            return future

    with monkeypatch.context() as patch:
        patch.setattr(study, "open_workers", lambda work, _: nullcontext(Mortal(work)))
        with pytest.raises(BackendError) if all_lost else nullcontext():
            search(recipe, DATA, trials=3)
    causes = [trial.cause for trial in search(recipe, DATA, trials=3).trials]
    assert causes == [None, None if all_lost else "gone", None]


def test_a_folder_that_is_not_this_studys_is_refused_and_left_alone(recipe, tmp_path):
    def meanwhile(_):
        with pytest.raises(OutputError, match="another search is running"):
            search(recipe, DATA)

    search(recipe, DATA, trials=1, on_trial=meanwhile)
    before = contents(tmp_path)
    for change, cause in [
        ({"data": (DATA[0][::-1], DATA[1][::-1])}, "whose data"),
        ({"objectives": ["accuracy", "cores"]}, "objectives"),
        ({"set": {"training.batch_size": 8}}, "batch_size was 16, not 8"),
        ({"set": {"search.ranges.training.lr": [0.1]}}, "range of training.lr"),
        ({"seed": 1}, "seed"),
        ({"output": tmp_path}, "and no study"),
        ({"output": recipe}, "not a folder"),
    ]:
        with pytest.raises(OutputError, match=cause):
            search(recipe, **{"data": DATA} | change)
    assert contents(tmp_path) == before
    (tmp_path / "tiny-search" / "study.journal").write_text("notes\n")
    with pytest.raises(OutputError, match="damaged"):
        search(recipe, DATA)


def test_a_journal_that_a_full_disk_tore_in_its_first_line_is_begun_afresh(recipe, tmp_path):
    (folder := tmp_path / "tiny-search").mkdir()
    (folder / "study.journal").write_text('{"op_code":0,"worker_')
    assert search(recipe, DATA, trials=1).front


@pytest.mark.parametrize(
    ("sampler", "front", "advice"),
    [("nsga2", [0, 2], "2.toml"), ("nsga2", [0], "No trial beat"), ("grid", [0, 2], "0.toml")],
)
def test_the_command_suggests_a_design_other_than_the_recipe_itself(sampler, front, advice):
    trials = tuple(
        Trial(n, {}, "complete", {"accuracy": 1 - n / 10}, on_front=n in front, recipe=f"{n}.toml")
        for n in range(3)
    )
    result = SearchResult("tiny", (parse("accuracy"),), {}, sampler, trials, Path(), 1, 8, 8)
    assert advice in _advice(result, Path("data"))


def test_an_attacks_budget_is_chosen_once_on_the_baseline(recipe):
    options = {"objectives": ["accuracy", "robust:fgsm"], "set": {"search.prune": False}}
    first = search(recipe, DATA, trials=1, **options)
    later = search(recipe, DATA, trials=2, **options)
    assert is_settled(first.objectives)
    assert list(later.trials[1].values) == [objective.name for objective in first.objectives]


def test_a_recipe_with_no_ranges_is_searched_without_reading_the_test_split(recipe, tmp_path):
    write_simulated("cars", cars := tmp_path / "cars", 16)
    tests = [path for path in cars.rglob("*.dat") if "test" in str(path.relative_to(cars))]
    assert tests
    recipe.write_text(f'encoder = "bins:size=120x100,resize=6x5,steps=2,bin=20ms"\n{RECIPE}')
    with pytest.raises(DataError, match="never reads"):
        search(recipe, tests[0].parents[1])
    for path in tests:
        path.write_bytes(b"\xff")
    with pytest.warns(SnnkitWarning, match="usual ones .* layers.0.units, encoder.steps"):
        assert len(search(recipe, cars, trials=2, epochs=1).trials) == 2
