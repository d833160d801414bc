"""Which samples a compression is chosen and checked on, and what it loses on them."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.comparison import MARGIN, compare, compare_pixels, compare_values
from snnkit.datasets import Dataset
from snnkit.engine import Engine
from snnkit.errors import DataError, MissingSplitError, SnnkitWarning
from snnkit.model import Model
from snnkit.model.evaluation import labelled
from snnkit.model.readouts import PixelClasses, PixelMask, Readout, Values
from snnkit.network import Network

Outputs = NDArray[np.float64]

_SAMPLES = (2000, 20_000)
_WORK = 2e10
"""The synapses, times steps and samples, that set the default number of samples."""
_FEWEST = 16


class Loss(NamedTuple):
    """Fractions, but for a score that is an RMSE. Scores need labels."""

    bound: float
    """An estimate, with a margin, of what the compressed model loses on unseen data."""
    agreement: float | None
    score: float | None
    original_score: float | None

    @property
    def points(self) -> str:
        """The bound as it is shown: rounded up, so that a small one does not read as none."""
        return f"{math.ceil(round(self.bound * 1e4, 6)) / 100:.2f}"


def halves(
    model: Model, data: Any, split: str | None, limit: int | None, seed: int, **file_options: Any
) -> tuple[Dataset, Dataset]:
    """Samples to choose on, in a drawn order, and as many others to check on."""
    found = _opened(model, data, split, **file_options)
    if found.labels is not None:
        found = labelled(model, data, split=found.split if _is_path(data) else None, **file_options)
    if limit is None:
        limit = int(np.clip(_WORK / max(1, model.network.synapses * model.steps), *_SAMPLES))
    found = found.limit(limit, seed)
    if len(found) < _FEWEST:
        raise DataError(f"compress needs at least {_FEWEST} samples, got {len(found)}")
    choosing, checking = np.array_split(np.random.default_rng(seed).permutation(len(found)), 2)
    return found.subset(choosing), found.subset(np.sort(checking))


def _is_path(data: Any) -> bool:
    return isinstance(data, str | PathLike)


def _opened(model: Model, data: Any, split: str | None, **file_options: Any) -> Dataset:
    for name in ("val", "train") if split is None and _is_path(data) else ():
        with suppress(MissingSplitError):
            return model.open(data, split=name, **file_options)
    found = model.open(data, split=split, **file_options)
    if found.split == "test":
        if split is None and _is_path(data):
            raise DataError(
                f"{found.name} has only a test split: give training or validation data, "
                "or name the split to choose on it all the same"
            )
        message = "the widths are chosen on the test split, which is then no longer unseen"
        warnings.warn(message, SnnkitWarning, stacklevel=4)
    return found


class Check:
    """Runs networks in full on samples that play no part in choosing them."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self._model, self._data = model, data
        self._original, self._overflows = self._run(model.network)

    def __call__(self, network: Network) -> tuple[Loss, int]:
        """The loss, and the number of overflows beyond the original's."""
        same = network == self._model.network
        values, overflows = (self._original, 0) if same else self._run(network)
        loss = loss_of(self._model.readout, self._original, values, self._data.labels)
        return loss._replace(bound=0.0) if same else loss, max(0, overflows - self._overflows)

    def _run(self, network: Network) -> tuple[Outputs, int]:
        values, overflows = [], 0
        for part, run in self._model.runs_on(self._data, Engine(network).run):
            assert run.counts
            values.append(part)
            overflows += sum(int(count.sum()) for count in run.counts.overflows.values())
        return np.concatenate(values), overflows


def loss_of(readout: Readout, original: Outputs, values: Outputs, labels: Any) -> Loss:
    labels = None if labels is None else np.asarray(labels)
    if isinstance(readout, PixelMask):
        return _mask_loss(readout, original, values, labels)
    if isinstance(readout, Values):
        found = compare_values(original, values, labels)
        return Loss(found.loss_bound, None, found.rmse, found.dnn_rmse)
    if isinstance(readout, PixelClasses):
        found = compare_pixels(original, values, labels)
        return Loss(found.loss_bound, found.agreement, found.iou, found.dnn_iou)
    found = compare(_untied(readout, original), _untied(readout, values), labels)
    if found.accuracy is not None and found.dnn_accuracy is not None:
        seen = found.dnn_accuracy - found.accuracy
        found = replace(found, loss_bound=max(found.loss_bound, seen))
    return Loss(found.loss_bound, found.agreement, found.accuracy, found.dnn_accuracy)


def _untied(readout: Readout, values: Outputs) -> Outputs:
    """Lift the class that the readout picks by the least amount, as votes break ties their way."""
    flat = values.reshape(len(values), -1).copy()
    if flat.shape[1] > 1:
        picked = np.arange(len(flat)), readout.decide(values)
        flat[picked] += 1e-9 * np.abs(flat).max()
    return flat


def _mask_loss(readout: PixelMask, original: Outputs, values: Outputs, labels: Any) -> Loss:
    """Without labels, half of the IoU that is lost against the original's masks counts."""
    before, after = readout.decide(original), readout.decide(values)
    truth = before if labels is None else labels
    was, now = readout.score(before, truth), readout.score(after, truth)
    lost = was - now
    bound = float(max(lost.mean(), 0) + MARGIN * lost.std() / math.sqrt(len(lost) - 1))
    agreement = float(np.mean(before == after))
    if labels is None:
        return Loss(bound / 2, agreement, None, None)
    return Loss(bound, agreement, float(now.mean()), float(was.mean()))
