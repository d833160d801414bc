"""`Probe`: one layer's spikes on the engine, and the gradient of its input. This imports torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from snnkit.attacks.images.pixels import Image
from snnkit.attacks.twin import twin_of
from snnkit.engine import Engine
from snnkit.model import Model
from snnkit.network import Graded, Network

_VALUES_AT_ONCE = 1 << 22


class Probe:
    """Runs only as much of the model as feeds `layer`."""

    def __init__(self, model: Model, layer: str) -> None:
        self.encoder, self.population = model.encoder, model.network[layer]
        self.network = _up_to(model.network, layer)
        self._engine = Engine(self.network)
        self._at_once = max(1, _VALUES_AT_ONCE // (model.steps * self.network.neurons))

    def layer(self, images: Image) -> Iterator[NDArray[np.int64]]:
        """Each neuron's spikes, summed over the steps: `[images, neurons]`, a batch at a time."""
        return self._sums(self._engine, images)

    def neuron(self, images: Image, neuron: Any) -> NDArray[np.int64]:
        """The same for one neuron, or for one neuron of each image."""
        wanted = np.broadcast_to(neuron, len(images))
        parts = zip(self.layer(images), self._parts(len(images)), strict=True)
        return np.concatenate([sums[np.arange(len(sums)), wanted[part]] for sums, part in parts])

    def spread(self, images: Image) -> NDArray[np.float64]:
        """The standard deviation of each neuron's input."""
        return np.asarray(np.concatenate([*self._sums(Engine(self._linear), images)]).std(axis=0))

    def weight_sums(self) -> NDArray[np.float64]:
        """The sum of each neuron's absolute weights, by which the thesis chooses."""
        total = np.zeros(self.population.size)
        for connection in self.network.incoming(self.population.name):
            sums = connection.sum_by_target(np.abs(connection.weights)) * 2.0**connection.weight_exp
            if len(self.population.shape) == 3 and len(sums) == self.population.shape[0]:
                sums = sums.repeat(len(total) // len(sums))
            total[: len(sums)] += sums
        return total

    def gradient(self, images: Image, neurons: NDArray[np.intp]) -> Image:
        """The slope of the input of `neurons[i]` by the spikes of each pixel of `images[i]`."""
        slopes = []
        for part in self._parts(len(images)):
            spikes = torch.from_numpy(np.array(self.encoder(images[part]), np.float32))
            with torch.enable_grad():
                inputs = self._twin(spikes.requires_grad_()).sum(1).flatten(1)
                chosen = inputs.gather(1, torch.from_numpy(neurons[part])[:, None])
                slopes.append(torch.autograd.grad(chosen.sum(), spikes)[0].sum(1).numpy())
        return np.concatenate(slopes)

    @cached_property
    def _linear(self) -> Network:
        """The layer sends its input, which has a slope even where a neuron is silent or full."""
        network, name = self.network, self.population.name
        linear = replace(self.population, neuron=Graded(relu=False))
        populations = [linear if p.name == name else p for p in network.populations]
        return Network(populations, [c for c in network.connections if c.source != name], name)

    @cached_property
    def _twin(self) -> Any:
        return twin_of(Model(self._linear, self.encoder))

    def _parts(self, count: int) -> list[slice]:
        return [slice(start, start + self._at_once) for start in range(0, count, self._at_once)]

    def _sums(self, engine: Engine, images: Image) -> Iterator[NDArray[np.int64]]:
        for part in self._parts(len(images)):
            output = engine.run(self.encoder(images[part])).output
            yield output.sum(axis=1, dtype=np.int64).reshape(len(output), -1)


def _up_to(network: Network, layer: str) -> Network:
    names = {network.input, layer}
    while sources := {c.source for c in network.connections if c.target in names} - names:
        names |= sources
    populations = [p for p in network.populations if p.name in names]
    return Network(populations, [c for c in network.connections if c.target in names], layer)
