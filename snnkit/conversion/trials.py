"""A trial: one coding, built so that it does not overflow and measured on held-out samples."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion import splitting
from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.comparison import Comparison
from snnkit.conversion.dnn import Dnn
from snnkit.conversion.finetuning import finetune
from snnkit.conversion.fitting import Fit, Place, fit
from snnkit.conversion.lowering import Layer
from snnkit.conversion.measuring import Measured, measure
from snnkit.conversion.tasks import Task
from snnkit.encoding.images import INPUT_PEAK
from snnkit.errors import ConversionError
from snnkit.model import Model

_HEADROOMS = (2, 8, 32, 128)
"""Multiples of the strongest drive seen in fitting that a neuron can take, tried in turn."""
_MARGINS = (0.8, 0.6, 0)
"""For each round of splitting, the part of the tolerable error that it aims at."""
_LEAST_GAIN = 0.99
"""Splitting ends with a round that leaves more than this share of the error."""
_FINEST = 1e-4
"""The relative output error that is left when every layer is split."""
_PROBES = 64
_PROBE_VALUES = 1 << 20
"""The most samples, and activations of one layer, on which the layers' errors are ranked."""


@dataclass(frozen=True, eq=False)
class Trial:
    """`operations` is the synaptic operations of a sample, and `input_operations` the input's."""

    coding: Coding
    fit: Fit
    comparison: Comparison
    operations: float
    input_operations: float
    finetuning: dict[str, float] | None = None
    outputs: NDArray[np.float64] | None = None
    """Under graded coding, the outputs on the held-out samples."""

    def to_dict(self) -> dict[str, Any]:
        measured = {k: v for k, v in asdict(self.comparison).items() if v is not None}
        named = {"coding": self.coding.kind, "steps": self.coding.steps}
        return named | measured | {"operations": self.operations} | self._cost

    @cached_property
    def _cost(self) -> dict[str, Any]:
        return splitting.cost(self.fit)


class Bench:
    """Holds what all trials share: the layers, the data, and the DNN's answers."""

    def __init__(self, dnn: Dnn, layers: Sequence[Layer], data: Calibration, task: Task) -> None:
        self.dnn, self.layers, self.data = dnn, layers, data
        self.task = task
        self._wanted = data.answers(dnn, data.held_out)

    def attempt(
        self,
        coding: Coding,
        headroom: float = _HEADROOMS[0],
        split: Collection[Place] = (),
        peak: float = INPUT_PEAK,
    ) -> Trial:
        fitted = fit(self.layers, self.data, coding, headroom, split=split, peak=peak)
        measured = measure(fitted.model, self.data.held_out)
        if measured.overflowing:
            return self.attempt(coding, _more(headroom, measured.overflowing), split)
        return self._trial(coding, fitted, measured)

    def refined(self, trial: Trial, passes: Callable[[Trial], bool]) -> Trial:
        """Give `trial`, with maps split over two connections where the tolerance demands it."""
        if trial.outputs is None or passes(trial):
            return trial
        widest = max(len(layer.bias) for layer in self.layers)
        count = min(len(self.data.held_out), _PROBES, max(_PROBE_VALUES // widest, 4))
        # Rounding is fitted to the fitted samples, so they would understate its errors.
        probes = self.data.held_out.read(np.arange(count))
        for margin in _MARGINS:
            assert trial.outputs is not None
            fitted, tolerable = trial.fit, self._tolerable(trial, passes)
            if not tolerable:
                break
            harms = splitting.harms(fitted, probes, self.data.quiet)
            total = sum(harms.values())
            if trial.coding.input != "graded":  # then the input's own noise may be most of it
                errors = trial.outputs[:count].ravel() - self._wanted[:count].ravel()
                total = max(total, float(np.square(errors).sum()))
            if sum(harms.values()) <= total * (1 - tolerable**2):
                break
            more = splitting.cheapest(fitted, harms, total * (1 - (margin * tolerable) ** 2))
            finer = self.attempt(trial.coding, fitted.headroom, [*fitted.split, *more], fitted.peak)
            if passes(finer):
                return finer
            if finer.comparison.output_error > _LEAST_GAIN * trial.comparison.output_error:
                break
            trial = finer
        return trial

    def _tolerable(self, trial: Trial, passes: Callable[[Trial], bool]) -> float:
        """The share of its error at which a trial would pass, or 0 if splitting cannot reach it."""
        assert trial.outputs is not None
        wanted = self._wanted.reshape(trial.outputs.shape)
        errors = trial.outputs - wanted

        def would_pass(share: float) -> bool:
            return passes(replace(trial, comparison=self._compare(wanted + share * errors)))

        low, high = _FINEST / max(trial.comparison.output_error, _FINEST), 1.0
        if not would_pass(low):
            return 0
        while high > 1.1 * low:
            middle = (low * high) ** 0.5
            low, high = (middle, high) if would_pass(middle) else (low, middle)
        return low

    def bound_as_logits(self, trial: Trial) -> float:
        """The loss bound if all that is asked of unlabelled outputs is to be near-exact logits."""
        if trial.outputs is None or not self.task.guessed:
            return trial.comparison.loss_bound
        return self.task.bound_as_logits(self._wanted, trial.outputs)

    def secured(self, trial: Trial) -> Trial:
        """Give `trial`, rebuilt with more headroom if any other calibration sample overflows it."""
        while overflowing := measure(trial.fit.model, self.data.rest, False).overflowing:
            headroom = _more(trial.fit.headroom, overflowing)
            trial = self.attempt(trial.coding, headroom, trial.fit.split)
        return trial

    def finetuned(self, trial: Trial, epochs: int, progress: Callable[..., None] | None) -> Trial:
        """Give a `secured` trial as it is after its best epoch that overflows on no sample."""
        stages, epochs = finetune(trial.fit, self.dnn, self.data, epochs, progress, self.task)
        for stage in reversed(stages):
            measured = measure(stage.model, self.data.held_out)
            if not (
                measured.overflowing or measure(stage.model, self.data.rest, False).overflowing
            ):
                break
        assert self.data.set_aside
        record = {
            "epochs": epochs,
            "best_epoch": stage.epoch,
            "loss_before": stages[0].loss,
            "loss": stage.loss,
            "set_aside_samples": len(self.data.set_aside),
        }
        tuned = self._trial(trial.coding, replace(trial.fit, model=stage.model), measured)
        return replace(tuned, finetuning=record)

    def _trial(self, coding: Coding, fitted: Fit, measured: Measured) -> Trial:
        outputs, operations, _ = measured
        first = [name for name in operations if _reads_only_input(fitted.model, name)]
        count = len(self.data.held_out)
        return Trial(
            coding,
            fitted,
            self._compare(outputs),
            operations.total() / count,
            sum(operations[name] for name in first) / count,
            outputs=outputs if coding.kind == "graded" else None,
        )

    def _compare(self, outputs: NDArray[np.float64]) -> Comparison:
        labels = self.data.held_out.labels
        return self.task.compare(self._wanted, outputs, None if labels is None else labels[:])


def _reads_only_input(model: Model, name: str) -> bool:
    return {c.source for c in model.network.incoming(name)} == {model.network.input}


def _more(headroom: float, overflowing: Sequence[str]) -> float:
    if headroom >= _HEADROOMS[-1]:
        raise ConversionError(
            f"layer {overflowing[0]!r} overflows the chip's fields: some calibration samples "
            "drive it far harder than the others"
        )
    return next(more for more in _HEADROOMS if more > headroom)
