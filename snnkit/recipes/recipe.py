"""`Recipe`: what a TOML file says about a model's architecture, its encoder and its training."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from snnkit import specs
from snnkit.encoding import (
    SPIKE_CODES,
    GradedImage,
)
from snnkit.errors import OptionError
from snnkit.filters import chain
from snnkit.recipes.layers import LAYERS, Dropout, Layer, MaxPool, NeuronKind, Shape, blamed_on
from snnkit.training.augmentation import Augmentation
from snnkit.training.loop import Optimisation
from snnkit.training.losses import LOSSES, Loss
from snnkit.training.rules import RULES, Rule


@dataclass(frozen=True)
class Neurons:
    """The table `[neuron]`, in the real units of the weights. `scale` chip units make 1.

    The decays are the shares of the current and the voltage that are lost in a step. `rate` is how
    often a layer fires at the start, if it is spiking and not normalised, or graded and normalised.
    With `tuned_for`, spiking layers start from the weights that give that rate at this other
    threshold, and so from the same weights whatever `threshold` is.
    """

    kind: NeuronKind = "lif"
    threshold: float = 1.0
    current_decay: float = 1.0
    voltage_decay: float = 0.05
    scale: int = 256
    normalise: bool = False
    rate: float = 0.1
    tuned_for: float | None = None

    def __post_init__(self) -> None:
        _check(self, ("current_decay", "voltage_decay"), 0, 1)
        _check(self, ("rate",), 0.001, 0.999)
        _check(self, ("scale",), 1, 4096)
        thresholds = ("threshold",) if self.tuned_for is None else ("threshold", "tuned_for")
        _check(self, thresholds, 1 / self.scale, 2**14 / self.scale)


@dataclass(frozen=True)
class Training(Optimisation):
    """The table `[training]`.

    `validation` is the share held out if the data has no validation split. `windows` is how many
    of a recording's windows each epoch draws, or 0 for all.
    """

    loss: str = "cross-entropy"
    rule: str = "slayer"
    learn: tuple[Literal["weights", "biases", "decays", "delays"], ...] = ("weights", "biases")
    activity_penalty: float = 0.0
    noise: float = 0.0
    validation: float = 0.1
    windows: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self, ("activity_penalty", "noise", "windows"), 0, math.inf)
        _check(self, ("validation",), 0, 0.5)
        self.objective(), self.learning_rule()

    def objective(self) -> Loss:
        return specs.parse(self.loss, LOSSES, "loss")

    def learning_rule(self) -> Rule:
        return specs.parse(self.rule, RULES, "rule")


@dataclass(frozen=True)
class Conversion:
    """The table `[convert]`: train the layers as a float DNN, and convert it with these options."""

    coding: Literal["auto", "rate", "graded"] = "auto"
    steps: int | None = None
    reset: Literal["soft", "hard"] = "soft"
    dthir: float | None = None
    tolerance: float = 0.5


@dataclass(frozen=True)
class Recipe:
    """`encoder` is a SPEC of time bins or a framer. `input` codes images and frames as spikes."""

    layers: tuple[str, ...]
    description: str = ""
    encoder: str = ""
    input: str = "graded"
    filters: tuple[str, ...] = ()
    readout: Literal["sum", "vote", "mask"] = "sum"
    neuron: Neurons = field(default_factory=Neurons)
    training: Training = field(default_factory=Training)
    augment: Augmentation = field(default_factory=Augmentation)
    convert: Conversion | None = None

    def __post_init__(self) -> None:
        chain(self.filters)
        layers = self.architecture()
        if not layers or isinstance(layers[-1], Dropout):
            raise OptionError("layers must end with a layer of neurons")
        for index, layer in enumerate(layers):
            if isinstance(layer, MaxPool) and not self.convert:
                raise OptionError(
                    f"layers.{index}: maxpool is for a DNN, which [convert] trains; "
                    "spiking layers take pool"
                )
        if self.codes_images:
            # `graded` is listed only so that an error offers it.
            specs.parse(self.input, {"graded": GradedImage} | SPIKE_CODES, "input", shape=(1,))
        elif ":" in self.input:
            raise OptionError(f"input graded takes no settings, got {self.input!r}")
        if self.training.objective().takes_masks != (self.readout == "mask"):
            raise OptionError(f"loss {self.training.loss!r} does not suit readout {self.readout!r}")
        if self.readout == "mask":
            self._check_for_masks(getattr(layers[-1], "neuron", None) or self.neuron.kind)
        elif self.augment.copies:
            raise OptionError("augment.copies is for masks only")
        self._check_training()

    @property
    def codes_images(self) -> bool:
        """Whether `input` is one of the binary `SPIKE_CODES`."""
        return self.input.partition(":")[0].strip().casefold() != "graded"

    def architecture(self) -> list[Layer]:
        layers = []
        for index, spec in enumerate(self.layers):
            try:
                layers.append(specs.parse(spec, LAYERS, "layer"))
            except OptionError as error:
                raise OptionError(f"layers.{index}: {error}") from None
        return layers

    def shapes(self, shape: Shape, outputs: Shape) -> list[Shape]:
        """What each layer gives for input of `shape`. The last must suit labels of `outputs`."""
        shapes = []
        for index, layer in enumerate(self.architecture()):
            with blamed_on(index, self.layers[index]):
                shapes.append(shape := layer.output_shape(shape, outputs))
        if math.prod(shape) != math.prod(outputs) or (len(outputs) > 1 and shape != outputs):
            raise OptionError(f"the last layer gives shape {shape}, but the labels need {outputs}")
        return shapes

    def _check_training(self) -> None:
        training, least = self.training, 3 if self.convert else 2
        sizes = [training.batch_size, *(size for _, size in training.batch_changes)]
        if self.neuron.normalise and min(sizes) < least:
            raise OptionError(f"neuron.normalise needs batches of at least {least} samples")
        for key in ("rule", "learn") if self.convert else ():
            if getattr(training, key) != getattr(Training(), key):
                raise OptionError(f"training.{key} does not apply to a DNN, which [convert] trains")
        if "delays" in training.learn and self.neuron.kind != "lif":
            raise OptionError("training.learn has delays, which need neuron.kind to be lif")

    def _check_for_masks(self, last_kind: str) -> None:
        if last_kind != "lif":
            raise OptionError(f"a mask is read from lif neurons, but the last layer is {last_kind}")
        for name, value in vars(self.augment).items():
            if value and name not in ("copies", "shift", "rotate"):
                raise OptionError(f"augment.{name} does not apply to masks")


def _check(table: object, names: tuple[str, ...], low: float, high: float) -> None:
    for name in names:
        if not low <= (value := getattr(table, name)) <= high:
            raise OptionError(f"{name} must be from {low:g} to {high:g}, got {value}")
