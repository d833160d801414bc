"""`robustness`: a model under every attack, behind every filter or beside its DNN."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.batches import Batches
from snnkit.attacks.choice import Attacks, fitting, listed, parsed
from snnkit.attacks.grid import Grid, OnBatches, Trial
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.verdict import Robustness
from snnkit.attacks.victim import Victim, pixels_of
from snnkit.datasets import Dataset
from snnkit.errors import OptionError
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
from snnkit.parallel import Cluster, on_cluster

if TYPE_CHECKING:
    from snnkit.attacks.images.source import Source

USUAL_ATTACKS = (
    *("uniform", "normal"),
    *("sparse", "frame", "corner", "dash", "mf-dash"),
    *("adaptive", "query"),
)
USUAL_IMAGE_ATTACKS = (
    *("noise", "window-noise", "imperceptible"),
    # What breaks a network on photographs leaves one on digits whole, so the budgets span both.
    *("fgsm:eps=0.03", "fgsm:eps=0.1", "pgd:eps=0.005", "pgd:eps=0.03", "pgd:eps=0.1", "cw"),
    *("rotate", "shift", "zoom", "rain", "snow", "hail"),
)
USUAL_LIMIT = 100
_SURVEYED = 32
_PASSED_SHARE = 0.99


def robustness(
    model: Model | PathLike,
    data: Any,
    *,
    attacks: Attacks = (),
    filters: str | Filter | Iterable[Filters] = (),
    threat_model: str = "B",
    dnn: Any = None,
    weights: PathLike | None = None,
    mean: Any = None,
    std: Any = None,
    split: str | None = None,
    limit: int | None = USUAL_LIMIT,
    seed: int = 0,
    cluster: Cluster = None,
    progress: Progress | None = None,
    **file_options: Any,
) -> Robustness:
    """Attack `limit` samples of `data`, or all if that is None. A call that was cut short resumes.

    `attacks` are the rows. Each of `filters` is a column, beside one with no filter and one with
    the model's own. Without either, the usual ones are taken. `cluster` is a Dask
    scheduler to run on.

    For images, `dnn` and its `weights` are anything that `convert` reads. It is attacked in the
    next column, and sees `(x - mean) / std`, by default as in its conversion.
    """
    model = as_model(model)
    of_images = takes_images(model)
    named = parsed(attacks)
    rows = named or parsed(USUAL_IMAGE_ATTACKS if of_images else USUAL_ATTACKS)
    chains = [chain(column) for column in listed(filters)]
    if of_images and chains:
        raise OptionError("filters act on events, but the model takes images")
    if dnn is None and any(given is not None for given in (weights, mean, std)):
        raise OptionError("weights, mean and std are those of a DNN, and none is given")
    if dnn is not None and not of_images:
        raise OptionError("a DNN is compared with a classifier of images, which this model is not")
    whole = replace(model, filters=()).open(data, split=split, **file_options)
    victim = Victim(model, pixels_of(model, whole))
    for attack in rows:
        attack.check(victim.model, victim.subject(whole.sample(0)))
    if model.classes:
        whole = whole.for_classes(model.classes, model.class_names)
    chosen = whole.limit(limit, seed)
    with on_cluster(cluster):
        if of_images:
            source = None if dnn is None else _source(model, dnn, weights, mean, std)
            grid = Grid(model, rows, ((),), threat_model, seed, victim.pixels, source)
            found = _in_batches(grid, chosen, progress)
        else:
            surveyed = map(victim.subject, intake.one_by_one(whole.limit(_SURVEYED)))
            columns = dict.fromkeys(
                [(), tuple(model.filters), *(chains or usual_filters(surveyed))]
            )
            kept = fitting(rows, victim, chosen, bool(named))
            grid = Grid(model, kept, tuple(columns), threat_model, seed)
            found = np.array(resumable_map(grid, chosen, progress), np.float64)
    kinds = float, bool, int, int, int, int, bool, float, int, float, float
    fields = (field.astype(k) for field, k in zip(found.transpose(3, 1, 2, 0), kinds, strict=True))
    left_out = tuple(str(attack) for attack in rows if attack not in grid.attacks)
    return Robustness(grid, chosen, len(whole), Trial(*fields), left_out)


def _source(*settings: Any) -> Source:
    from snnkit.attacks.images.source import Source

    return Source.of(*settings)


def _in_batches(grid: Grid, data: Dataset, progress: Progress | None) -> NDArray[np.float64]:
    batches = Batches(data)

    def told(done: int, _: int) -> None:
        if progress:
            progress(min(done * batches.size, len(data)), len(data))

    return np.concatenate(resumable_map(OnBatches(grid), batches, told), dtype=np.float64)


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
