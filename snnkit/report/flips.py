"""What a search for harmful bit flips found, for the terminal and as a page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from snnkit.report.page import Page, Picture, Section, Table

if TYPE_CHECKING:
    from snnkit.attacks.faults.search import BitSearch


def summary_table(result: BitSearch) -> Table:
    score, aim = result.score, result.towards
    rows = [
        ("flips", f"{len(result.flips)} of {result.bits:,} bits"),
        ("accuracy", f"{score.mean:.2%} (95% interval {score.low:.1%} to {score.high:.1%})"),
        ("goal", f"under {result.below:.2%}, {'reached' if result.reached else 'not reached'}"),
        ("with no flips", f"{result.clean_accuracy:.2%}"),
        ("with as many at random", f"{result.random_accuracy:.2%}"),
        *([] if aim is None else [("pushed towards class", result.model.class_name(aim))]),
        ("scored on", f"{result.samples:,} samples"),
        ("flips chosen on", result.chosen_on),
    ]
    return Table(rows)


def flip_table(result: BitSearch) -> Table:
    rows = [
        (n, s.layer, s.source, list(s.index), s.bit, s.old, s.new, f"{s.accuracy:.2%}")
        for n, s in enumerate(result.steps, 1)
    ]
    return Table(rows, ("flip", "layer", "from", "weight", "bit", "old", "new", "accuracy"))


def flips_page(name: str, result: BitSearch) -> Page:
    sections = [Section("Accuracy against flips", [_curves(result), summary_table(result)])]
    if result.flips:
        text = "Each accuracy is with that flip and those above it. Bit 0 is the least."
        sections.append(Section("The flips", [flip_table(result)], text))
    note = "Simulated on the engine. The search is greedy, so fewer flips may do as much."
    return Page(f"Bit search: {name}", sections, [note])


def _curves(result: BitSearch) -> Picture:
    from snnkit.report import pictures

    figure, axes = pictures.labelled_axes("flipped bits", "accuracy")
    searched = [result.clean_accuracy, *(step.accuracy for step in result.steps)]
    axes.plot(list(result.random), list(result.random.values()), "s-", label="at random", ms=4)
    axes.plot(searched, "o-", label="by search", ms=4)
    axes.axhline(result.below, color="grey", linestyle=":", label="goal")
    axes.set_ylim(0, 1.03)
    axes.locator_params("x", integer=True)
    axes.yaxis.set_major_formatter("{x:.0%}")
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return pictures.rendered(figure, "Random flips are a mean over seeded draws.")
