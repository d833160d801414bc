"""A sweep of faults in words, tables and curves, for the terminal and the page alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from snnkit.attacks.faults.sweep import Sweep, spelt
from snnkit.report.page import Page, Picture, Section, Table
from snnkit.report.verdict import figures, metric_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXES = {
    "rate": "share of bits flipped",
    "flips": "bits flipped",
    "magnitude": "noise / layer's range",
}
_MOST_CURVES = 10
RANKING = "Least resilient first. Tolerated: the highest level that costs at most one point"


def heading(sweep: Sweep) -> str:
    mean, interval = figures(sweep.clean)
    metric = metric_name(sweep.scores)
    return (
        f"{metric[0].upper()}{metric[1:]} in % (95% interval) by {_AXES[sweep.axis]}: "
        f"{sweep.patterns} patterns each on {sweep.scores.samples:,} samples, in simulation. "
        f"Without faults: {mean} ({interval})"
    )


def ranking_table(sweep: Sweep) -> Table:
    scores = sweep.scores
    means = dict(zip(scores.rows, scores.patterns.mean(axis=(1, 2)), strict=True))
    rows = [
        [
            row,
            sweep.sizes[row],
            "-" if (level := sweep.tolerated(row)) is None else spelt(level),
            f"{means[row]:.1%}",
        ]
        for row in sweep.ranking
    ]
    return Table(rows, ["where", sweep.size, "tolerated", f"mean {metric_name(scores)}"])


def faults_page(title: str, sweep: Sweep) -> Page:
    from snnkit.report.scores import heat_map

    bands = "Bands are 95% intervals of the mean, over both the patterns and the samples."
    return Page(
        title,
        [
            Section("Scores", [heat_map(sweep.scores)], heading(sweep)),
            Section("Curves", [_curves(sweep)], bands),
            Section("Resilience", [ranking_table(sweep)], RANKING),
        ],
    )


def _curves(sweep: Sweep) -> Picture:
    from snnkit.report import pictures

    scores, rows = sweep.scores, sweep.ranking[:_MOST_CURVES]
    figure, axes = pictures.labelled_axes(_AXES[sweep.axis], f"{metric_name(scores)}, %")
    figure.set_size_inches(9, 4)
    axes.axhline(100 * sweep.clean.mean, color="#7d8896", linestyle="--", linewidth=1)
    lines = []
    for row in rows:
        mean, low, high = 100 * np.array([scores[row, column] for column in scores.columns]).T
        lines += axes.plot(sweep.levels, mean, marker="o", markersize=3.5)
        colour = lines[-1].get_color()
        axes.fill_between(sweep.levels, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.vlines(sweep.levels, low, high, color=colour, linewidth=0.8)
    caption = "The dashed line is the model without faults."
    if len(rows) == 1:
        axes.plot(sweep.levels, 100 * scores.patterns[0], "k.", markersize=3, alpha=0.35)
        caption += " Each dot is one pattern."
    else:
        names = [row.replace("$", r"\$") for row in rows]  # or it would be read as mathematics
        figure.legend(lines, names, frameon=False, fontsize=9, loc="outside right upper")
    if len(rows) < len(scores.rows):
        caption += f" The {len(rows)} least resilient of {len(scores.rows)} are shown."
    _scale(axes, sweep.levels)
    return pictures.rendered(figure, caption, 900)


def _scale(axes: Axes, levels: tuple[float, ...]) -> None:
    if levels[0]:
        axes.set_xscale("log")
    else:
        axes.set_xscale("symlog", linthresh=min(levels[1:], default=1), linscale=0.5)
    axes.set_xticks(levels, list(map(spelt, levels)))
    axes.minorticks_off()
    axes.set_ylim(-2, 102)
    axes.grid(color="#eef1f4")
