"""What a compression saved and lost, for the terminal and as a page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from snnkit.report.page import Page, Picture, Section, Table

if TYPE_CHECKING:
    from snnkit.search.compression import Compression

_LINEAR_POINTS = 5
"""Past this loss, a linear axis would hide what happens near the tolerance."""


def summary_table(result: Compression) -> Table:
    before, after = (model.network.weight_bytes for model in (result.original, result.model))
    loss, metric = result.loss, result.model.readout.metric
    rows = [("weight bytes", f"{before:,} to {after:,} ({after / max(before, 1):.1%})")]
    if all(result.cores):
        rows.append(("cores, estimated", "{:,} to {:,}".format(*result.cores)))
    if result.budget:
        rows.append(("budget", str(result.budget)))
    rows.append(("rounding", result.rounding))
    if loss.score is not None:
        style = ".4g" if metric == "rmse" else ".2%"
        rows.append((metric, f"{loss.original_score:{style}} to {loss.score:{style}}"))
    if loss.agreement is not None:
        rows.append(("decisions unchanged", f"{loss.agreement:.2%}"))
    source = f" of the {result.split} split" if result.split else ""
    bound = f"up to {loss.points} points, of {result.tolerance:g} allowed (no guarantee)"
    rows += [
        ("unseen loss, estimated", bound),
        ("chosen on", f"{result.chosen_on:,} samples{source}"),
        ("scored on", f"{result.checked_on:,} others"),
    ]
    return Table(rows)


def layer_table(result: Compression) -> Table:
    rows = [list(layer.values()) for layer in result.layers]
    return Table(rows, ("layer", "from", "weights", "bits before", "bits", "bytes"))


def scheme_table(result: Compression) -> Table:
    rows = [(s.rounding, s.weight_bytes, f"{s.loss_bound:.2%}") for s in result.schemes]
    return Table(rows, ("rounding", "bytes", "loss bound when choosing"))


def compression_page(name: str, result: Compression) -> Page:
    sections = [
        Section("Result", [summary_table(result)]),
        Section("Bits of each layer", [layer_table(result)], "Pools and comparators stay exact."),
        Section("The search", [_tried(result), scheme_table(result)]),
    ]
    note = "Simulated on the engine. A bound is an estimate with a margin, for data like this."
    return Page(f"Compression: {name}", sections, [note])


def _tried(result: Compression) -> Picture:
    from snnkit.report import pictures

    figure, axes = pictures.labelled_axes("weight bytes", "loss bound, points")
    for scheme in result.schemes:
        tried = sorted(t for t in result.tried if t.rounding == scheme.rounding)
        sizes, bounds = [t.weight_bytes for t in tried], [100 * t.loss_bound for t in tried]
        axes.plot(sizes, bounds, "o-", label=scheme.rounding, ms=4)
    size = result.model.network.weight_bytes
    axes.plot(size, 100 * result.loss.bound, "k*", label="result", ms=11)
    axes.axhline(result.tolerance, color="grey", linestyle=":", label="tolerance")
    if result.budget.weight_bytes:
        axes.axvline(result.budget.weight_bytes, color="grey", linestyle="--", label="budget")
    if axes.get_ylim()[1] > _LINEAR_POINTS:
        axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return pictures.rendered(figure, "The star is from samples that the search did not choose on.")
