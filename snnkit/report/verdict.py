"""A robustness verdict in words and tables, for the terminal and the page alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import starmap

from snnkit.attacks.grid import TRANSFER
from snnkit.attacks.harness import Outcome
from snnkit.attacks.scores import WORST, Estimate, Scores
from snnkit.attacks.verdict import Robustness
from snnkit.filters.chains import spelt
from snnkit.model import Model
from snnkit.report.page import Table

_SETTING = re.compile(r"[:,]([^:,+]+)")
NORMS = {"l0": "L0", "l2": "L2", "linf": "Linf"}
_OTHER_FUNCTION = 0.2
"""A DNN that is this much less accurate than its SNN is not being fed as it was trained."""


def labels(specs: Sequence[str]) -> dict[str, str]:
    """Short names for SPECs: each keeps only the settings that tell it from its namesakes."""
    short = {}
    for spec in specs:
        name = _SETTING.sub("", spec)
        namesakes = [other.split("+") for other in specs if _SETTING.sub("", other) == name]
        parts = []
        for place, part in enumerate(spec.split("+")):
            shared = set.intersection(*(set(_SETTING.findall(n[place])) for n in namesakes))
            own = ",".join(setting for setting in _SETTING.findall(part) if setting not in shared)
            parts.append(f"{part.partition(':')[0]}:{own}".rstrip(":"))
        short[spec] = "+".join(parts)
    return short


def metric_name(scores: Scores) -> str:
    return "IoU" if scores.metric == "iou" else scores.metric


def figures(found: Estimate) -> tuple[str, str]:
    """A mean and its interval, in percent."""
    mean = "100" if found.mean == 1 else f"{100 * found.mean:.1f}"
    return mean, f"{100 * found.low:.0f}-{100 * found.high:.0f}"


def score_table(scores: Scores, corner: str) -> Table:
    rows, columns = labels(scores.rows), labels(scores.columns)
    cells = [
        [label, *("{:>4} ({})".format(*figures(scores[row, column])) for column in columns)]
        for row, label in rows.items()
    ]
    return Table(cells, [corner, *columns.values()])


def needed_title(result: Robustness) -> str:
    what = "The L2 change that fools" if result.grid.pixels else "Changed events that fool"
    return f"{what} half of the samples that were right (-: none found)"


def cost_title(result: Robustness) -> str:
    where = "against the SNN" if result.grid.pixels else "with no filter"
    return f"What each attack spent on a sample, on average, {where}"


def decided(model: Model, outcome: Outcome) -> str:
    if not model.classes:
        return f"IoU {outcome.score:.2f}"
    label = int(outcome.decision)
    name = model.class_names[label] if model.class_names else f"class {label}"
    return f"{name}\N{NO-BREAK SPACE}{'✓' if outcome.score else '✗'}"


def needed_table(result: Robustness) -> Table:
    rows, columns = labels(result.scores.rows), labels(result.scores.columns)
    cells, size = [], "l2" if result.grid.pixels else "changes"
    for row in (*result.minimising, WORST):
        needed = (result.size_needed(row, column, size) for column in columns)
        cells.append([rows[row], *("-" if n is None else _amount(size, n) for n in needed)])
    return Table(cells, ["attack", *columns.values()])


def cost_table(result: Robustness) -> Table:
    rows, bare = labels(result.scores.rows), result.scores.columns[0]
    costs = {rows[row]: result.cost(row, bare) for row in result.scores.rows[1:-1]}
    cells = [[label, *starmap(_amount, cost.items())] for label, cost in costs.items()]
    return Table(cells, ["attack", *(NORMS.get(key, key) for key in next(iter(costs.values())))])


def _amount(size: str, value: float) -> int | str:
    return f"{value:.3f}" if size in ("l2", "linf") else round(value)


def heading(result: Robustness) -> str:
    data, metric = result.data, metric_name(result.scores)
    drawn = f"{len(data):,} of {result.available:,}" if len(data) < result.available else len(data)
    source = f"{data.title}, {data.split}" if data.split else data.title
    if data.labels is None:
        metric = "agreement with the clean decision"
    noun = "sample" if result.available == 1 else "samples"
    return f"{metric[0].upper()}{metric[1:]} in % (95% interval) on {drawn} {noun} of {source}"


def legend(result: Robustness) -> list[str]:
    """What the columns are, and who knew them."""
    grid = result.grid
    if pixels := grid.pixels:
        ends = (", ".join(f"{value:.4g}" for value in end) for end in (pixels.low, pixels.high))
        units = "Budgets and sizes are shares of the pixel range, {} to {}.".format(*ends)
        transfer = f"In {TRANSFER}, the SNN judges the examples made for the DNN."
        return (
            [units, f"Each network is attacked in its own right. {transfer}"]
            if grid.dnn
            else [units]
        )
    own = {spelt(grid.model.filters): " (the model's own)"}
    columns = ", ".join(column + own.get(column, "") for column in result.scores.columns[1:])
    if not columns:
        return ["Threat model A: there is no filter."]
    knowing = dict.fromkeys(attack.name for attack in grid.attacks if attack.knows_filters)
    known = f"only {' and '.join(knowing)} can see" if knowing else "no attack sees"
    known = "the attacks see" if grid.threat_model == "C" else known
    return [f"Filters: {columns}.", f"Threat model {grid.threat_model}: {known} the filter."]


def doubts(result: Robustness) -> list[str]:
    """A line for each reason to doubt the table, such as a column whose gradient may be masked."""
    lines, clean = [], result.trials.score[0].mean(axis=1)
    if result.left_out:
        names = ", ".join(labels(result.left_out).values())
        lines.append(f"The worst case lacks {names}, for which a recording is too long.")
    if result.grid.dnn and clean[1] < clean[0] - _OTHER_FUNCTION:
        lines.append(
            f"The DNN is right on only {clean[1]:.0%} of the clean images: is it this model's, "
            "and does it need --mean and --std?"
        )
    for column, label in labels(result.scores.columns).items():
        if flags := [flag for flag in result.flags if flag.filter == column]:
            where = "with no filter" if column == result.scores.columns[0] else f"behind {label}"
            where = f"in the {label}" if result.grid.pixels else where
            strongest = max(flags, key=lambda flag: flag.samples)
            lines.append(f"The gradient may be masked {where}: {strongest.message}.")
    return lines
