"""A float DNN as a directed acyclic graph of named nodes, and its forward pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from snnkit.conversion.dnn.operators import Operator, Shape

INPUT = "input"
"""The name by which nodes refer to the DNN's input. No node bears it."""

Head: TypeAlias = Literal["softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True)
class Node:
    """An operator applied to the named `inputs`; `shape` is one sample's output."""

    name: str
    op: Operator
    inputs: tuple[str, ...]
    shape: Shape


@dataclass(frozen=True)
class Dnn:
    """Nodes in the order of execution. The last is the output, and every other leads to it.

    `head` records a final sigmoid, or a softmax or log-softmax over the first axis of a sample. It
    changes no decision, so the graph ends at the logits.
    """

    input_shape: Shape
    nodes: tuple[Node, ...]
    head: Head | None = None

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    @property
    def shapes(self) -> dict[str, Shape]:
        """One sample's shape at the input and at every node."""
        return {INPUT: self.input_shape} | {node.name: node.shape for node in self.nodes}

    def consumers(self, name: str) -> list[Node]:
        """The nodes that read `name`, once for each time that they do."""
        return [node for node in self.nodes for source in node.inputs if source == name]

    def activations(self, batch: Tensor | ArrayLike) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and activation of the input, then of each node, holding only live ones.

        A float64 batch is computed in float64, and any other in float32.
        """
        x = torch.as_tensor(batch)
        if x.ndim == 3 and self.input_shape == (x.shape[1], 1, x.shape[2]):
            x = x[:, :, None]  # signals, as their framework shapes them
        live = {INPUT: x if x.dtype == torch.float64 else x.float()}
        last_reader = {source: node for node in self.nodes for source in node.inputs}
        yield INPUT, live[INPUT]
        for node in self.nodes:
            live[node.name] = node.op(*(live[source] for source in node.inputs))
            yield node.name, live[node.name]
            for source in set(node.inputs):
                if last_reader[source] is node:
                    del live[source]

    def __call__(self, batch: Tensor | ArrayLike) -> Tensor:
        """The output for a batch, before any `head`."""
        return next(x for name, x in self.activations(batch) if name == self.output.name)
