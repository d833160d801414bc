"""Ranges, and the trials that are drawn from them. Nothing here trains."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from snnkit.errors import OptionError
from snnkit.recipes.catalogue import recipe_names
from snnkit.recipes.reading import read_recipe, recipe_toml
from snnkit.search import Trial
from snnkit.search.plan import read_plan
from snnkit.search.samplers import generations, quiet_optuna

SENSOR = 120, 100
RECIPE = 'layers = ["conv:channels=4", "dense"]\nencoder = "bins:steps=4,bin=2ms"\n'


@pytest.fixture
def planned(tmp_path):
    def plan(ranges, **options):
        (path := tmp_path / "recipe.toml").write_text(f"{RECIPE}[search.ranges]\n{ranges}")
        return read_plan(path, {}, SENSOR, **options)

    return plan


def drawn(plan, seed=0, value=lambda settings: {"accuracy": 0.5, "energy": 1.0}, done=()):
    done = dict(done)
    with quiet_optuna():
        for generation in generations(plan, seed, done):
            for number, settings in generation.items():
                done[number] = Trial(number, settings, "complete", value(settings))
    return done


@pytest.mark.parametrize("name", recipe_names())
def test_a_built_in_recipe_can_be_written_out_and_searched_as_it_is(name, tmp_path):
    (path := tmp_path / "written.toml").write_text(recipe_toml(recipe := read_recipe(name)))
    assert read_recipe(path) == recipe
    plan = read_plan(name, {}, (128, 128))
    assert plan.short.training.validation > 0
    assert plan.space.at(plan.space.own()) == recipe


def test_the_manuals_ranges_are_taken(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "search.md").read_text()
    (path := tmp_path / "page.toml").write_text(re.search("```toml\n(.*?)```", page, re.S)[1])
    assert len(drawn(read_plan(path, {}, SENSOR, trials=3))) == 3


def test_a_grid_is_every_combination_whether_or_not_keys_are_quoted(planned):
    ranges = (
        'encoder.bin = {low = "1ms", high = "2ms", step = "500us"}\n'
        '"neuron.threshold" = {low = 0.1, high = 0.35, step = 0.1}'
    )
    trials = drawn(planned(ranges, sampler="grid"))
    points = [tuple(trials[number].settings.values()) for number in sorted(trials)]
    assert points == [(b, t) for b in ("1ms", "1500us", "2ms") for t in (0.1, 0.2, 0.3)]


def test_whole_bounds_give_whole_numbers_only_where_the_key_needs_them(planned):
    keys = "neuron.threshold", "layers.0.channels", "encoder.steps"
    plan = planned("\n".join(f"{key} = {{low = 1, high = 3}}" for key in keys), trials=6)
    own, *others = (trial.settings for trial in drawn(plan).values())
    assert own == dict(zip(keys, (1.0, 4, 4), strict=True))
    assert {tuple(map(type, settings.values())) for settings in others} == {(float, int, int)}
    assert all(1 <= value <= 3 for settings in others for value in settings.values())


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ("neuron.treshold = [1]", "did you mean neuron.threshold"),
        ("layers.0.channels = [4, 0]", "layers.0.channels: .* at least 1"),
        ("layers.7.units = [4]", "no key layers.7"),
        ("encoder.bin = [1, 2]", "a unit"),
        ('encoder.bin = {low = "1ms", high = 5}', "all be times"),
        ("neuron.threshold = {low = 2, high = 1}", "below high"),
        ("neuron.threshold = {low = 1}", "high is missing"),
        ("neuron.threshold = {low = 1, high = 2, steps = 3}", "no key steps"),
        ("training.lr = {low = 0, high = 1, log = true}", "above 0"),
        ("neuron.voltage_decay = {low = 0.5, high = 2}", "from 0 to 1"),
        ("neuron.threshold = []", "list of choices"),
        ("neuron.threshold = {min = 1, max = 2}", "low = A"),
        ("training.validation = [0.1, 0.2]", "same samples"),
        ("training.lr = [0.1]\n[search.set]\ntraining.lr = 1", "has a range"),
    ],
)
def test_a_bad_range_is_refused_with_its_cause(planned, ranges, cause):
    with pytest.raises(OptionError, match=cause):
        planned(ranges)


def test_a_grid_that_is_endless_or_vast_is_refused(planned):
    with pytest.raises(OptionError, match="or a step"):
        planned("training.lr = {low = 0, high = 1}", sampler="grid")
    with pytest.raises(OptionError, match="the most is"):
        planned("training.lr = {low = 0, high = 1, step = 1e-12}", sampler="grid")


def test_no_recipe_is_drawn_twice_however_it_is_spelt(planned):
    plan = planned('encoder.offset = ["0ms", "1ms", "1000us"]', trials=9)
    assert len(drawn(plan)) == 2


def test_children_lie_near_their_parents_in_a_list_of_numbers(planned):
    plan = planned(f"layers.0.channels = {list(range(1, 201))}", trials=32, objectives=["accuracy"])
    done = drawn(plan, 0, lambda settings: {"accuracy": -abs(settings["layers.0.channels"] - 120)})
    assert np.median([done[number].values["accuracy"] for number in range(24, 32)]) > -25


def test_parents_at_the_lowest_end_of_a_log_range_have_children(planned):
    low = 0.003
    assert math.exp(math.log(low)) < low
    ranges = f"training.lr = {{low = {low}, high = 1, log = true}}\nlayers.0.channels = "
    plan = planned(ranges + "{low = 1, high = 99}", trials=17, objectives=["accuracy"])
    parents = [{"training.lr": low, "layers.0.channels": number + 1} for number in range(16)]
    done = {n: Trial(n, own, "complete", {"accuracy": n}) for n, own in enumerate(parents)}
    assert len(drawn(plan, 0, lambda _: {"accuracy": 0}, done)) == 17


def test_nsga2_breeds_from_the_best_and_draws_alike_after_a_break(planned):
    keys = "training.lr", "training.noise", "training.weight_decay", "neuron.current_decay"
    ranges = "\n".join(f"{key} = {{low = 0, high = 1}}" for key in keys)

    def value(settings):
        return {"accuracy": sum(settings.values())}

    def run(sampler, done=()):
        plan = planned(ranges, trials=48, sampler=sampler, objectives=["accuracy"])
        return drawn(plan, 0, value, done)

    def last_generations(done):
        return np.mean([done[number].values["accuracy"] for number in range(32, 48)])

    bred = run("nsga2")
    assert last_generations(bred) > last_generations(run("random")) + 0.5
    assert run("nsga2", {number: bred[number] for number in (*range(17), 19, 22)}) == bred
