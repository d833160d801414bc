"""A table of scores as a heat map, and scores against a budget."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, cycle

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import NDArray

from snnkit.attacks.scores import Estimate, Scores
from snnkit.report import pictures
from snnkit.report.page import HeatMap, Picture, Tile
from snnkit.report.verdict import figures, labels

_SHADES = LinearSegmentedColormap.from_list(
    "score",
    [(0, "#b5322a"), (0.35, "#ee9866"), (0.65, "#f7f0e3"), (0.85, "#a9cde3"), (1, "#5b9bcb")],
)
_DARK_BELOW = 0.2
_LINES = "#cdd3db", "#2667d9", "#e6590d", "#1a9e77", "#9353c4", "#c9a100", "#d9458b", "#7d8896"


def heat_map(scores: Scores) -> HeatMap:
    columns = labels(scores.columns)
    tiles = {
        label: [_tile(scores[row, column]) for column in columns]
        for row, label in labels(scores.rows).items()
    }
    return HeatMap(tiles, list(columns.values()))


def _tile(found: Estimate) -> Tile:
    ink = "#ffffff" if found.mean < _DARK_BELOW else "#14202e"
    return Tile(*figures(found), to_hex(_SHADES(found.mean)), ink)


def budget_curves(
    budgets: NDArray[np.float64],
    lines: Mapping[str, NDArray[np.float64]],
    names: tuple[str, str],
    size: tuple[int, int],
    caption: str,
    counts: bool = True,
) -> Picture:
    """Scores from 0 to 1 against `budgets` from 0 up, in a picture of `size` CSS pixels.

    Budgets that are `counts` lie on a logarithmic axis.
    """
    figure = Figure((size[0] / 100, size[1] / 100), layout="constrained")
    axes = figure.add_subplot(xlabel=names[0], ylabel=f"{names[1]}, %", ylim=(-2, 102))
    axes.set_prop_cycle(color=_LINES)
    # Lines often coincide, so the first is a broad band, and later ones are thinner or broken.
    styles = chain([(6, "-"), (2, "-"), (1.7, "-")], cycle([(1.5, "--"), (1.7, ":")]))
    for (name, scores), (width, dashes) in zip(lines.items(), styles, strict=False):
        axes.step(budgets, 100 * scores, dashes, where="post", label=name, linewidth=width)
    if counts:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlim(0, budgets[-1])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eef1f4")
    axes.tick_params(labelsize=8)
    axes.legend(frameon=False, fontsize=8, handlelength=1.8)
    return pictures.rendered(figure, caption, size[0])
