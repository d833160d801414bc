"""Sets a spiking network's outputs beside its DNN's, and bounds what it loses on unseen data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.model.readouts import PixelClasses, Values, by_channel

MARGIN = 2.0
"""Standard errors of margin: a one-sided confidence of 97.7%."""
_MIN_AGREEMENT = 0.9
"""Below this, equal accuracy is no sign of the same function: both may be guessing."""
_NEAR_EXACT = 0.02
"""The mean change in the winning class's lead, relative to that lead, that counts as tiny."""
_RARE = 4
"""A class that wins less than this part of an even share of the decisions is poorly tested."""
_CONSTANT = 1e-6
"""An output whose spread is less than this part of its size varies only by float32's rounding."""

Scores = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Comparison:
    """All are fractions but `rmse`, and are None where the task or a lack of labels has it so.

    `loss_bound` is the most accuracy or IoU that the SNN can be taken to lose. Where values must
    hold, it is at least half their error. `agreement` is on samples' classes, or on pixels'.

    For a classifier, `output_error` is the RMS difference of the outputs, relative to the DNN's.
    Otherwise it is that of `worst_output`, an output or a channel, relative to its own spread.
    """

    agreement: float | None
    accuracy: float | None
    dnn_accuracy: float | None
    output_error: float
    loss_bound: float
    iou: float | None = None
    dnn_iou: float | None = None
    rmse: float | None = None
    dnn_rmse: float | None = None
    worst_output: int | None = None


def compare(dnn: Scores, snn: Scores, labels: NDArray[Any] | None) -> Comparison:
    """Compare a classifier's outputs `[samples, ...]`."""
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


def compare_values(dnn: Scores, snn: Scores, targets: NDArray[Any] | None) -> Comparison:
    """Compare real values. Each output, or channel of an image, is set against its own spread."""
    errors, spreads = _squares(snn - dnn), own_variances(dnn)
    ratios = errors.mean(axis=0) / spreads.mean(axis=0)
    worst, bound = int(ratios.argmax()), _error_bound(errors, spreads) / 2
    result = Comparison(None, None, None, math.sqrt(ratios[worst]), bound, worst_output=worst)
    if targets is None:
        return result
    readout = Values()
    ours, theirs = (readout.overall(readout.tally(v, targets).mean(axis=0)) for v in (snn, dnn))
    return replace(result, rmse=ours, dnn_rmse=theirs)


def compare_pixels(dnn: Scores, snn: Scores, masks: NDArray[Any] | None) -> Comparison:
    """Compare images of logits. Without `masks` they may be none, so their values must hold too."""
    readout, result = PixelClasses(shape=dnn.shape[1:]), compare_values(dnn, snn, None)
    flips, flipped = pixel_flips(dnn, snn)
    result = replace(result, agreement=1 - flips)
    if masks is None:
        return replace(result, loss_bound=max(result.loss_bound, flipped))
    tallies = [readout.tally(readout.decide(np.asarray(v)), masks) for v in (dnn, snn)]
    before, after = (readout.overall(tally.mean(axis=0)) for tally in tallies)
    # IoU is no mean over the images, so its standard error is the jackknife's.
    without = np.array([[readout.overall(v) for v in t.sum(axis=0) - t] for t in tallies])
    doubt = float(_standard_error(without[0] - without[1])) * (len(dnn) - 1)
    bound = max(before - after, 0) + MARGIN * doubt
    if 1 - flips < _MIN_AGREEMENT:
        bound = max(bound, flipped)
    return replace(result, loss_bound=bound, iou=after, dnn_iou=before)


def pixel_flips(dnn: Scores, snn: Scores) -> tuple[float, float]:
    """The share of pixels that change class, and the loss bound that follows from it."""
    readout = PixelClasses(shape=dnn.shape[1:])
    theirs, ours = (readout.decide(np.asarray(v)) for v in (dnn, snn))
    # An image's pixels err together, so the images are the samples.
    flips = (theirs != ours).reshape(len(dnn), -1).mean(axis=1)
    return float(flips.mean()), float(flips.mean() + MARGIN * _standard_error(flips)) / 2


def overall_error_bound(dnn: Scores, snn: Scores) -> float:
    """An upper limit on the RMS difference of all the outputs, relative to the DNN's."""
    errors, sizes = (_squares(v.reshape(len(v), 1, -1)) for v in (snn - dnn, dnn))
    return _error_bound(errors, sizes + 1e-60)


def own_variances(outputs: Scores) -> NDArray[np.float64]:
    """`[samples, channels]`: what each sample adds to a channel's variance over the samples.

    A channel that never varies is given its size or, if it is 0, the least of the others'.
    """
    spreads, sizes = _squares(outputs - outputs.mean(axis=0, dtype=np.float64)), _squares(outputs)
    spreads = np.where(spreads.mean(axis=0) > _CONSTANT**2 * sizes.mean(axis=0), spreads, sizes)
    means = spreads.mean(axis=0)
    return np.where(means > 0, spreads, min(means[means > 0], default=1.0))


def _squares(values: Scores) -> NDArray[np.float64]:
    return np.asarray(np.square(by_channel(values), dtype=np.float64).mean(axis=2))


def _error_bound(errors: Scores, sizes: Scores) -> float:
    """An upper limit on the worst channel's root of mean `errors` over mean `sizes`."""
    ratios = errors.mean(axis=0) / sizes.mean(axis=0)
    doubts = _standard_error(errors - ratios * sizes) / sizes.mean(axis=0)
    return math.sqrt((ratios + MARGIN * doubts).max())


def _standard_error(samples: Scores) -> Any:
    return samples.std(axis=0) / math.sqrt(max(len(samples) - 1, 1))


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
    return (max(lost - gained, 0) + MARGIN * math.sqrt(lost + gained + MARGIN**2)) / count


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
    estimate = float(chances.mean() + MARGIN * chances.std() / math.sqrt(count))

    counted = float(_most(flips)) / count
    refuted = flips > _most(estimate * count) - MARGIN**2 / 2
    return min(counted if refuted else min(estimate, counted), 1.0)


def _leads(scores: Scores, winners: NDArray[np.intp]) -> NDArray[np.float64]:
    """How far each sample's class in `winners` is ahead of the best other class."""
    is_winner = np.arange(scores.shape[1]) == winners[:, None]
    return np.asarray(scores[is_winner] - np.where(is_winner, -np.inf, scores).max(axis=1))


def _most(seen: Any) -> Any:
    """The score test's upper limit on the expected number of rare events, given those `seen`."""
    return seen + MARGIN**2 / 2 + MARGIN * np.sqrt(seen + MARGIN**2 / 4)
