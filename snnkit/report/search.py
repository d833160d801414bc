"""The page of a search: its Pareto front, a grid's heat maps, and the trials that failed."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from snnkit.report.page import Page, Picture, Section, Table
from snnkit.report.pictures import labelled_axes, rendered
from snnkit.report.text import cell
from snnkit.search.objectives import ACCURACY, Objective, Robust
from snnkit.search.results import SearchResult, Trial

_SAMPLERS = {"nsga2": "NSGA-II", "random": "random search", "grid": "a grid"}
_MARKS: dict[str, dict[str, Any]] = {
    "pruned": {"marker": "x", "color": "#b4bcc7", "s": 20, "linewidths": 1},
    "dominated": {"color": "#7d8896", "s": 16},
    "front": {"color": "#e6590d", "s": 34},
    "baseline": {"marker": "D", "facecolors": "none", "edgecolors": "#2667d9", "s": 110},
}
_MOST_NUMBERED, _MOST_WRITTEN, _LONGEST_LABEL = 16, 10, 44
_PAGE_LETTERS = 116
_WIDE = 20
"""Costs that differ by this factor lie on a logarithmic axis."""


def search_page(result: SearchResult) -> Page:
    sections = []
    if result.sampler == "grid" and len(result.keys) == 2:
        maps = [_heat_map(result, objective) for objective in result.objectives]
        sections.append(Section("Heat maps", maps, "Yellow is the best, and purple the worst."))
    if front := result.front:
        text = "No other trial is as good in every objective and better in one."
        if (baseline := _baseline(result)) and baseline.values and not baseline.on_front:
            front, text = [*front, baseline], f"{text} The baseline, which is beaten, comes last."
        sections.append(Section("Pareto front", list(_tables(result, front)), text))
        sections.append(Section("Trade-offs", list(_plots(result)), "Numbers are those of trials."))
    if failed := [trial for trial in result.trials if trial.state == "failed"]:
        rows = [[f"{t.number}: {t.cause}", _settings(t)] for t in failed]
        sections.append(Section("Failed trials", [Table(rows, ["trial and cause", "settings"])]))
    sections.append(Section("Ranges", [Table(list(result.ranges.items()))]))
    return Page(f"Search: {result.name}", sections, list(_notes(result)))


def _notes(result: SearchResult) -> Iterator[str]:
    states = Counter(trial.state for trial in result.trials)
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
    yield (
        f"Trials by {_SAMPLERS[result.sampler]}: {counts or 'none'}. Training: "
        f"{result.epochs:,} epoch{'s' * (result.epochs != 1)} on {result.training_samples:,} "
        f"samples. Every value is of {result.validation_samples:,} validation samples, on which "
        "the front was also chosen, so score a chosen model once on test data."
    )
    if any(objective.estimated for objective in result.objectives):
        yield "Energy and latency are for one decision, and are estimates from Loihi 1's costs."
    if counts := " or ".join(map(cell, sorted(_attacked(result)))):
        yield f"Attacks run on {counts} of them. A network that did not learn scores 0, unattacked."


def _attacked(result: SearchResult) -> set[int]:
    robust = (o for o in result.objectives if isinstance(o, Robust))
    return {min(o.protocol.samples, result.validation_samples) for o in robust}


def _baseline(result: SearchResult) -> Trial | None:
    """Every sampler but the grid begins with the recipe as it stands."""
    return (
        None if result.sampler == "grid" else next((t for t in result.trials if not t.number), None)
    )


def _tables(result: SearchResult, trials: Sequence[Trial]) -> Iterator[Table]:
    """The trials' values and settings, in as many tables as keep every column unbroken."""
    baseline = _baseline(result)
    names = ["trial", *(f"{t.number}{', baseline' * (t is baseline)}" for t in trials)]
    columns = [
        *([_title(o), *(_figure(o, t.values[o.name]) for t in trials)] for o in result.objectives),
        *([key, *(_spelt(t.settings[key]) for t in trials)] for key in result.keys),
    ]
    while columns:
        part = [names, columns.pop(0)]
        while columns and sum(max(map(len, c)) + 3 for c in (*part, columns[0])) <= _PAGE_LETTERS:
            part.append(columns.pop(0))
        header, *rows = zip(*part, strict=True)
        yield Table(rows, header)


def _plots(result: SearchResult) -> Iterator[Picture]:
    if len(result.objectives) == 1:
        yield _plot(result, None, result.objectives[0])
    for up, across in combinations(result.objectives, 2):
        yield _plot(result, across, up)


def _plot(result: SearchResult, across: Objective | None, up: Objective) -> Picture:
    """Each trial by two objectives, or by its number and the only one."""
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in (measured := [trial for trial in result.trials if trial.values]):
        beaten = "pruned" if trial.state == "pruned" else "dominated"
        groups["front" if trial.on_front else beaten].append(trial)
        if trial is _baseline(result):
            groups["baseline"].append(trial)

    def place(trial: Trial) -> tuple[float, float]:
        x = _shown(across, trial.values[across.name]) if across else trial.number
        return x, _shown(up, trial.values[up.name])

    figure, axes = labelled_axes(_label(_title(across)) if across else "trial", _label(_title(up)))
    if len(result.objectives) == 2 and across:  # with more, the front is no line in any one plane
        stairs = sorted(map(place, groups["front"]), reverse=across.maximise)
        axes.step(*np.transpose(stairs), where="post", color="#f3b48f", linewidth=1, zorder=0.9)
    for kind, marks in _MARKS.items():
        if groups[kind]:
            axes.scatter(*np.transpose(list(map(place, groups[kind]))), label=kind, **marks)
    numbers = defaultdict(list)
    for trial in groups["front"] if len(groups["front"]) <= _MOST_NUMBERED else ():
        numbers[place(trial)].append(str(trial.number))
    for at, names in numbers.items():
        axes.annotate(", ".join(names), at, (4, 4), textcoords="offset points", fontsize=7)
    xs, ys = np.transpose(list(map(place, measured)))
    for name, objective, values in (("x", across, xs), ("y", up, ys)):
        axis = getattr(axes, f"{name}axis")
        if objective and objective.unit and 0 < _WIDE * values.min() <= values.max():
            axes.set(**{f"{name}scale": "log"})
            axis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        elif not (values % 1).any():
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.margins(0.07)
    figure.legend(frameon=False, loc="outside upper center", ncols=len(_MARKS), fontsize=9)
    return _picture(
        figure, "A pruned trial stands where it was stopped." if groups["pruned"] else ""
    )


def _heat_map(result: SearchResult, objective: Objective) -> Picture:
    """The first key runs across and the second upwards. Scores share one scale."""
    spelt = [[_spelt(trial.settings[key]) for key in result.keys] for trial in result.trials]
    columns, rows = (list(dict.fromkeys(point[axis] for point in spelt)) for axis in (0, 1))
    values = np.full((max(len(rows), 1), max(len(columns), 1)), np.nan)
    words: dict[tuple[int, int], str] = {}
    for trial, (column, row) in zip(result.trials, spelt, strict=True):
        at = rows.index(row), columns.index(column)
        if trial.state != "complete":
            words[at] = trial.state
        elif isinstance(objective, Robust) and objective.spares(trial.values.get(ACCURACY.name)):
            words[at] = "did not\nlearn"
        else:
            values[at] = _shown(objective, trial.values[objective.name])
            words[at] = _figure(objective, trial.values[objective.name])

    figure, axes = labelled_axes(*map(_label, result.keys))
    shades = colormaps["viridis" if objective.maximise else "viridis_r"].with_extremes(
        bad="#eef1f4"
    )
    limits = {} if objective.unit else {"vmin": 0, "vmax": 100}
    drawn = axes.imshow(values, cmap=shades, origin="lower", aspect="auto", **limits)
    figure.colorbar(drawn)
    axes.set_title(_label(_title(objective)), fontsize=11)
    axes.spines[:].set_visible(False)
    for axis, names in ((axes.xaxis, columns), (axes.yaxis, rows)):
        ticks = range(0, len(names), len(names) // (_MOST_WRITTEN + 1) + 1)
        axis.set_ticks(ticks, [_label(names[tick], 16) for tick in ticks])
    if sum(len(name) for name in columns) > _LONGEST_LABEL:
        axes.tick_params("x", labelrotation=30, labelsize=8)
    for (y, x), word in words.items() if max(values.shape) <= _MOST_WRITTEN else ():
        is_dark = np.mean(shades(drawn.norm(values[y, x]))[:3]) < 0.45
        ink = "#ffffff" if is_dark else "#14202e"
        axes.text(x, y, word, ha="center", va="center", color=ink, fontsize=12 - len(columns) / 2)
    return _picture(figure, "")


def _picture(figure: Any, caption: str) -> Picture:
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a setting may hold dollar signs
    return rendered(figure, caption)


def _title(objective: Objective) -> str:
    return objective.title if objective.unit else f"{objective.title}, %"


def _shown(objective: Objective, value: float) -> float:
    return value if objective.unit else 100 * value


def _figure(objective: Objective, value: float) -> str:
    return cell(float(value)) if objective.unit else f"{100 * value:.1f}"


def _settings(trial: Trial) -> str:
    return " ".join(f"{key}={_spelt(value)}" for key, value in trial.settings.items())


def _spelt(setting: Any) -> str:
    """In full, since it is a value to copy into a recipe."""
    if setting is None:
        return "default"
    return cell(setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False))


def _label(text: str, most: int = _LONGEST_LABEL) -> str:
    text = cell(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
