"""A trial: one coding, built so that it does not overflow and measured on held-out samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.coding import Coding
from snnkit.conversion.comparison import Comparison, compare
from snnkit.conversion.dnn import Dnn
from snnkit.conversion.fitting import Fit, fit
from snnkit.conversion.lowering import Layer
from snnkit.datasets import Dataset
from snnkit.engine import Engine
from snnkit.errors import ConversionError
from snnkit.model import Model

_HEADROOMS = (2, 8, 32, 128)
"""Multiples of the strongest drive seen in fitting that a neuron can take, tried in turn."""
_DIVERGED = 0.1


@dataclass(frozen=True, eq=False)
class Trial:
    """`operations` is the synaptic operations of a sample, and `input_operations` the input's."""

    coding: Coding
    fit: Fit
    comparison: Comparison
    operations: float
    input_operations: float

    def to_dict(self) -> dict[str, Any]:
        measured = {k: v for k, v in asdict(self.comparison).items() if v is not None}
        named = {"coding": self.coding.kind, "steps": self.coding.steps}
        return named | measured | {"operations": self.operations}


class _Measured(NamedTuple):
    outputs: NDArray[np.float64]
    operations: Counter[str]
    overflowing: list[str]


class Bench:
    """Holds what all trials share: the layers, the data, and the DNN's answers."""

    def __init__(self, dnn: Dnn, layers: Sequence[Layer], data: Calibration) -> None:
        self._layers, self._data = layers, data
        batches = data.held_out.batches(data.batch_size)
        self._wanted = np.concatenate([dnn(data.encoder.normalise(x)).numpy() for x, _ in batches])
        if not np.isfinite(self._wanted).all():
            raise ConversionError("the DNN gives NaN or infinite values on the calibration data")

    def attempt(self, coding: Coding, headroom: float = _HEADROOMS[0]) -> Trial:
        data = self._data
        fitted = fit(self._layers, data, coding, headroom)
        outputs, operations, overflowing = _measure(fitted.model, data.held_out)
        if overflowing:
            return self.attempt(coding, _more(headroom, overflowing))
        first = [name for name in operations if _reads_only_input(fitted.model, name)]
        count, labels = len(data.held_out), data.held_out.labels
        return Trial(
            coding,
            fitted,
            compare(self._wanted, outputs, None if labels is None else labels[:]),
            operations.total() / count,
            sum(operations[name] for name in first) / count,
        )

    def secured(self, trial: Trial) -> Trial:
        """Give `trial`, rebuilt with more headroom if any other calibration sample overflows it."""
        while overflowing := _measure(trial.fit.model, self._data.rest, False).overflowing:
            trial = self.attempt(trial.coding, _more(trial.fit.headroom, overflowing))
        return trial

    def first_divergence(self, trial: Trial) -> tuple[str, float]:
        """The first layer far from the DNN's, or else the first with half the worst error."""
        samples = self._data.held_out.limit(min(64, self._data.batch_size)).samples()
        errors = list(trial.fit.layer_errors(samples))
        far = min(_DIVERGED, max(error for _, error in errors) / 2)
        return next((name, error) for name, error in errors if error >= far)


def _measure(model: Model, data: Dataset, keep_outputs: bool = True) -> _Measured:
    engine = Engine(model.network)
    outputs, operations, overflows = [], Counter[str](), Counter[str]()
    for samples, _ in data.batches(model.batch_size):
        run = engine.run(model.encoder(samples))
        assert run.counts
        outputs.append(model.readout.values(run.output[: None if keep_outputs else 0]))
        operations.update({name: int(n.sum()) for name, n in run.counts.synaptic_ops.items()})
        overflows.update({name: int(n.sum()) for name, n in run.counts.overflows.items()})
    return _Measured(np.concatenate(outputs), operations, list(+overflows))


def _reads_only_input(model: Model, name: str) -> bool:
    return {c.source for c in model.network.incoming(name)} == {model.network.input}


def _more(headroom: float, overflowing: Sequence[str]) -> float:
    if headroom >= _HEADROOMS[-1]:
        raise ConversionError(
            f"layer {overflowing[0]!r} overflows the chip's fields: some calibration samples "
            "drive it far harder than the others"
        )
    return next(more for more in _HEADROOMS if more > headroom)
