"""The search: widths are chosen on one half of the data, and checked on the other."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from snnkit.attacks.faults.rerun import Rerun
from snnkit.conversion.coding import check_tolerance
from snnkit.datasets import Dataset
from snnkit.errors import OptionError, SnnkitWarning
from snnkit.files import PathLike
from snnkit.model import Model
from snnkit.model.model import as_model
from snnkit.model.provenance import superseded
from snnkit.search.compression.budget import Budget
from snnkit.search.compression.judging import Check, Loss, halves, loss_of
from snnkit.search.compression.ladder import Ladder, first
from snnkit.search.compression.narrowing import Narrower, Widths, tightened
from snnkit.search.compression.result import BudgetError, Compression, Tried
from snnkit.search.compression.rounding import SCHEMES

_HEARD = 2048
"""The samples whose spikes guide the rounding."""
_PROBE_SHARE = 20
_PROBED = (64, 256)
"""The samples that rank the layers: a twentieth of those for choosing, within these limits."""


def compress(
    model: Model | PathLike,
    data: Any,
    *,
    tolerance: float = 0.5,
    memory: float | str | None = None,
    cores: int | None = None,
    rounding: str | Sequence[str] = tuple(SCHEMES),
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **file_options: Any,
) -> Compression:
    """Narrow each layer's weights, within an estimated loss of `tolerance` points on unseen data.

    `memory` is bytes, or a share of the model's own, such as "50%" or 0.5. With that or `cores`
    the result is the most accurate found within the budget, and otherwise the smallest within the
    tolerance. If none meets both, `BudgetError` holds the best for each. Without labels, twice
    `tolerance` is the percentage of decisions that may change.
    """
    check_tolerance(tolerance)
    schemes = _schemes(rounding)
    model = as_model(model)
    budget = Budget.of(model.network, memory, cores)
    choosing, checking = halves(model, data, split, limit, seed, **file_options)
    search = _Search(model, choosing, checking, tolerance, budget, seed)
    picks = []
    for done, scheme in enumerate(schemes):
        if progress:
            progress(done, len(schemes) + 1)
        ladder = search.add(scheme)
        picks.append(search.fitted(ladder) if budget else search.smallest(ladder))
    if progress:
        progress(len(schemes), len(schemes) + 1)
    found = [pick for pick in picks if pick]
    if budget:
        return search.within_budget(found)
    result = search.within_tolerance(found)
    if result.model.network == tightened(model.network):
        message = (
            f"no weight was rounded: {len(checking):,} samples show no narrower model to be "
            f"within {tolerance:g} points; give more data or a larger tolerance"
        )
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    return result


def _schemes(rounding: str | Sequence[str]) -> list[str]:
    names = [rounding] if isinstance(rounding, str) else list(rounding)
    if not names or not set(names) <= set(SCHEMES):
        raise OptionError(f"rounding must be among {', '.join(SCHEMES)}, got {rounding!r}")
    return [name for name in SCHEMES if name in names]


class _Pick(NamedTuple):
    ladder: Ladder
    widths: Widths
    figures: Tried


class _Search:
    def __init__(
        self,
        model: Model,
        choosing: Dataset,
        checking: Dataset,
        tolerance: float,
        budget: Budget,
        seed: int,
    ) -> None:
        self._given, model = model, replace(model, network=tightened(model.network))
        self._model, self._tolerance, self._budget, self._seed = model, tolerance, budget, seed
        self._allowed, self._checked_on = tolerance / 100, len(checking)
        probed = min(max(len(choosing) // _PROBE_SHARE, _PROBED[0]), _PROBED[1])
        # Rounding fits the samples that it hears, so they are kept apart from the probe's.
        backwards = choosing.subset(range(len(choosing))[::-1][:_HEARD])
        self._narrower = Narrower(model, backwards, seed)
        self._probe = Rerun(model, choosing.subset(range(min(probed, len(choosing)))))
        self._choosing = Rerun(model, choosing)
        self._original = self._choosing.values(model.network)
        self._check, self._checks = Check(model, checking), 0
        self._ladders: list[Ladder] = []
        self._tried: dict[tuple[str, tuple[int, ...]], _Pick] = {}

    def add(self, scheme: str) -> Ladder:
        self._ladders.append(Ladder(self._narrower, scheme, self._probe, self._allowed))
        return self._ladders[-1]

    def fitted(self, ladder: Ladder) -> _Pick | None:
        widths = ladder.fitted(self._budget)
        return None if widths is None else self._try(ladder, widths)

    def smallest(self, ladder: Ladder) -> _Pick:
        """The last rung within the tolerance. The first is the original, which always is."""
        lower = ladder.rungs[1:]
        passed = first(
            len(lower), lambda n: self._try(ladder, lower[n]).figures.loss_bound > self._allowed
        )
        return self._try(ladder, ladder.rungs[passed])

    def within_tolerance(self, picks: list[_Pick]) -> Compression:
        """Check the smallest pick. One that fails steps back up its ladder, and all vie again."""
        rungs, stride = {pick.ladder: pick.ladder.rungs.index(pick.widths) for pick in picks}, 1
        while True:
            ladder = min(rungs, key=lambda each: each.network(each.rungs[rungs[each]]).weight_bytes)
            result, overflows = self._checked(ladder, ladder.rungs[rungs[ladder]], picks)
            if result.loss.bound <= self._allowed and not overflows:
                return result
            # Growing strides keep the checks few, and so the chance that one passes by luck.
            rungs[ladder], stride = max(0, rungs[ladder] - stride), stride + 1

    def within_budget(self, picks: list[_Pick]) -> Compression:
        fitted, budget = None, self._budget
        if picks:
            best = min(picks, key=lambda pick: pick.figures.loss_bound)
            fitted, overflows = self._checked(best.ladder, best.widths, picks)
            if fitted.loss.bound <= self._allowed and not overflows:
                return fitted
            fault = "overflows" if overflows else self._shortfall(fitted.loss)
            cause = f"the best model within {budget} {fault}"
        else:
            ladder = self._ladders[0]
            least = budget.taken_by(ladder.network(ladder.rungs[-1]))
            cause = f"no model fits {budget}, as the narrowest weights take {least}"
        accurate = self.within_tolerance([self.smallest(ladder) for ladder in self._ladders])
        if budget.holds(accurate.model.network):
            return accurate
        raise BudgetError(
            f"{cause}; the smallest that {self._checked_on:,} samples show to be within "
            f"{self._tolerance:g} points takes {budget.taken_by(accurate.model.network)}",
            accurate,
            fitted,
        )

    def _shortfall(self, loss: Loss) -> str:
        text = f"may lose {loss.points} points"
        before, after = loss.original_score, loss.score
        if before is None or after is None or self._model.readout.metric == "rmse":
            return text
        seen = before - after
        hint = ", so more data may clear it" if seen < self._allowed else ""
        return f"{text} ({100 * seen:.2f} measured{hint})"

    def _try(self, ladder: Ladder, widths: Widths) -> _Pick:
        if (key := (ladder.scheme, tuple(widths.values()))) not in self._tried:
            network, bound = ladder.network(widths), 0.0
            if network != self._model.network:
                values, labels = self._choosing.values(network), self._choosing.dataset.labels
                bound = loss_of(self._model.readout, self._original, values, labels).bound
            figures = Tried(ladder.scheme, network.weight_bytes, bound)
            self._tried[key] = _Pick(ladder, widths, figures)
        return self._tried[key]

    def _checked(
        self, ladder: Ladder, widths: Widths, picks: list[_Pick]
    ) -> tuple[Compression, int]:
        network, data = ladder.network(widths), self._choosing.dataset
        loss, overflows = self._check(network)
        self._checks += 1
        record = {
            "rounding": ladder.scheme,
            "weight_bits": [c.weight_bits for c in network.connections],
            "original_weight_bytes": self._given.network.weight_bytes,
            "loss_bound": loss.bound,
            "tolerance": self._tolerance,
            "seed": int(self._seed),
        }
        provenance = superseded(self._given, "before_compression") | {"compression": record}
        result = Compression(
            model=replace(self._model, network=network, provenance=provenance),
            original=self._given,
            rounding=ladder.scheme,
            loss=loss,
            tolerance=self._tolerance,
            budget=self._budget,
            schemes=[pick.figures for pick in picks],
            tried=[pick.figures for pick in self._tried.values()],
            chosen_on=len(data),
            checked_on=self._checked_on,
            checks=self._checks,
            split=data.split,
        )
        return result, overflows
