"""A simulated Trojan in tables and pictures, for the terminal and the page."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from snnkit.attacks.scores import Scores
from snnkit.report.page import Page, Picture, Section, Strip, Table
from snnkit.report.verdict import score_table

if TYPE_CHECKING:
    from snnkit.attacks.faults.trojans.result import Implant, Trojan

ACTIVATION = "The comparator fires, in % of images (95% interval)"
ACCURACY = "Accuracy in % (95% interval)"
CIRCUIT = "The circuit. Transistors are an estimate by the thesis's formula, without the comparator"
_SHOWN, _WIDTH = 6, 140
_CLEAN, _STAMPED = "#2667d9", "#e6590d"


def summary(result: Trojan) -> str:
    box, style = result.trigger.box, result.trigger.style
    return (
        f"A {style.mode} trigger of {box['width']} x {box['height']} pixels at x={box['x']}, "
        f"y={box['y']}, within {style.strength:.0%} of the pixel range. Fitted on {result.fitted}, "
        f"and simulated on {len(result.data):,} others."
    )


def tables(result: Trojan) -> dict[str, Table]:
    implants = result.implants.values()
    circuit: list[list[object]] = [
        ["layer", *(i.layer for i in implants)],
        ["neuron", *(str(i.neuron) for i in implants)],
        ["threshold", *(f"{i.threshold:.6g}" for i in implants)],
        ["flipped bits", *(len(i.flips) for i in implants)],
        ["transistors to flip them", *(i.overhead.flips for i in implants)],
        ["transistors to count spikes", *(i.overhead.counter for i in implants)],
        ["transistors in all", *(i.overhead.total for i in implants)],
    ]
    return {
        ACTIVATION: _rates(result.activation),
        ACCURACY: score_table(result.scores, "images"),
        CIRCUIT: Table(circuit, ["", *result.implants]),
    }


def _rates(scores: Scores) -> Table:
    """Finer than accuracies are, since stealth is a matter of hundredths of a percent."""
    cell = "{:.2f} ({:.2f}-{:.2f})"
    rows = [
        [row, *(cell.format(*np.multiply(100, scores[row, column])) for column in scores.columns)]
        for row in scores.rows
    ]
    return Table(rows, ["images", *scores.columns])


def trojan_page(name: str, result: Trojan) -> Page:
    from snnkit.report.scores import heat_map  # matplotlib is slow to load

    shown, implant = tables(result), result.implants["SNN"]
    histograms = [_histogram(*entry) for entry in result.implants.items()]
    choice = (
        f"The target is neuron {implant.neuron} of {implant.layer}. "
        f"The thesis's rule, the largest sum of absolute weights, picks neuron {result.strongest}."
    )
    sections = [
        Section("Accuracy", [heat_map(result.scores)], f"{ACCURACY}. {summary(result)}"),
        Section("Activation", [*histograms, shown[ACTIVATION]], f"{ACTIVATION}."),
        Section("Trigger", _strips(result), choice),
        Section("Hardware overhead", [shown[CIRCUIT]], f"{CIRCUIT}."),
    ]
    return Page(f"A simulated hardware Trojan in {name}", sections)


def _strips(result: Trojan) -> list[Strip]:
    from matplotlib import colormaps

    from snnkit.attacks.faults.trojans.trigger import colours
    from snnkit.report.pictures import still

    trigger = result.trigger
    slope = trigger.gradient.mean(axis=0)
    gradient = colormaps["RdBu_r"](0.5 + slope / (2 * np.abs(slope).max() or 1), bytes=True)
    making = [
        still(np.asarray(gradient)[..., :3], _WIDTH, "gradient: red excites"),
        still(colours(trigger.mask[None].astype(np.float32)), _WIDTH, "mask"),
        still(colours(trigger.shown), _WIDTH, "trigger, on grey"),
    ]
    places = np.unique(np.linspace(0, len(result.data) - 1, _SHOWN).astype(np.intp))
    clean = result.data.read(places)
    strips = [Strip("How it is made", making)]
    for row, (title, images) in enumerate({"Clean": clean, "Stamped": trigger(clean)}.items()):
        implant = result.implants["SNN"]
        outcomes = zip(implant.fired[row, places], implant.infected[row, places], strict=True)
        captions = [
            f"{'fires' if fired else 'quiet'}, {'right' if right else 'wrong'}"
            for fired, right in outcomes
        ]
        pairs = zip(trigger.style.pixels.unit(images), captions, strict=True)
        strips.append(Strip(title, [still(colours(image), _WIDTH, text) for image, text in pairs]))
    return strips


def _histogram(name: str, implant: Implant) -> Picture:
    from snnkit.report.pictures import labelled_axes, rendered

    figure, axes = labelled_axes("summed spikes" if name == "SNN" else "activation", "images")
    edges = np.histogram_bin_edges(np.append(implant.activations, implant.threshold), 50)
    clean, stamped = implant.activations
    axes.hist(clean, edges, color=_CLEAN, alpha=0.8, label="clean", log=True)
    axes.hist(stamped, edges, color=_STAMPED, alpha=0.8, label="stamped", log=True)
    axes.axvline(implant.threshold, color="#14202e", linestyle="--", label="threshold")
    axes.set_ylim(bottom=0.5)
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return rendered(figure, f"{name}: neuron {implant.neuron} of {implant.layer}")
