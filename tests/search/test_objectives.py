"""Objectives equal what `evaluate` and `inspect` give, and budgets follow the thesis's loop."""

from dataclasses import replace

import numpy as np
import pytest
from event_victims import random_model, random_recording
from small_models import brightest_pixel

import snnkit
from snnkit import attacks
from snnkit.encoding import TimeBins
from snnkit.errors import OptionError
from snnkit.report.inspection import inspect
from snnkit.search import budget
from snnkit.search.objectives import is_settled, measure, parse, settled

PIXELS = brightest_pixel()


def images(count=24):
    x = np.random.default_rng(0).random((count, 1, 1, 4), np.float32)
    return x, x.reshape(count, 4).argmax(axis=1)


def recordings(model, count=8):
    samples = [random_recording(seed) for seed in range(count)]
    return samples, model.predict(samples)


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (" Energy ", "energy"),
        ("robust", "robust"),
        ("robust:eps=0.1", "robust:pgd:eps=0.1"),
        ("robust:budget=5,samples=100", "robust:adaptive:budget=5"),
        ("robust:level=low", "robust:level=low"),
        ("Robust: FGSM, floor = .7, eps=0.2,", "robust:fgsm:eps=0.2,floor=0.7"),
        ("robust:frame,samples=9", "robust:frame:samples=9"),
    ],
)
def test_a_name_is_a_spec_that_reads_back(spec, name):
    assert parse(spec).name == name
    assert parse(name) == parse(spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("speed", "no objective 'speed'; choose from accuracy, energy"),
        ("accuracy,energy", "takes no keys"),
        ("robust:pdg", "no attack 'pdg'"),
        ("robust:eps=8", "share of the pixel range"),
        ("robust:samples=0", "samples must be 1 or more"),
        ("robust:floor=70", "floor must be from 0 to 1"),
        ("robust:eps=0.1,level=low", "level chooses a budget"),
    ],
)
def test_a_bad_spec_names_its_cause(spec, cause):
    with pytest.raises(OptionError, match=cause):
        parse(spec)


@pytest.mark.parametrize("runs", [1, 3])
def test_cost_is_that_of_inspect_over_all_the_runs_of_a_decision(tmp_path, runs):
    model = random_model(TimeBins(size=(12, 9), steps=5, bin_us=4000, held=runs))
    model.save(path := tmp_path / "model.h5")
    data = recordings(model)
    facts = inspect(path, data=data)
    cost = facts["cost"]
    assert cost["runs"] == runs * len(data[1])
    assert measure(["energy", "latency", "cores"], model, data) == pytest.approx(
        {
            "energy": runs * cost["energy_uj"],
            "latency": (runs - 1) * cost["period_us"] + cost["latency_us"],
            "cores": facts["cores"],
        }
    )


def test_robust_objectives_equal_evaluate_under_each_attack():
    data, budgets = images(), (0.05, 0.2)
    specs = [f"robust:pgd:eps={eps},steps=3,samples=16" for eps in budgets]
    found = measure(["accuracy", *specs], PIXELS, data, seed=3)
    expected = [
        snnkit.evaluate(PIXELS, data, attack=f"pgd:eps={eps},steps=3", limit=16, seed=3).score
        for eps in budgets
    ]
    assert list(found.values()) == [snnkit.evaluate(PIXELS, data).score, *expected]
    assert 1 > expected[0] > expected[1]


def test_events_get_a_budgeted_attack_that_is_told_of_the_filters():
    model = random_model(filters=["mask"])
    data = recordings(model, 6)
    (objective,) = settled(["robust:floor=0"], model, data)
    assert objective.attack.startswith("adaptive:budget=")
    expected = snnkit.evaluate(model, data, attack=objective.attack, threat_model="C").score
    assert measure([objective], model, data) == {objective.name: expected}
    assert expected < 1


def test_a_model_that_did_not_learn_is_not_counted_robust():
    x, y = images()
    (weights,) = PIXELS.network.connections
    network = replace(PIXELS.network, connections=[replace(weights, weights=np.zeros((4, 4)))])
    silent, spec = replace(PIXELS, network=network), "robust:fgsm:eps=0.01"
    assert snnkit.evaluate(silent, (x, y), attack="fgsm:eps=0.01").score > 0
    assert measure([spec], silent, (x, y)) == {spec: 0}
    with pytest.raises(OptionError, match="too little to choose an attack's budget"):
        settled(["robust"], silent, (x, y))

    y[:12] = (y[:12] + 1) % 4
    found = measure([f"{spec},floor=0.5", f"{spec},floor=0.7"], PIXELS, (x, y))
    assert [value > 0 for value in found.values()] == [True, False]


def test_the_budget_is_the_one_that_a_loop_over_all_finds_nearest_to_half():
    data = images()
    half = snnkit.evaluate(PIXELS, data).score / 2
    gaps = {
        eps: abs(snnkit.evaluate(PIXELS, data, attack=f"fgsm:eps={eps}").score - half)
        for eps in budget.ladder(attacks.parse("fgsm"))
    }
    eps = min(gaps, key=gaps.get)
    specs = ["cores", "robust:fgsm", "robust:fgsm:level=low", "robust:fgsm:level=high"]
    chosen = settled(specs, PIXELS, data)
    assert chosen[0] == parse("cores")
    found = [attacks.parse(objective.attack).eps for objective in chosen[1:]]
    assert found == pytest.approx([eps, eps / 10, 3 * eps])
    assert is_settled(map(str, chosen))
    assert not is_settled(specs)
    assert settled(chosen, PIXELS, images(8)) == chosen


@pytest.mark.parametrize("fall", [0, 0.7, 2.4, 5.5, 40])
def test_bisection_does_as_well_as_the_loop_wherever_the_score_falls(fall):
    def score(size):
        return 0.9 / (1 + np.exp(size - fall))

    budgets = range(1, 9)
    nearest = min(abs(score(size) - 0.45) for size in budgets)
    assert abs(score(budget.halving(budgets, score, 0.9)) - 0.45) == pytest.approx(nearest)


def test_an_open_budget_or_an_unfit_attack_is_refused():
    with pytest.raises(OptionError, match="no budget yet"):
        measure(["robust:pgd"], PIXELS, images())
    with pytest.raises(OptionError, match="acts on events"):
        settled(["robust:frame"], PIXELS, images())
