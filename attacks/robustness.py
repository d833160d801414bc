"""`robustness`: a model under every attack, behind every filter."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from snnkit.attacks.base import Attack
from snnkit.attacks.catalogue import parse
from snnkit.attacks.grid import Grid, Trial
from snnkit.attacks.verdict import Robustness
from snnkit.attacks.victim import Victim
from snnkit.events import Recording
from snnkit.files import PathLike
from snnkit.filters import (
    BackgroundActivity,
    Filter,
    Filters,
    HotPixel,
    Mask,
    SpatioTemporalCorrelation,
    chain,
)
from snnkit.filters.base import MAX_PERIOD_US
from snnkit.journal import resumable_map
from snnkit.model import Model, intake
from snnkit.model.evaluation import Progress
from snnkit.model.model import as_model

USUAL_ATTACKS = (
    *("uniform", "normal"),
    *("sparse", "frame", "corner", "dash", "mf-dash"),
    *("adaptive", "query"),
)
USUAL_LIMIT = 100
_SURVEYED = 32
_PASSED_SHARE = 0.99


def robustness(
    model: Model | PathLike,
    data: Any,
    *,
    attacks: str | Attack | Iterable[str | Attack] = (),
    filters: str | Filter | Iterable[Filters] = (),
    threat_model: str = "B",
    split: str | None = None,
    limit: int | None = USUAL_LIMIT,
    seed: int = 0,
    progress: Progress | None = None,
    **file_options: Any,
) -> Robustness:
    """Attack `limit` samples of `data`, or all if that is None. A call that was cut short resumes.

    `attacks` are the rows. Each of `filters` is a column, beside one with no filter and one with
    the model's own. Without either, the usual ones are taken.
    """
    model = as_model(model)
    rows = tuple(dict.fromkeys(map(parse, _listed(attacks) or USUAL_ATTACKS)))
    chains = [chain(column) for column in _listed(filters)]
    whole = replace(model, filters=()).open(data, split=split, **file_options)
    victim = Victim(model)
    for attack in rows:
        attack.check(victim.model, victim.subject(whole.sample(0)))
    if model.classes:
        whole = whole.for_classes(model.classes, model.class_names)
    chains = chains or usual_filters(map(victim.subject, intake.one_by_one(whole.limit(_SURVEYED))))
    columns = dict.fromkeys([(), tuple(model.filters), *chains])
    grid = Grid(model, rows, tuple(columns), threat_model, seed)
    chosen = whole.limit(limit, seed)
    found = np.array(resumable_map(grid, chosen, progress), np.float64)
    kinds = float, bool, int, int, int, int, bool, float
    fields = (field.astype(k) for field, k in zip(found.transpose(3, 1, 2, 0), kinds, strict=True))
    return Robustness(grid, chosen, len(whole), Trial(*fields))


def usual_filters(recordings: Iterable[Recording]) -> list[tuple[Filter, ...]]:
    """One filter of each kind. What counts as a busy pixel is read off the clean recordings."""
    counts, durations_us = [], []
    for recording in recordings:
        events = recording.events
        durations_us.append(recording.duration_us)
        pixels = events["y"].astype(np.int64) << 16 | events["x"]
        _, owners, seen = np.unique(pixels, return_inverse=True, return_counts=True)
        counts.append(np.quantile(seen[owners], _PASSED_SHARE) if len(events) else 1)
    busy = _rounded(max(2, np.quantile(counts, 0.75)))
    gap_us = _rounded(np.median(durations_us) / busy)
    hot = HotPixel(min(gap_us, MAX_PERIOD_US), max(2, busy // 2))
    return [(BackgroundActivity(),), (Mask(busy),), (SpatioTemporalCorrelation(2),), (hot,)]


def _rounded(value: Any) -> int:
    """To one significant figure."""
    return max(1, int(float(f"{value:.1g}")))


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
