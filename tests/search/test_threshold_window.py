"""The ready search is the thesis's grid, on the spiking LeNet."""

from dataclasses import replace

from snnkit.recipes.reading import read_recipe
from snnkit.search.objectives import is_settled
from snnkit.search.plan import read_plan


def test_it_trains_the_spiking_lenet():
    ready, lenet = read_recipe("threshold-window"), read_recipe("lenet-snn")
    assert replace(ready, description=lenet.description) == lenet


def test_every_network_that_learns_is_attacked_at_fixed_budgets():
    plan = read_plan("threshold-window", {})
    assert (plan.sampler, list(plan.space.ranges)) == ("grid", ["neuron.threshold", "input.steps"])
    clean, *attacked = plan.objectives
    assert clean.name == "accuracy"
    assert is_settled(attacked)
    assert {(objective.attack[:3], objective.protocol.floor) for objective in attacked} == {
        ("pgd", 0.7)
    }
