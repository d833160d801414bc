"""`Source`: the DNN that a model was made from, as a victim of the same attacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.attacks.images.pixels import Pixels
from snnkit.attacks.victim import Victim
from snnkit.conversion.dnn import Dnn
from snnkit.conversion.dnn.read import open_dnn, read_dnn
from snnkit.encoding import GradedImage, fit_images
from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model import Model

_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Source:
    """`graph` sees raw images as `scaling` normalises them."""

    graph: Dnn
    scaling: GradedImage

    @classmethod
    def of(
        cls, model: Model, dnn: Any, weights: PathLike | None, mean: Any = None, std: Any = None
    ) -> Source:
        """Read anything that `convert` reads. `mean` and `std` default to the conversion's."""
        coder = model.encoder
        graph = read_dnn(open_dnn(dnn, weights), coder.shape)
        outputs = math.prod(graph.output.shape)
        sizes = math.prod(coder.shape), math.prod(model.network.output_shape)
        if (math.prod(graph.input_shape), outputs) != sizes:
            raise OptionError(
                f"the DNN takes {graph.input_shape} and gives {outputs} values, but the model "
                f"takes {coder.shape} and gives {sizes[1]}"
            )
        if isinstance(coder, GradedImage):
            known = coder.mean, coder.std
        else:  # with binary input, they are folded into the weights
            known = model.provenance.get("mean", 0), model.provenance.get("std", 1)
        mean, std = known[0] if mean is None else mean, known[1] if std is None else std
        return cls(graph, GradedImage(coder.shape, 1, 1, mean, std))

    def __call__(self, images: Tensor) -> Tensor:
        """In 64 bits, since in 32 a sample's last bits would follow the size of its batch."""
        spread = (-1, *(1,) * (images.ndim - 2))
        mean, std = (
            torch.tensor(v, dtype=torch.float64).reshape(spread)
            for v in (self.scaling.mean, self.scaling.std)
        )
        return self.graph(((images - mean) / std).reshape(-1, *self.graph.input_shape)).flatten(1)


class SourceVictim(Victim):
    """`model` gives the classes and the layout of images, and `source` the values."""

    def __init__(self, model: Model, pixels: Pixels | None, source: Source) -> None:
        super().__init__(model, pixels)
        self.source = source

    def values(self, samples: Sequence[Any] | NDArray[Any]) -> NDArray[np.float64]:
        with torch.no_grad():
            values = torch.cat([self.source(part) for part in self._parts(samples)])
        return values.float().double().numpy()

    def slopes(self, images: NDArray[Any], by_value: NDArray[Any]) -> NDArray[np.float32]:
        slopes = []
        seeds = torch.split(torch.tensor(by_value).double(), _AT_ONCE)
        with torch.enable_grad():
            for part, seed in zip(self._parts(images), seeds, strict=True):
                inputs = part.requires_grad_()
                slopes.append(torch.autograd.grad(self.source(inputs), inputs, seed)[0])
        return torch.cat(slopes).float().numpy()

    def _parts(self, samples: Any) -> Sequence[Tensor]:
        images = torch.tensor(fit_images(samples, self.pixels.shape))
        return [part.double() for part in torch.split(images, _AT_ONCE)]
