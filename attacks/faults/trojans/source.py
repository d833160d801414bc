"""The same Trojan in the source DNN, with its weights in 8 bits. This module imports torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.attacks.faults.bits import BITS, Flip
from snnkit.attacks.images.pixels import Image
from snnkit.conversion.dnn import Conv, Dense, Dnn
from snnkit.encoding import GradedImage

_AT_ONCE, _SEARCHED = 256, 128
_TRIED = 3
"""The flips of each layer that are run in a round, of those that the gradient favours."""
_TOP = 127


@dataclass(frozen=True, eq=False)
class ByteDnn:
    """The weights of node `i` are `stored[i] * scales[i]`. `front` normalises raw images."""

    graph: Dnn
    front: GradedImage
    stored: Mapping[int, NDArray[np.int8]]
    scales: Mapping[int, float]

    @classmethod
    def of(cls, graph: Dnn, front: GradedImage) -> ByteDnn:
        ops = {i: n.op for i, n in enumerate(graph.nodes) if isinstance(n.op, Conv | Dense)}
        scales = {i: float(np.abs(op.weight).max()) / _TOP or 1.0 for i, op in ops.items()}
        stored = {i: np.rint(op.weight / scales[i]).astype(np.int8) for i, op in ops.items()}
        return cls(graph, front, stored, scales)

    def flipped(self, flip: Flip) -> ByteDnn:
        """Here a flip's `connection` is the number of a node."""
        changed = self.stored[flip.connection].copy()
        changed.view(np.uint8).flat[flip.weight] ^= 1 << flip.bit
        return replace(self, stored={**self.stored, flip.connection: changed})

    def weights(self) -> dict[int, Tensor]:
        return {i: torch.from_numpy(w * np.float32(self.scales[i])) for i, w in self.stored.items()}

    def activations(
        self, images: Image, weights: Mapping[int, Any]
    ) -> Iterator[tuple[str, Tensor]]:
        """Each node's name and flat activation."""
        nodes: list[Any] = list(self.graph.nodes)
        for i, weight in weights.items():
            nodes[i] = replace(nodes[i], op=replace(nodes[i].op, weight=weight))
        inputs = self.front.normalise(images).reshape(len(images), *self.graph.input_shape)
        steps = replace(self.graph, nodes=tuple(nodes)).activations(inputs)
        next(steps)  # the input
        return ((name, values.flatten(1)) for name, values in steps)

    def logits(self, images: Image, weights: Mapping[int, Tensor]) -> Tensor:
        output = self.graph.output.name
        values = next(x for name, x in self.activations(images, weights) if name == output)
        return torch.cat([torch.zeros_like(values), values], 1) if values.shape[1] == 1 else values

    def decide(self, images: Image) -> NDArray[np.int64]:
        weights = self.weights()
        return torch.cat([self.logits(x, weights).argmax(1) for x in _batches(images)]).numpy()

    def neuron(self, images: Image, node: str, index: int) -> NDArray[np.float32]:
        weights = self.weights()
        parts = [
            next(x for name, x in self.activations(part, weights) if name == node)[:, index].clone()
            for part in _batches(images)
        ]
        return torch.cat(parts).numpy()


def counterpart(
    dnn: ByteDnn, images: Image, spikes: NDArray[Any], size: int, index: int
) -> tuple[str, int]:
    """The node and neuron that behave most like neuron `index` of a spiking layer of `size`.

    Names do not survive conversion in general, but the order within a layer does.
    """
    centred = torch.from_numpy(spikes - spikes.mean()).float()
    found = []
    for name, values in dnn.activations(images, dnn.weights()):
        likeness = torch.cosine_similarity(values - values.mean(0), centred[:, None], dim=0)
        aligned = len(likeness) == size
        place = index if aligned else int(likeness.argmax())
        found.append((aligned, float(likeness[place]), name, place))
    return max(found, key=lambda entry: entry[:2])[2:]


def search(
    dnn: ByteDnn, images: Image, labels: NDArray[Any], goal: float, most: int
) -> tuple[tuple[Flip, ...], ByteDnn]:
    """Flip bits one by one to push all `images` to one class, until accuracy is under `goal`."""
    few = images[:_SEARCHED]
    start = dnn.logits(few, dnn.weights())
    # A class that most images have would leave most of them right.
    rare = np.bincount(labels, minlength=start.shape[1]) / len(labels) < goal
    nearness = start.log_softmax(1).mean(0).numpy()
    wanted = int(np.lexsort((nearness, rare))[-1])

    def loss(net: ByteDnn, weights: Mapping[int, Tensor]) -> Tensor:
        return -net.logits(few, weights).log_softmax(1)[:, wanted].mean()

    flips: list[Flip] = []
    while dnn.stored and len(flips) < most and (dnn.decide(images) == labels).mean() >= goal:
        weights = {i: w.requires_grad_() for i, w in dnn.weights().items()}
        with torch.enable_grad():
            slopes = torch.autograd.grad(loss(dnn, weights), list(weights.values()))
        tried = [
            flip
            for node, slope in zip(weights, slopes, strict=True)
            for flip in _promising(node, dnn.stored[node].ravel(), slope.numpy().ravel())
            if flip not in flips
        ]
        if not tried:
            break
        losses = [float(loss(net, net.weights())) for net in map(dnn.flipped, tried)]
        flips.append(tried[int(np.argmin(losses))])
        dnn = dnn.flipped(flips[-1])
    return tuple(flips), dnn


def _promising(node: int, stored: NDArray[np.int8], slope: NDArray[Any]) -> list[Flip]:
    """The flips that lower the loss most to first order. Only the top two bits can be those."""
    bits = BITS - 1, BITS - 2
    after = np.stack([(stored.view(np.uint8) ^ (1 << bit)).view(np.int8) for bit in bits])
    change = ((after.astype(np.int16) - stored) * slope).ravel()
    best = np.argpartition(change, min(_TRIED, len(change) - 1))[:_TRIED].tolist()
    return [Flip(node, i % len(stored), bits[i // len(stored)]) for i in best if change[i] < 0]


def _batches(images: Image) -> Iterator[Image]:
    return (images[start : start + _AT_ONCE] for start in range(0, len(images), _AT_ONCE))
