"""The page that shows how a conversion follows its DNN, layer by layer."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from snnkit.conversion.coding import SIGMA_DELTA, Coding
from snnkit.conversion.diagnosis import DIVERGED, Diagnosis
from snnkit.conversion.durations import Sweep, sweep
from snnkit.conversion.layerwise import LayerFinding, full_scale_overflows
from snnkit.report import pictures
from snnkit.report.page import Page, Picture, Section, Table
from snnkit.report.text import printable

_BLUE, _ORANGE, _GREY = "#2666d9", "#e6590d", "#8a94a0"
_MAX_PLOTS = 60
_MAX_NAMED = 16
"""The most layers whose names fit along an axis."""
_TOO_LARGE = "The network is too large to convert again for a curve against the steps."
_SCORES = {"accuracy": "accuracy", "iou": "IoU", "agreement": "agreement", "output_error": "error"}


def diagnosis_page(name: str, found: Diagnosis, progress: Callable[..., None] | None) -> Page:
    if progress:
        progress(description="Comparing the layers")
    coding = found.best.coding
    verdict = "Within the tolerance" if found.passes else "Not sure to be within the tolerance"
    notes = [f"{verdict}, {found.goal}: {coding} {found.outcome}."]
    if not found.passes:
        notes.append(_sentence(found.explanation()))
    if found.guessing:
        notes.append(_sentence(found.guessing))
    marked = None if found.passes or found.cause.layer is None else found.diverging
    curves = sweep(found.bench, found.best, progress)
    accuracy = Section("Accuracy", [_errors(found.layers, marked)], _TOO_LARGE)
    if curves.curves:
        accuracy = Section("Accuracy", [*accuracy.blocks, _durations(found, curves)])
    sections = [
        accuracy,
        _correlations(found, marked),
        _neurons(found),
    ]
    return Page(f"Conversion of {name}", sections, notes)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _errors(layers: list[LayerFinding], marked: LayerFinding | None) -> Picture:
    figure, axes = pictures.labelled_axes("", "error")
    colours = [_ORANGE if layer is marked else _BLUE for layer in layers]
    errors = [layer.error for layer in layers]
    axes.bar(range(len(layers)), errors, color=colours)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if max(errors) > DIVERGED:
        axes.axhline(DIVERGED, color=_GREY, linestyle=":", linewidth=1)
    if len(layers) <= _MAX_NAMED:
        names = [printable(layer.name)[-16:] for layer in layers]
        axes.set_xticks(range(len(layers)), names, rotation=40, ha="right", parse_math=False)
    else:
        axes.set_xlabel("layer, numbered as below")
    key = " Orange is the first that diverges." if marked else ""
    return pictures.rendered(figure, f"Each layer's relative RMS error.{key}")


def _durations(found: Diagnosis, swept: Sweep) -> Picture:
    best = found.best
    key = next(key for key in _SCORES if getattr(best.comparison, key) is not None)
    figure, axes = pictures.labelled_axes("steps", _SCORES[key])
    for (coding, curve), colour in zip(swept.curves.items(), (_BLUE, _GREY), strict=False):
        values = [getattr(point, key) for point in curve.values()]
        axes.plot(list(curve), values, ".-", color=colour, label=_family(coding))
    if key in ("accuracy", "iou"):
        dnn = getattr(next(iter(swept.curves.values()))[1], f"dnn_{key}")
        axes.axhline(dnn, color="black", linestyle=":", linewidth=1, label="DNN")
    label = f"this network ({best.coding.kind})"
    mine = getattr(best.comparison, key)
    axes.plot(best.coding.steps, mine, "*", color=_ORANGE, markersize=13, label=label)
    longest = max([best.coding.steps, *(max(curve) for curve in swept.curves.values())])
    axes.set_xscale("log", base=2)
    ticks = [1 << power for power in range(longest.bit_length())]
    axes.set_xticks(ticks, map(str, ticks))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    caption = (
        f"Each dot is a quick conversion, judged on {swept.samples:,} held-out samples. "
        "A curve ends at 256 steps, or where it grows too costly."
    )
    if swept.samples < len(found.bench.data.held_out):
        caption += " The star is judged on all."
    return pictures.rendered(figure, caption)


def _family(coding: Coding) -> str:
    if coding.kind != "rate":
        return coding.kind
    return f"rate, {coding.reset} reset" + (f", DThIR {coding.dthir:g}" if coding.dthir else "")


def _correlations(found: Diagnosis, marked: LayerFinding | None) -> Section:
    layers, text = found.layers, ""
    shown = set(np.linspace(0, len(layers) - 1, min(_MAX_PLOTS, len(layers))).round().astype(int))
    if marked:
        shown |= {layers.index(marked) - 1, layers.index(marked)}
    if len(shown) < len(layers):
        text = f" {len(shown)} of the {len(layers)} layers are drawn."
    return Section(
        "Correlation",
        [
            _correlation(_title(layers, int(i)), layers[i], layers[i] is marked)
            for i in sorted(shown)
        ],
        "Each dot is a neuron on one sample. An exact layer lies on the diagonal. A staircase "
        f"means too few steps, a flat top clipping, and a sag a hard reset.{text}",
    )


def _title(layers: list[LayerFinding], index: int) -> str:
    name = printable(layers[index].name)
    return name if len(layers) <= _MAX_NAMED else f"#{index} {name}"


def _correlation(title: str, layer: LayerFinding, is_marked: bool) -> Picture:
    figure = Figure((2.5, 2.5))
    axes: Any = figure.add_axes((0.23, 0.19, 0.73, 0.73))
    low, high = float(layer.points.min()), float(layer.points.max())
    margin = 0.04 * (high - low) or 1
    ends = low - margin, high + margin
    axes.plot(ends, ends, color=_GREY, linewidth=0.7)
    colour = _ORANGE if is_marked else _BLUE
    axes.plot(*layer.points, ".", color=colour, markersize=3.5, markeredgewidth=0, alpha=0.35)
    axes.set(xlim=ends, ylim=ends)
    axes.set_xlabel("DNN activation", fontsize=9, labelpad=2)
    axes.set_ylabel("decoded spikes", fontsize=9, labelpad=2)
    axes.tick_params(labelsize=8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))
    axes.spines[["top", "right"]].set_visible(False)
    caption = f"{title}: error {layer.error:.2%}, r={layer.correlation:.3f}"
    return _small(pictures.rendered(figure, caption, 250))


def _small(picture: Picture) -> Picture:
    """In few colours, which keeps a page of sixty plots under a megabyte."""
    file = io.BytesIO()
    Image.open(io.BytesIO(picture.data)).convert("RGB").quantize(32).save(file, "PNG")
    return replace(picture, data=file.getvalue())


def _origin(layer: LayerFinding, coding: Coding) -> str:
    if layer.inherited > sum(layer.own.values()):
        return "earlier layers"
    if layer.main_cause == "weights" and coding.kind == SIGMA_DELTA:
        return "weights, dead bands"
    return layer.main_cause if layer.error else ""


def _neurons(found: Diagnosis) -> Section:
    extreme = full_scale_overflows(found.best.fit, found.bench.data)
    header = ["layer", "neurons", "error", "mostly from", "clipped", "dead", "unused"]
    rows = [
        [
            _title(found.layers, number),
            layer.neurons,
            f"{layer.error:.2%}",
            _origin(layer, found.best.coding),
            *(layer.clipped, layer.dead, layer.unused, layer.overflows, extreme[layer.name]),
        ]
        for number, layer in enumerate(found.layers)
    ]
    return Section(
        "Neurons",
        [Table(rows, [*header, "overflows", "at full scale"])],
        f"On {len(found.examined):,} held-out samples. A clipped neuron is asked for more than one "
        "spike a step. A dead one never fires though the DNN's does, and an unused one is silent "
        "in the DNN. Overflows count once a neuron and step, on those samples and on one with "
        "every input at its highest.",
    )
