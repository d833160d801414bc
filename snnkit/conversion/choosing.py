"""Which of the candidate codings are worth building, given those that were built before."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from snnkit.conversion.coding import Coding
from snnkit.conversion.trials import Bench, Trial

_ROUGH_FITTED, _ROUGH_HELD_OUT = 64, 128
_WORTH_A_ROUGH_TRIAL = 4 * _ROUGH_HELD_OUT
_CLEARLY = 2
"""A rough trial rules a coding out if it loses this many times the tolerance."""


def trials_of(
    bench: Bench,
    codings: Iterable[Coding],
    passes: Callable[[Trial], bool],
    tolerance: float,
    tell: Callable[[Coding], None],
) -> Iterator[Trial]:
    """Build each coding that could still pass at a lower cost. `tolerance` is a fraction."""
    rough_bench, seen = cache(lambda: _smaller(bench)), list[Trial]()
    for coding in codings:
        if _cannot_win(coding, seen, passes, tolerance):
            continue
        tell(coding)
        has_rival = coding.kind == "rate" and any(map(passes, seen))
        if has_rival and len(bench.data.held_out) >= _WORTH_A_ROUGH_TRIAL:
            rough = _at_best(rough_bench().attempt(coding))
            if rough.comparison.loss_bound > _CLEARLY * tolerance:
                seen.append(rough)
                continue
        seen.append(bench.refined(bench.attempt(coding), passes))
        yield seen[-1]


def _smaller(bench: Bench) -> Bench:
    data = bench.data
    fitted, held_out = data.fitted[:_ROUGH_FITTED], data.held_out.limit(_ROUGH_HELD_OUT, data.seed)
    few = replace(data, fitted=fitted, held_out=held_out)
    return Bench(bench.dnn, bench.layers, few, bench.task)


def _at_best(rough: Trial) -> Trial:
    """With a low guess at its loss in place of the bound, which few samples make high."""
    found = rough.comparison
    wrong = found.output_error if found.agreement is None else 1 - found.agreement
    return replace(rough, comparison=replace(found, loss_bound=wrong / 4))


def _cannot_win(
    coding: Coding, trials: Sequence[Trial], passes: Callable[[Trial], bool], tolerance: float
) -> bool:
    """Whether the trials so far show that `coding` is not worth building."""
    rivals = [t.operations for t in trials if passes(t)]
    if coding.kind == "rate":
        if any(t.fit.split for t in trials):
            return True  # it has the eight-bit weights that were too coarse, and cannot be split
        if rivals and (last := trials[-1]).coding.kind == "rate":
            # At best the error falls as the steps grow, and the loss with the error's square.
            least_loss = last.comparison.loss_bound * (last.coding.steps / coding.steps) ** 2
            if least_loss > tolerance:
                return True
        # It only adds noise to graded coding, so must win on cost.
        rivals += [t.operations for t in trials if t.coding.kind == "graded"][-1:]
    return bool(rivals) and _fewest_operations(coding, trials) >= min(rivals)


def _fewest_operations(coding: Coding, trials: Sequence[Trial]) -> float:
    """What `coding` will cost at least, to judge by the trials so far, which had fewer steps."""
    last = trials[-1]
    # The input is sent at every step. Binary spikes after it grow almost as the steps do.
    later = (last.operations - last.input_operations) * (last.coding.kind == coding.kind)
    later *= (coding.steps / last.coding.steps) ** (0.5 if coding.kind == "rate" else 0)
    return last.input_operations / last.coding.steps * coding.steps + later
