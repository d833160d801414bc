"""Where a conversion loses accuracy, why, and what to try."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snnkit.conversion.calibration import MIN_SAMPLES
from snnkit.conversion.layerwise import LayerFinding, examine
from snnkit.conversion.trials import Bench, Trial
from snnkit.datasets import Dataset
from snnkit.errors import SnnkitWarning

DIVERGED = 0.1
"""The relative error at which a layer has lost the DNN's."""
_NEAR_EXACT = 4
"""The output error, in tolerances, at which enough samples would show a network to pass."""
_EXAMINED_SPIKES = 1 << 26
_EXAMINED_SAMPLES = (4, 256)
_PLENTY = 2000
"""Held-out samples from which more would hardly tighten the bound."""
_SCANT = MIN_SAMPLES // 2
"""Fewer held-out samples than this prove nothing, and show no output's spread."""
_FAITHFUL = 0.01
"""The relative error below which a graded layer is not to blame."""
_RANGING = 256
"""Fewer fitted samples miss the top of a neuron's range, which no number of steps mends."""
_LONG = 256
"""The steps from which more cost as much precision as they gain."""
_GUESSING = 0.15
"""The share of the way from chance to a full score below which a DNN is taken to be guessing."""


class Cause(NamedTuple):
    """`layer` is where the error arises, which may lie before the first that diverges."""

    kind: str
    layer: str | None
    what: str
    advice: str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Of the `best` trial. Nothing is run until it is asked for."""

    bench: Bench
    best: Trial
    tolerance: float

    @property
    def passes(self) -> bool:
        return self.best.comparison.loss_bound <= self.tolerance / 100

    @cached_property
    def examined(self) -> Dataset:
        """The held-out samples on which the layers are compared: fewer, the larger the network."""
        spikes = self.best.coding.steps * sum(len(layer.bias) for layer in self.best.fit.layers)
        count = int(np.clip(_EXAMINED_SPIKES // spikes, *_EXAMINED_SAMPLES))
        held_out = self.bench.data.held_out
        return held_out.subset(
            np.linspace(0, len(held_out) - 1, min(count, len(held_out))).astype(int)
        )

    @cached_property
    def layers(self) -> list[LayerFinding]:
        """The input, and then each layer."""
        return examine(self.best.fit, self.best.coding, self.examined)

    @property
    def diverging(self) -> LayerFinding:
        """The first layer far from the DNN's, or else the first with half the worst error."""
        layers = self.layers[1:]
        far = min(DIVERGED, max(layer.error for layer in layers) / 2)
        return next(layer for layer in layers if layer.error >= far)

    @cached_property
    def cause(self) -> Cause:
        """What does most to keep the network from the tolerance."""
        data = self.bench.data
        if not data.outlier and (blameless := self._blameless()):
            return blameless
        source = self.diverging
        if source.inherited > sum(source.own.values()):
            earlier = self.layers[: self.layers.index(source)]
            source = max(earlier, key=lambda layer: sum(layer.own.values()))
        kind = source.main_cause
        if data.outlier and kind != "reset":
            what = "one sample stretches the range"
            return Cause("outlier", source.name, what, f"leave out the outlier ({data.outlier})")
        # Room against overflow is paid for with smaller spikes and lower thresholds.
        cramped = self.best.fit.headroom > 2 and kind in ("resolution", "weights", "input")
        if source.overflows or (cramped and self.best.coding.input == "graded"):
            kind = "overflow"
        return Cause(kind, source.name, *_explained(kind, source, self.best, len(data.fitted)))

    def _blameless(self) -> Cause | None:
        """The cause, if it lies in the samples or in the DNN's outputs, and in no layer."""
        if self._unproven():
            what = "the outputs are near exact, but too few samples are held out to prove it"
            return Cause("samples", None, what, "give more samples")
        coding, worst = self.best.coding, max(layer.error for layer in self.layers)
        steps_may_help = coding.kind == "rate" or coding.input != "graded"
        if worst >= (_FAITHFUL / 10 if steps_may_help else _FAITHFUL):
            return None
        close = f"no layer is off by more than {_percent(worst)}"
        if self._holds_values:
            what = f"{close}, but an output varies too little for that"
            return Cause("spread", None, what, "raise --tolerance")
        return Cause("ties", None, f"{close}, but decisions are near ties", "raise --tolerance")

    def _unproven(self) -> bool:
        """Whether more samples would show the network to be within the tolerance."""
        result, count = self.best.comparison, len(self.bench.data.held_out)
        allowed, near_exact = 2 * self.tolerance / 100, _NEAR_EXACT * self.tolerance / 100
        flips = 0 if result.agreement is None else 1 - result.agreement
        if count >= _PLENTY or flips > max(allowed, 1 / count):
            return False
        if count < _SCANT:
            return self.layers[-1].error <= near_exact
        if self._holds_values:
            return result.worst_output is not None and result.output_error <= allowed
        return result.output_error <= near_exact

    def explanation(self) -> str:
        """Where the network leaves the DNN and why, and what to try, in one line."""
        cause, advice = self.cause, self.cause.advice
        if cause.kind != "samples" and self._may_be_logits:
            logits = "if the outputs are logits, give --task classification"
            advice = f"{advice}; {logits}" if cause.layer else logits
        if cause.layer is None:
            return f"{cause.what}; {advice}"
        first = self.diverging
        where = "where" if cause.layer == first.name else f"from an error in {cause.layer!r}, where"
        return (
            f"it first diverges at layer {first.name!r} ({_percent(first.error)} error), "
            f"{where} {cause.what}; {advice}"
        )

    @property
    def _may_be_logits(self) -> bool:
        """Whether the decisions hold, and only a guess at the task asks for the values too."""
        agrees = (self.best.comparison.agreement or 0) >= 1 - 2 * self.tolerance / 100
        return agrees and self.bench.task.name == "classification" and self._holds_values

    @cached_property
    def _holds_values(self) -> bool:
        """Whether the outputs' own values are judged, and not only the decisions."""
        return self.bench.task.holds_values(self.bench.data.answers(self.bench.dnn, self.examined))

    @property
    def goal(self) -> str:
        result = self.best.comparison
        goals = []
        if result.accuracy is not None or result.iou is not None:
            goals.append(f"a loss of at most {self.tolerance:g} points")
        elif result.agreement is not None:
            goals.append(f"{100 - 2 * self.tolerance:g}% agreement")
        if self._holds_values:
            goals.append(f"an error of at most {2 * self.tolerance:g}% in each output")
        return " and ".join(goals)

    @property
    def outcome(self) -> str:
        """What the network does on the held-out samples."""
        result = self.best.comparison
        error = f"an output error of {result.output_error:.2%}"
        samples = f"on {len(self.bench.data.held_out):,} held-out samples"
        if result.accuracy is not None:
            seen = f"scores {result.accuracy:.2%} to the DNN's {result.dnn_accuracy:.2%}"
        elif result.iou is not None:
            seen = f"has an IoU of {result.iou:.2%} to the DNN's {result.dnn_iou:.2%}"
        elif result.agreement is not None:
            seen = f"agrees with the DNN at {result.agreement:.2%}"
        else:
            return f"has {error} {samples}"
        return f"{seen} {samples} with {error}"

    @cached_property
    def guessing(self) -> str | None:
        """Say so if the DNN itself is at chance on the labels, as a copy of it will be too."""
        data, score = self.bench.data, self.best.comparison.dnn_accuracy
        if score is None or len(data.held_out) < _SCANT:
            return None
        labels = np.asarray(data.held_out.labels)
        commonest = np.bincount(labels).max() / len(labels)
        if score > commonest + _GUESSING * (1 - commonest):
            return None
        # On lopsided classes a good DNN scores little more than the commonest class does.
        some = data.held_out.limit(_EXAMINED_SAMPLES[1])
        outputs = data.answers(self.bench.dnn, some).reshape(len(some), -1)
        picks = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
        truth = np.asarray(some.labels)
        chance = float(np.mean(picks[:, None] == truth))
        if not np.ptp(truth) or np.mean(picks == truth) > chance + _GUESSING * (1 - chance):
            return None
        low, high = data.bounds[0].min(), data.bounds[1].max()
        return (
            f"the DNN itself scores {score:.1%}, near chance, on data from {low:.4g} to "
            f"{high:.4g}; check --mean and --std, and the order of channels and classes"
        )

    def doubts(self) -> list[str]:
        """One line for each reason not to trust the network. If there is none, nothing is run."""
        found = [self.guessing] if self.guessing else []
        if not self.passes:
            found.append(f"{self.best.coding} may miss the tolerance: {self.explanation()}")
        return found

    def warn(self) -> None:
        for doubt in self.doubts():
            warnings.warn(doubt, SnnkitWarning, stacklevel=4)  # the caller of `snnkit.convert`

    def failure(self) -> str:
        """Why `auto` has no network to give."""
        coding = self.best.coding
        return (
            f"no coding is sure of {self.goal}. The best, {coding}, {self.outcome}: "
            f"{self.explanation()}. --coding {coding.kind} builds it anyway"
            + (f". Also, {self.guessing}" if self.guessing else "")
        )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= DIVERGED else f"{max(100 * share, 0.001):.2g}%"


def _explained(kind: str, layer: LayerFinding, trial: Trial, fitted: int) -> tuple[str, str]:
    """What a cause is, and the options that lessen it."""
    coding, graded = trial.coding, "use --coding graded"
    longer = graded if coding.steps >= _LONG else f"give more --steps, or {graded}"
    match kind:
        case "clipping":
            what = f"{layer.clipped:,} of {layer.neurons:,} neurons clip at one spike a step"
            if coding.dthir:
                return what, "raise --dthir or leave it out"
            return what, f"give more samples, or {graded}" if fitted < _RANGING else longer
        case "steps":
            if coding.dthir and coding.dthir > 2:
                most = math.ceil(coding.steps / coding.dthir)
                return f"a count of at most about {most} is too coarse", f"lower --dthir, {longer}"
            return f"a count of at most {coding.steps} is too coarse", longer
        case "reset":
            return "the hard reset discards charge", "use --reset soft"
        case "input" if coding.input != "graded":
            what = f"{coding.steps} steps of {coding.input} spikes are too coarse"
            other = "isi or graded" if coding.input == "poisson" else "graded"
            return what, f"give more --steps, or use --input {other}"
        case "input" | "resolution":
            what = "the integer spikes are too coarse for the signal"
            return what, "check that all samples are in one unit, and that none has a large offset"
        case "overflow":
            what = "room against overflow costs precision"
            return what, "leave out the few samples that drive it far harder than the others"
    what = "the weights lose too much in rounding"
    if coding.kind == "rate":
        return what, graded
    if fitted < _SCANT:
        return what, "give more samples"
    return what, "retrain the DNN with weight decay" if trial.finetuning else "add --finetune"
