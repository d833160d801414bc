"""The picture of a network on a chip: each core, and how full each of its resources is."""

from __future__ import annotations

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from snnkit.deploy.mapping import RESOURCES, CoreMap, capacity
from snnkit.report.page import Picture
from snnkit.report.pictures import rendered
from snnkit.report.text import printable

_COLUMNS, _SIDE, _MOST_CHIPS, _MOST_NAMED = 16, 0.86, 8, 20


def chip_picture(mapping: CoreMap) -> Picture:
    chip, room = mapping.chip, capacity(mapping.chip)
    limited = np.flatnonzero(np.isfinite(room))
    chips = min(-(-mapping.cores // chip.cores), _MOST_CHIPS)
    core = np.arange(chips * chip.cores)
    x, y = core % _COLUMNS, -(core // _COLUMNS) - core // chip.cores / 2
    names = list(dict.fromkeys(layer.owner for layer in mapping.placed))
    figure = Figure(
        (9, 0.3 + 4.7 * chips + min(len(names), _MOST_NAMED) / 20), layout="constrained"
    )
    axes = figure.add_subplot(aspect="equal", xlim=(-0.1, _COLUMNS), ylim=(y.min() - 0.1, 1))
    axes.set_axis_off()
    shades = np.where(core < mapping.cores, "0.86", "0.96").tolist()
    axes.add_collection(PolyCollection(_boxes(x, y, _SIDE, _SIDE), facecolors=shades))

    width, key = _SIDE / len(limited), []
    filled = np.zeros((min(mapping.cores, len(core)), len(limited)))
    for index, name in enumerate(names):
        colour = colormaps["tab20"]((2 * index + index // 10) % 20)
        heights = _SIDE * (mapping.usage(name) / room)[: len(filled), limited]
        at, bar = np.nonzero(heights)
        bars = _boxes(x[at] + bar * width, y[at] + filled[at, bar], 0.85 * width, heights[at, bar])
        axes.add_collection(PolyCollection(bars, facecolors=[colour]))
        filled += heights
        key.append(Patch(color=colour, label=" " + printable(name)[:24]))
    legend = figure.legend(
        handles=key[:_MOST_NAMED], frameon=False, loc="outside lower center", ncols=5
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    shown = ", ".join(RESOURCES[i].replace("_", " ") for i in limited)
    caption = f"{chip.title}: a square is a core, and its bars are the share used of: {shown}."
    if mapping.cores > len(core):
        caption += f" Only the first {chips} chips are drawn."
    return rendered(figure, caption, 900)


def _boxes(x: ArrayLike, y: ArrayLike, width: ArrayLike, height: ArrayLike) -> list[ArrayLike]:
    right, top = np.add(x, width), np.add(y, height)
    return list(np.array([[x, y], [right, y], [right, top], [x, top]]).transpose(2, 0, 1))
