"""Fine-tuning: trains a converted network's integers to give its DNN's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from snnkit.conversion.calibration import Calibration
from snnkit.conversion.comparison import own_variances
from snnkit.conversion.dnn import Dnn
from snnkit.conversion.fitting import Fit
from snnkit.conversion.measuring import measure
from snnkit.conversion.tasks import Task
from snnkit.datasets import load_data
from snnkit.engine import Engine
from snnkit.errors import OptionError
from snnkit.model import Last, Model, Sum
from snnkit.network import Network
from snnkit.training import Activity, Trainable, Triangle
from snnkit.training.loop import Optimisation, fit
from snnkit.training.rules import Reset, Rule

_BATCH = 64
_LR = 0.1
"""The peak step as a share of a layer's RMS weight, for each unit of relative output error."""
_SHARPNESS = 7.0
"""The spread that outputs are scaled to before the softmax, whatever their units."""
_VALUE_WEIGHT = 0.001
"""Of the squared error beside the divergence. It holds outputs that are no logits to their size."""
_SAMPLES_SEEN = 280_000
_MAX_DEFAULT_EPOCHS = 30
_MAX_VALUES = 1 << 27
"""Of the samples that are learned from, which are kept in memory."""


class Stage(NamedTuple):
    """The model after `epoch` epochs, and its loss on the samples that are set aside."""

    epoch: int
    loss: float
    model: Model


def check_epochs(epochs: object) -> None:
    if not isinstance(epochs, Integral) or int(epochs) < 0:
        raise OptionError(f"finetune must be true, false or a number of epochs, got {epochs!r}")


def finetune(
    start: Fit,
    dnn: Dnn,
    data: Calibration,
    epochs: int,
    progress: Callable[..., None] | None,
    goal: Task | None = None,
) -> tuple[list[Stage], int]:
    """Give `start` and each epoch that improved on it further, in order, and the number of epochs.

    `epochs` of True are as many as show the network about 280,000 samples. `goal` chooses the
    loss, which is by default a classifier's.
    """
    task = _Distillation(start.model, dnn, data, goal or Task(dnn.output.shape))
    if epochs is True:
        epochs = min(math.ceil(_SAMPLES_SEEN / task.samples), _MAX_DEFAULT_EPOCHS)
    # The less there is to mend, the smaller the steps that will not do more harm.
    lr = _LR * min(task.error, 0.5)
    settings = Optimisation(int(epochs), _BATCH, lr=lr, schedule="one-cycle:low=0.05,rise=0.1")
    fit(_student(start, data), task, settings, seed=data.seed, on_batch=progress)
    return task.stages, settings.epochs


class _Counting(Triangle):
    """With the reset differentiated, a count's slope does not grow with the square of the steps."""

    reset = Reset.DIFFERENTIATED


class _Student(Trainable):
    def run(self, spikes: Tensor) -> Activity:
        # The loop takes a silent layer for a fault, but a max pool's comparator may well be one.
        return super().run(spikes)._replace(spikes={})


def _student(start: Fit, data: Calibration) -> Trainable:
    network = start.model.network
    free = {layer.name for layer in start.layers if not layer.selects}
    frozen = {p.name for p in network.populations} - free - {network.input}
    return student(network, start.model.encoder(data.fitted[:8]), _Counting(), frozen)


def student(
    network: Network, probe: NDArray[Any], rule: Rule | Mapping[str, Rule], frozen: set[str]
) -> Trainable:
    """A twin whose parameters are all of about size 1, so that one learning rate suits them.

    `probe` is a few samples of input spikes.
    """
    names = [p.name for p in network.populations if p.name != network.input]
    free = set(names) - frozen
    scales = {
        name: max((_rms(c.weights) for c in network.incoming(name)), default=1.0) for name in names
    }
    graded = [name for name in free if network[name].neuron.sends_graded]
    sent = Engine(network).run(probe, record=graded).spikes
    return _Student(
        network,
        rule=rule,
        # Graded coding fits no bias to the data, as it would swamp fainter input.
        learn=("weights",) if len(graded) == len(free) else ("weights", "biases"),
        frozen=frozen,
        weight_scale=scales,
        units={name: _rms(sent[name]) for name in graded},
    )


class _Distillation:
    """The task of giving the DNN's outputs. `error` is the relative one at the start."""

    def __init__(self, model: Model, dnn: Dnn, data: Calibration, goal: Task) -> None:
        assert data.set_aside
        most = max(_MAX_VALUES // math.prod(model.encoder.shape), _BATCH)
        self._model, self._set_aside = model, data.set_aside
        self._images = data.taught.limit(most, data.seed).samples()
        self._wanted = data.answers(dnn, load_data(self._images))
        self._expected = data.answers(dnn, data.set_aside)
        self._spread = float(self._wanted.std()) or 1.0
        self._name, self._units = goal.name, None
        if goal.holds_values(self._wanted):
            variances = own_variances(self._wanted).mean(axis=0)
            self._units = np.sqrt(variances).reshape(-1, *(1,) * (self._wanted.ndim - 2))
        self.samples = len(self._images)
        self.values = model.steps * (model.network.neurons + math.prod(model.encoder.shape))

        outputs = self._outputs(model)
        errors = (outputs - self._expected) / (self._spread if self._units is None else self._units)
        self.error = float(np.sqrt(np.mean(np.square(errors))))
        self.stages, self._epochs = [Stage(0, self._judge(outputs), model)], 0

    def batch(
        self, indices: Sequence[int], key: tuple[int, int]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._model.encoder(self._images[indices]), self._wanted[indices]

    def loss(self, activity: Activity, targets: Tensor) -> Tensor:
        readout = self._model.readout
        assert isinstance(readout, Sum)
        totals = activity.output[:, -1] if isinstance(readout, Last) else activity.output.sum(1)
        scale, offset = (totals.new_tensor(v) for v in (readout.scale, readout.offset))
        return self._distance((totals * scale + offset).reshape(targets.shape), targets)

    def validate(self, module: Trainable) -> float:
        model = replace(self._model, network=module.to_network())
        loss, self._epochs = self._judge(self._outputs(model)), self._epochs + 1
        if loss < self.stages[-1].loss:
            self.stages.append(Stage(self._epochs, loss, model))
        return -loss

    def _outputs(self, model: Model) -> NDArray[np.float64]:
        return measure(model, self._set_aside).outputs.reshape(self._expected.shape)

    def _judge(self, outputs: NDArray[np.float64]) -> float:
        return float(self._distance(torch.tensor(outputs), torch.tensor(self._expected).double()))

    def _distance(self, got: Tensor, wanted: Tensor) -> Tensor:
        """The divergence of the softmaxes, and a little of the squared error.

        Where values must hold, it is the squared error alone, of each output over its own spread.
        """
        if self._units is not None:
            return ((got - wanted) / got.new_tensor(self._units)).square().mean()
        got, wanted = (self._logits(v) * (_SHARPNESS / self._spread) for v in (got, wanted))
        divergence = functional.kl_div(
            got.log_softmax(1), wanted.log_softmax(1), reduction="batchmean", log_target=True
        )
        return divergence + _VALUE_WEIGHT * functional.mse_loss(got, wanted)

    def _logits(self, outputs: Tensor) -> Tensor:
        """A row for each decision."""
        if self._name != "segmentation":
            return outputs.flatten(1)
        rows = outputs.movedim(1, -1).flatten(0, -2)
        return functional.pad(rows, (1, 0)) if rows.shape[1] == 1 else rows


def _rms(integers: NDArray[Any]) -> float:
    return max(float(np.sqrt(np.square(integers, dtype=np.float64).mean())), 1.0)
