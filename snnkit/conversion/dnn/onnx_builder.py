"""What the ONNX operators share: the state of a walk through a file, and its constants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from snnkit.conversion.dnn.builder import Builder, Value, require
from snnkit.conversion.dnn.operators import Shape


class OnnxBuilder(Builder):
    """A builder that knows the file's operator set, on which some meanings depend."""

    def __init__(self, batch: int, input_shape: Shape, opset: int) -> None:
        super().__init__(batch, input_shape)
        self.opset = opset
        self.channels_last = False
        """Whether the latest image was transposed to have its channels last, as Keras has them."""

    def channels_first(self, x: Value) -> Value:
        """`x` with its last axis moved to follow the batch."""
        last = len(x.shape) - 1
        return replace(self.permute(replace(x, head=None), (0, last, *range(1, last))), head=x.head)

    def with_channels_first(self, x: Value, operation: Callable[[Value], Value]) -> Value:
        """Run on an image whose channels are last an operation that needs them first."""
        return self.permute(operation(self.channels_first(x)), (0, *range(2, len(x.shape)), 1))


def integers(constant: Any) -> list[int]:
    require(not isinstance(constant, Value), "its sizes or axes depend on the input's values")
    return [] if constant is None else [int(number) for number in np.ravel(constant)]
