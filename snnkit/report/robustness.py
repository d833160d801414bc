"""The page that shows a model under attack."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from snnkit.attacks.changes import differences
from snnkit.attacks.harness import Outcome
from snnkit.attacks.scores import WORST
from snnkit.attacks.verdict import Robustness
from snnkit.events import Events, Recording
from snnkit.filters import apply
from snnkit.model.sliding import stage_of
from snnkit.report import attacked_images, pictures, verdict
from snnkit.report.page import Page, Picture, Section, Strip
from snnkit.report.scores import budget_curves, heat_map
from snnkit.report.text import duration

_FRAME_WIDTH, _WIDE_FRAME_WIDTH = 112, 350
_POINTS, _CANDIDATES = 200, 32
_KEPT, _ADDED, _GONE = (52, 64, 82), (230, 70, 13), (125, 175, 240)
_FEW = 0.005
"""Additions on less than this share of the pixels are drawn larger, or nobody would find them."""


def robustness_page(name: str, result: Robustness) -> Page:
    overview, details = (_of_images if result.grid.pixels else _of_events)(result)
    legend = " ".join(verdict.legend(result))
    sections = [
        Section(verdict.heading(result), [heat_map(result.scores), *overview], legend),
        *details,
        Section(verdict.needed_title(result), [verdict.needed_table(result)]),
        Section(verdict.cost_title(result), [verdict.cost_table(result)]),
    ]
    return Page(f"{name} under attack", sections, verdict.doubts(result))


def _of_images(result: Robustness) -> tuple[list[Picture], list[Section]]:
    curves = [attacked_images.worst_curves(result, norm, (285, 480)) for norm in ("linf", "l2")]
    return curves, [attacked_images.examples(result)]


def _of_events(result: Robustness) -> tuple[list[Picture], list[Section]]:
    scores = result.scores
    rows, columns = verdict.labels(scores.rows), verdict.labels(scores.columns)
    budgets = _budgets(result)
    axes = "budget, changed events", verdict.metric_name(scores)

    worst = {label: result.by_budget(WORST, column, budgets) for column, label in columns.items()}
    caption = "Each filter against the worst attack that keeps within a budget."
    overview = budget_curves(budgets, worst, axes, (440, 370), caption)
    each_filter = [
        budget_curves(
            budgets,
            {rows[row]: result.by_budget(row, column, budgets) for row in _traced(result)},
            axes,
            (346, 240),
            f"Filter: {column}",
        )
        for column in columns
    ]
    against = "A sample counts as clean until the budget covers the changes that an attack made."
    return [overview], [_example(result), Section("Against the budget", each_filter, against)]


def _traced(result: Robustness) -> list[str]:
    searching = (a for a in result.grid.attacks if a.minimises or a.uses_gradient)
    return [WORST, *map(str, searching)]


def _budgets(result: Robustness) -> NDArray[np.float64]:
    """From none to just past where the last of the curves stops falling."""
    trials = result.trials
    harmful = np.where(trials.score < trials.score[0], trials.changes, np.inf)
    lowest = trials.score == trials.score.min(axis=0)
    traced = [result.scores.rows.index(row) for row in _traced(result)[1:]]
    ends = np.r_[np.where(lowest, harmful, np.inf).min(axis=0).ravel(), harmful[traced].ravel()]
    top = 1.5 * ends[np.isfinite(ends)].max(initial=10)
    return np.asarray(np.r_[0, np.unique(np.geomspace(1, top, _POINTS).round())])


def _example(result: Robustness) -> Section:
    """The grid keeps no recordings, so one sample is attacked again."""
    grid, item = result.grid, _telling(result)
    (sample, label), bare = grid.labelled(item), grid.harnesses[0]
    clean, *attacked = ([outcome for outcome, _ in row] for row in grid.outcomes(item))
    windows = list(stage_of(bare.victim.model).windows(sample))
    span = max(sample.start_us, windows[0].start_us), min(sample.stop_us, windows[-1].stop_us)
    width = _WIDE_FRAME_WIDTH if sample.size[0] > 2 * sample.size[1] else _FRAME_WIDTH

    def frame(stage: str, shown: Recording, outcome: Outcome) -> Picture:
        pixels = _changes(sample.between(*span), shown.between(*span))
        return pictures.still(pixels, width, f"{stage}\n{verdict.decided(grid.model, outcome)}")

    scores, strips, first = result.scores, [], frame("clean", sample, clean[0])
    rows, columns = (list(verdict.labels(s).values()) for s in (scores.rows, scores.columns))
    for row, outcomes in enumerate(attacked, 1):
        means = scores.values[row].mean(axis=1)
        best = int(means[1:].argmax()) + 1 if len(means) > 1 else 0
        # An attack that sees the filter makes a recording for each, and this filter's is shown.
        attempt = outcomes[best].attempt
        frames = [first, frame("attacked", attempt.sample, bare.judge(attempt, sample, label))]
        if best:
            filtered = apply(grid.columns[best], attempt.sample)
            frames.append(frame(columns[best], filtered, outcomes[best]))
        strips.append(Strip(rows[row], frames, f"{attempt.changes.total:,} changes"))
    text = (
        f"The {duration(span[1] - span[0])} that the model reads of one sample, and each "
        "attack's best filter. Added events are orange, and removed ones blue."
    )
    return Section("Clean, attacked and filtered", strips, text)


def _telling(result: Robustness) -> Any:
    """An item that is right behind every filter, that many attacks fool, and has much to see."""
    fooled = result.trials.fooled
    merit = (1 + fooled[:, 0].sum(axis=0)) / (1 + len(fooled) * fooled[0].sum(axis=0))
    subject = result.grid.harnesses[0].victim.subject
    candidates = np.argsort(-merit, kind="stable")[:_CANDIDATES]
    shown = max(candidates, key=lambda i: merit[i] * len(subject(result.data.sample(i))) ** 0.25)
    return result.data[shown]


def _changes(before: Recording, after: Recording) -> pictures.Pixels:
    """`after` in grey, with what it gained and lost since `before` in colour."""
    gone, new, _ = differences(before, after)

    def counts(events: Events) -> NDArray[Any]:
        places = events["y"].astype(np.intp) * before.size[0] + events["x"]
        return np.bincount(places, minlength=np.prod(before.size)).reshape(before.size[::-1])

    had, lost, gained = (
        counts(before.events),
        counts(before.events[gone]),
        counts(after.events[new]),
    )
    full = np.percentile(had[had > 0], 90) if had.any() else 1
    ink = np.sqrt(np.minimum((had - lost) / full, 1))[..., None]
    pixels = np.asarray(255 - ink * np.subtract(255, _KEPT), np.uint8)
    pixels[lost > had / 2] = _GONE
    few = np.count_nonzero(gained) < _FEW * had.size
    pixels[maximum_filter(gained > 0, max(1, max(had.shape) // 50) if few else 1)] = _ADDED
    return pixels
