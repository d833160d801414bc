"""A robustness verdict in words and tables, for the terminal and the page alike."""

from __future__ import annotations

import re
from collections.abc import Sequence

from snnkit.attacks.scores import WORST, Estimate, Scores
from snnkit.attacks.verdict import Robustness
from snnkit.filters.chains import spelt
from snnkit.report.page import Table

_SETTING = re.compile(r"[:,]([^:,+]+)")
NEEDED = "Changed events that fool half of the samples that were right (-: none found)"
COSTS = "What each attack spent on a sample, on average, with no filter"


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


def needed_table(result: Robustness) -> Table:
    rows, columns = labels(result.scores.rows), labels(result.scores.columns)
    cells = []
    for row in (*result.minimising, WORST):
        needed = (result.changes_needed(row, column) for column in columns)
        cells.append([rows[row], *("-" if count is None else count for count in needed)])
    return Table(cells, ["attack", *columns.values()])


def cost_table(result: Robustness) -> Table:
    rows, bare = labels(result.scores.rows), result.scores.columns[0]
    costs = {rows[row]: result.cost(row, bare) for row in result.scores.rows[1:-1]}
    cells = [[label, *(round(n) for n in cost.values())] for label, cost in costs.items()]
    return Table(cells, ["attack", *next(iter(costs.values()))])


def heading(result: Robustness) -> str:
    data, metric = result.data, metric_name(result.scores)
    drawn = f"{len(data):,} of {result.available:,}" if len(data) < result.available else len(data)
    source = f"{data.title}, {data.split}" if data.split else data.title
    if data.labels is None:
        metric = "agreement with the clean decision"
    return f"{metric[0].upper()}{metric[1:]} in % (95% interval) on {drawn} samples of {source}"


def legend(result: Robustness) -> list[str]:
    """What the columns are, and who knew them."""
    grid = result.grid
    own = {spelt(grid.model.filters): " (the model's own)"}
    columns = ", ".join(column + own.get(column, "") for column in result.scores.columns[1:])
    if not columns:
        return ["Threat model A: there is no filter."]
    knowing = dict.fromkeys(attack.name for attack in grid.attacks if attack.knows_filters)
    known = f"only {' and '.join(knowing)} can see" if knowing else "no attack sees"
    known = "the attacks see" if grid.threat_model == "C" else known
    return [f"Filters: {columns}.", f"Threat model {grid.threat_model}: {known} the filter."]


def doubts(result: Robustness) -> list[str]:
    """A line for each column in which the gradient may be masked, with its strongest sign."""
    lines = []
    for column, label in labels(result.scores.columns).items():
        if flags := [flag for flag in result.flags if flag.filter == column]:
            where = "with no filter" if column == result.scores.columns[0] else f"behind {label}"
            strongest = max(flags, key=lambda flag: flag.samples)
            lines.append(f"The gradient may be masked {where}: {strongest.message}.")
    return lines
