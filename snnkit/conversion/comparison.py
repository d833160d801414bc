"""Sets a spiking network's outputs beside its DNN's, and bounds what it loses on unseen data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Z = 2.0
"""Standard errors of margin: a one-sided confidence of 97.7%."""
_MIN_AGREEMENT = 0.9
"""Below this, equal accuracy is no sign of the same function: both may be guessing."""
_NEAR_EXACT = 0.02
"""The mean change in the winning class's lead, relative to that lead, that counts as tiny."""
_RARE = 4
"""A class that wins less than this part of an even share of the decisions is poorly tested."""

Scores = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Comparison:
    """All are fractions. `loss_bound` is the most accuracy that the SNN can be taken to lose.

    `output_error` is the RMS difference of the outputs, relative to the DNN's.
    """

    agreement: float
    accuracy: float | None
    dnn_accuracy: float | None
    output_error: float
    loss_bound: float


def compare(dnn: Scores, snn: Scores, labels: NDArray[Any] | None) -> Comparison:
    """Compare outputs `[samples, ...]`."""
    dnn, snn = (v.reshape(len(v), -1).astype(np.float64) for v in (dnn, snn))
    error = float(np.linalg.norm(snn - dnn) / (np.linalg.norm(dnn) + 1e-30))
    lone = dnn.shape[1] == 1
    if lone:  # the logit of class 1
        dnn, snn = (np.pad(v, ((0, 0), (1, 0))) for v in (dnn, snn))
    theirs, ours = dnn.argmax(axis=1), snn.argmax(axis=1)
    agreement = float(np.mean(theirs == ours))
    leads = _leads(dnn, theirs)
    wear = leads - _leads(snn, theirs)
    # Decisions flip near ties, where the DNN is itself right no more than half the time.
    bound = _flip_bound(leads, wear, int(np.sum(theirs != ours))) / 2
    # Where decisions test nothing, the values must hold: for classes that the samples lack, and
    # for outputs that may be no logits at all.
    least = (1 if lone and labels is None else _untested(theirs, dnn.shape[1])) * error / 2
    if labels is None:
        return Comparison(agreement, None, None, error, max(bound, least))
    was_right, is_right = theirs == labels, ours == labels
    if np.abs(wear).mean() <= _NEAR_EXACT * leads.mean():
        bound /= 4  # then only dead ties flip, and those gain almost as often as they lose
    if agreement >= _MIN_AGREEMENT:
        bound = min(bound, _paired_bound(was_right, is_right))
    accuracies = float(is_right.mean()), float(was_right.mean())
    return Comparison(agreement, *accuracies, error, max(bound, least))


def _untested(decisions: NDArray[np.intp], classes: int) -> float:
    """The share of the classes that the decisions miss. A rare class counts as partly missed."""
    shares = np.bincount(decisions, minlength=classes) / len(decisions)
    return float(np.maximum(1 - _RARE * classes * shares, 0).mean())


def _paired_bound(was_right: NDArray[np.bool_], is_right: NDArray[np.bool_]) -> float:
    """An upper limit on the loss of accuracy, from the samples that only one side gets right."""
    count = len(was_right)
    lost, gained = int((was_right & ~is_right).sum()), int((~was_right & is_right).sum())
    # Adding z² to the discordant pairs gives, when there are none, the score test's z² / n.
    # A net gain earns nothing: a copy beats its original only by luck, or by a lean in the data.
    return (max(lost - gained, 0) + _Z * math.sqrt(lost + gained + _Z**2)) / count


def _flip_bound(leads: Scores, wear: Scores, flips: int) -> float:
    """An upper limit on the share of decisions that differ.

    Counting flips cannot show 1% from a hundred samples, but the outputs say more. A decision
    flips when the SNN wears away more than the DNN's lead over the runner-up, so each sample's
    wear is set against the leads of all the samples.
    """
    count, leads, wear = len(leads), np.sort(leads), np.maximum(wear, 0)
    # Too few leads lie next to zero to be counted: those up to `near` are taken as evenly spread.
    near = max(leads[min(count - 1, max(8, math.isqrt(count)))], 1e-30)
    beaten = np.searchsorted(leads, np.maximum(wear, near), side="right")
    chances = np.minimum(_most(beaten) / count, 1) * np.minimum(wear / near, 1)
    estimate = float(chances.mean() + _Z * chances.std() / math.sqrt(count))

    counted = float(_most(flips)) / count
    refuted = flips > _most(estimate * count) - _Z**2 / 2
    return min(counted if refuted else min(estimate, counted), 1.0)


def _leads(scores: Scores, winners: NDArray[np.intp]) -> NDArray[np.float64]:
    """How far each sample's class in `winners` is ahead of the best other class."""
    is_winner = np.arange(scores.shape[1]) == winners[:, None]
    return np.asarray(scores[is_winner] - np.where(is_winner, -np.inf, scores).max(axis=1))


def _most(seen: Any) -> Any:
    """The score test's upper limit on the expected number of rare events, given those `seen`."""
    return seen + _Z**2 / 2 + _Z * np.sqrt(seen + _Z**2 / 4)
