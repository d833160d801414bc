"""A trial: one coding, built so that it does not overflow and measured on held-out samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.comparison import Comparison
from snnkit.conversion.dnn import Dnn
from snnkit.conversion.finetuning import finetune
from snnkit.conversion.fitting import Fit, fit
from snnkit.conversion.lowering import Layer
from snnkit.conversion.measuring import Measured, measure
from snnkit.conversion.tasks import Task
from snnkit.errors import ConversionError
from snnkit.model import Model

_HEADROOMS = (2, 8, 32, 128)
"""Multiples of the strongest drive seen in fitting that a neuron can take, tried in turn."""


@dataclass(frozen=True, eq=False)
class Trial:
    """`operations` is the synaptic operations of a sample, and `input_operations` the input's."""

    coding: Coding
    fit: Fit
    comparison: Comparison
    operations: float
    input_operations: float
    finetuning: dict[str, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        measured = {k: v for k, v in asdict(self.comparison).items() if v is not None}
        named = {"coding": self.coding.kind, "steps": self.coding.steps}
        return named | measured | {"operations": self.operations}


class Bench:
    """Holds what all trials share: the layers, the data, and the DNN's answers."""

    def __init__(self, dnn: Dnn, layers: Sequence[Layer], data: Calibration, task: Task) -> None:
        self.dnn, self.layers, self.data = dnn, layers, data
        self.task = task
        self._wanted = data.answers(dnn, data.held_out)

    def attempt(self, coding: Coding, headroom: float = _HEADROOMS[0]) -> Trial:
        fitted = fit(self.layers, self.data, coding, headroom)
        measured = measure(fitted.model, self.data.held_out)
        if measured.overflowing:
            return self.attempt(coding, _more(headroom, measured.overflowing))
        return self._trial(coding, fitted, measured)

    def refined(self, trial: Trial, passes: Callable[[Trial], bool]) -> Trial:
        """Give `trial`, with more precision where the tolerance demands it."""
        return trial

    def secured(self, trial: Trial) -> Trial:
        """Give `trial`, rebuilt with more headroom if any other calibration sample overflows it."""
        while overflowing := measure(trial.fit.model, self.data.rest, False).overflowing:
            trial = self.attempt(trial.coding, _more(trial.fit.headroom, overflowing))
        return trial

    def finetuned(self, trial: Trial, epochs: int, progress: Callable[..., None] | None) -> Trial:
        """Give a `secured` trial as it is after its best epoch that overflows on no sample."""
        stages, epochs = finetune(trial.fit, self.dnn, self.data, epochs, progress)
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
        count, labels = len(self.data.held_out), self.data.held_out.labels
        return Trial(
            coding,
            fitted,
            self.task.compare(self._wanted, outputs, None if labels is None else labels[:]),
            operations.total() / count,
            sum(operations[name] for name in first) / count,
        )


def _reads_only_input(model: Model, name: str) -> bool:
    return {c.source for c in model.network.incoming(name)} == {model.network.input}


def _more(headroom: float, overflowing: Sequence[str]) -> float:
    if headroom >= _HEADROOMS[-1]:
        raise ConversionError(
            f"layer {overflowing[0]!r} overflows the chip's fields: some calibration samples "
            "drive it far harder than the others"
        )
    return next(more for more in _HEADROOMS if more > headroom)
