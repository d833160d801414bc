"""A recipe whose layers are trained as a float DNN, which is then converted."""

from __future__ import annotations

import copy
import io
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from snnkit.conversion import convert
from snnkit.conversion.coding import candidates, check_tolerance
from snnkit.datasets import Dataset
from snnkit.encoding import Encoder, GradedImage
from snnkit.errors import OptionError
from snnkit.files import PathLike, atomic_path, check_writable
from snnkit.model import Model, evaluate, intake
from snnkit.recipes.layers import Conv, Dense, Dropout, Layer, MaxPool, Pool, Shape
from snnkit.recipes.lessons import Feed, Lesson
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import Samples
from snnkit.training import Activity
from snnkit.training.tensors import noisy

_CALIBRATION_SAMPLES = 8192
"""A few more than conversion fits to and judges on."""
_WINDOWS_AT_ONCE = 256


class DnnCourse:
    """The module to train, its lesson, and the model that the module converts to."""

    def __init__(self, recipe: Recipe, samples: Samples, seed: int, kernels: str) -> None:
        self._options = _conversion_options(recipe, samples, kernels)
        self._samples, self._seed, self._peak = samples, seed, samples.peak()
        self._plain = GradedImage(samples.shape, 1, 1, std=self._peak)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.module = _Dnn(recipe, samples.shape, samples.outputs)
        # In these units the lesson's mean over neurons and layers is the thesis's sum over both.
        sizes = self.module.rectified
        units = {name: 1 / (size * len(sizes)) for name, size in sizes.items()}
        values = math.prod(samples.shape) + sum(sizes.values())
        feed = Feed(recipe, samples, self._inputs)
        self.lesson = Lesson(recipe, feed, values, 1, units, self._validate)

    def dnn(self) -> nn.Module:
        """A copy of the DNN as it is now, which takes images or frames in their own units."""
        layers = copy.deepcopy(self.module.layers).cpu().eval().requires_grad_(False)
        # Only pools and dropout can come before the first weights, and a scale passes through both.
        weighted = (m for m in layers.modules() if isinstance(m, nn.Conv2d | nn.Linear))
        if first := next(weighted, None):
            first.weight /= self._peak
        return layers

    def save_dnn(self, path: PathLike) -> None:
        """As a `torch.export` archive, for batches of any size."""
        example = torch.zeros(2, *self._samples.shape)
        batch = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(self.dnn(), (example,), dynamic_shapes=(batch,))
        # Python's own file reports a full disk as an OSError, which torch's writer does not.
        torch.export.save(program, archive := io.BytesIO())
        with atomic_path(path) as scratch:
            scratch.write_bytes(archive.getbuffer())

    def model(self) -> Model:
        """The DNN as it is now, converted on the training data."""
        samples = self._samples
        model = convert(
            self.dnn(),
            samples.train,
            encoder=samples.stage,
            limit=_CALIBRATION_SAMPLES,
            seed=self._seed,
            **self._options,
        )
        facts: dict[str, Any] = {key: model.provenance[key] for key in ("coding", "steps")}
        facts["conversion"] = dict(model.provenance)
        if samples.validation:
            facts["validation_dnn_accuracy"] = self.dnn_accuracy(samples.validation)
            facts["validation_accuracy"] = evaluate(model, samples.validation).score
        return replace(model, provenance=facts)

    @torch.no_grad()
    def dnn_accuracy(self, data: Dataset) -> float:
        """As the converted model does, decide a recording by the sum of its windows' outputs."""
        layers, stage = self.module.layers.eval(), self._samples.stage or self._plain
        device = next(layers.parameters()).device
        totals = np.zeros((len(data), *self._samples.outputs))
        for pieces, owners, _ in intake.windows(data, stage, _WINDOWS_AT_ONCE):
            outputs = layers(torch.from_numpy(self._inputs(pieces)).to(device))
            np.add.at(totals, owners, outputs.cpu().numpy())
        return float(np.mean(totals.argmax(axis=1) == data.labels))

    def _inputs(self, pieces: Any) -> NDArray[np.float32]:
        stage = self._samples.stage
        return self._plain.normalise(stage(pieces) if stage else pieces)

    def _validate(self, _: Any) -> float | None:
        data = self._samples.validation
        return None if data is None else self.dnn_accuracy(data)


def check_dnn_path(
    path: PathLike, recipe: Recipe, output: PathLike | None, *inputs: object
) -> None:
    """Refuse now what `save_dnn` could refuse only after the training."""
    if not recipe.convert:
        raise OptionError("this recipe has no [convert], so it trains no DNN to save")
    if Path(path).suffix.casefold() != ".pt2":
        raise OptionError(f"the DNN is saved by torch.export, so {path} must end in .pt2")
    if torch.__version__ < "2.9":  # Its older archives are pickles, which conversion does not open.
        raise OptionError(f"saving the DNN needs torch 2.9 or later, got {torch.__version__}")
    if output and Path(path).resolve() == Path(output).resolve():
        raise OptionError(f"the model and the DNN cannot both be saved to {path}")
    check_writable(path, *inputs)


class _Dnn(nn.Module):
    """Runs like a `Trainable` of one step. `rectified` is the size of each layer with a ReLU."""

    def __init__(self, recipe: Recipe, shape: Shape, outputs: Shape) -> None:
        super().__init__()
        self.layers, self.rectified = nn.Sequential(), dict[str, int]()
        self._noise = recipe.training.noise
        layers = recipe.architecture()
        weighted = [i for i, layer in enumerate(layers) if isinstance(layer, Conv | Dense)]
        shapes = [shape, *recipe.shapes(shape, outputs)]
        for index, layer in enumerate(layers):
            shape = shapes[index + 1]
            block = nn.Sequential(*_linear_part(layer, shapes[index], shape))
            name = f"{type(layer).__name__.lower()}{index + 1}"
            if isinstance(layer, Conv | Dense) and index != weighted[-1]:
                if recipe.neuron.normalise:
                    block.append((nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0]))
                if (layer.neuron or recipe.neuron.kind) != "linear":
                    block.append(nn.ReLU())
                    self.rectified[name] = math.prod(shape)
            self.layers.add_module(name, block)
        self.layers.add_module("output", nn.Flatten())

    def run(self, x: Tensor) -> Activity:
        """Its spikes are the squares of the activations, which makes their penalty an L2 one."""
        squares = {}
        for name, block in self.layers.named_children():
            x = block(x)
            if name in self.rectified:
                squares[name] = x.square()
                if self.training:
                    x = noisy(x, self._noise)
        return Activity(x[:, None], squares, {})

    def clamp_(self) -> None:
        """Floats have no range to keep to."""


def _linear_part(layer: Layer, given: Shape, shape: Shape) -> list[nn.Module]:
    """The modules that make `shape` of `given`, before any normalisation and ReLU."""
    if isinstance(layer, Dropout):
        return [nn.Dropout(layer.p)]
    if isinstance(layer, Dense):
        return [nn.Flatten(), nn.Linear(math.prod(given), math.prod(shape))]
    if isinstance(layer, MaxPool):
        return [nn.MaxPool2d(layer.size)]
    channels, height, width = given
    if isinstance(layer, Pool):
        window = (min(layer.size or height, height), min(layer.size or width, width))
        return [nn.AvgPool2d(window, ceil_mode=True)]
    assert isinstance(layer, Conv)
    geometry = layer.kernel, layer.stride, layer.margin
    return [nn.Conv2d(channels, layer.channels, *geometry, groups=layer.groups)]


def _conversion_options(recipe: Recipe, samples: Samples, kernels: str) -> dict[str, Any]:
    """Refuse now what conversion would refuse only after the training."""
    table = recipe.convert
    assert table
    if kernels != "snnkit":
        raise OptionError(f"a recipe with [convert] trains a DNN, so has no kernels {kernels!r}")
    if recipe.readout != "sum":
        raise OptionError(f"a recipe with [convert] takes readout 'sum', got {recipe.readout!r}")
    if isinstance(samples.stage, Encoder):
        raise OptionError(f"a DNN needs frames, such as encoder 'd8', got {recipe.encoder!r}")
    code = recipe.input.strip().casefold()
    try:
        candidates(table.coding, table.steps, table.reset, table.dthir, code)
        check_tolerance(table.tolerance)
    except OptionError as error:
        raise OptionError(f"[convert] {error}") from None
    return asdict(table) | {"input": code}
