"""The page of a search shows what its trials hold, whatever became of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from snnkit.report import search
from snnkit.search.objectives import parse
from snnkit.search.results import SearchResult, Trial

ROBUST = "robust:pgd:eps=0.1,floor=0.7"


def trial(number, a, b, state, *values, **more):
    named = dict(zip(("accuracy", "energy", ROBUST), values, strict=False))
    return Trial(number, {"a": a, "b": b}, state, named, **more)


STUDY = SearchResult(
    name="<b>mine",
    objectives=tuple(map(parse, ["accuracy", "energy"])),
    ranges={"a": "[1, 2]", "b": "two words"},
    sampler="nsga2",
    trials=(
        trial(0, 1, "$x^$", "complete", 0.5, 90.0, 0.0),
        trial(1, 1, "y", "complete", 0.9, 3.0, 0.25, on_front=True),
        trial(2, 2, "$x^$", "failed", cause="<script> never fires"),
        trial(3, 2, "y", "pruned", 0.2, 5.0, 0.0),
    ),
    folder=Path("study"),
    epochs=1,
    training_samples=90,
    validation_samples=10,
)


@pytest.fixture
def drawn(monkeypatch):
    """The main axes of each picture."""
    found, rendered = [], search.rendered
    monkeypatch.setattr(
        search, "rendered", lambda *given: (found.append(given[0].axes[0]), rendered(*given))[1]
    )
    return found


def test_the_plot_tells_front_dominated_pruned_and_baseline_apart(drawn):
    page = search.search_page(STUDY)
    (axes,) = drawn
    assert {dots.get_label(): dots.get_offsets().tolist() for dots in axes.collections} == {
        "front": [[3, 90]],
        "dominated": [[90, 50]],
        "baseline": [[90, 50]],
        "pruned": [[5, 20]],
    }
    (table,) = page.sections[0].blocks
    assert table.header == ("trial", "accuracy, %", "estimated energy, µJ", "a", "b")
    assert table.rows == [("1", "90.0", "3", "1", "y"), ("0, baseline", "50.0", "90", "1", "$x^$")]
    html = page.html()
    assert "2: &lt;script&gt; never fires" in html
    assert "<b>" not in html


def test_a_grid_over_two_keys_has_a_heat_map_for_each_objective(drawn):
    search.search_page(
        replace(STUDY, sampler="grid", objectives=(parse("accuracy"), parse(ROBUST)))
    )
    clean, attacked, _ = drawn
    assert [label.get_text() for label in clean.get_yticklabels()] == ["$x^$", "y"]
    for axes, first in ((clean, [50, 90]), (attacked, [np.nan, 25])):
        values = axes.images[0].get_array().filled(np.nan)
        np.testing.assert_equal(values.T, [first, [np.nan, np.nan]])
    assert {text.get_position(): text.get_text() for text in attacked.texts} == {
        (0, 0): "did not\nlearn",
        (0, 1): "25.0",
        (1, 0): "failed",
        (1, 1): "pruned",
    }


@pytest.mark.parametrize(("specs", "plots"), [(["energy"], 1), (["accuracy", "energy", ROBUST], 3)])
def test_each_pair_of_objectives_has_a_plot(drawn, specs, plots):
    search.search_page(replace(STUDY, objectives=tuple(map(parse, specs))))
    assert len({(axes.get_xlabel(), axes.get_ylabel()) for axes in drawn}) == plots


def test_a_study_with_only_failures_still_has_a_page():
    page = search.search_page(replace(STUDY, trials=STUDY.trials[2:3]))
    assert [section.title for section in page.sections] == ["Failed trials", "Ranges"]
