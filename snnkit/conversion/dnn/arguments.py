"""What the readers share: shapes, sizes and factors in the builder's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snnkit.conversion.dnn.builder import Builder, Value, require
from snnkit.conversion.dnn.operators import Shape
from snnkit.errors import ConversionError


def sample_shape(declared: Sequence[int], given: Shape | None) -> Shape:
    """The shape that a file declares, with `given` filling the sizes left open, which are 0."""
    if all(declared):
        return tuple(declared)
    takes = f"the DNN takes samples of shape ({', '.join(str(size or '?') for size in declared)})"
    if given is None:
        raise ConversionError(f"{takes}: give the input shape")
    # Samples may have their channels first, last or, if there is one, left out.
    for shape in (given, (*given[1:], *given[:1]), (1, *given), (*given, 1)):
        if len(shape) == len(declared) and all(
            size in (0, ours) for size, ours in zip(declared, shape, strict=True)
        ):
            return shape
    raise ConversionError(f"{takes}, got {given}")


def each(sizes: Any, rank: int) -> Shape:
    """A size for each of `rank` axes, from that many or from one for all."""
    require(np.size(sizes) in (1, rank), f"it has {np.size(sizes)} sizes where it needs {rank}")
    return tuple(int(size) for size in np.broadcast_to(sizes, rank))


def whole_factors(factors: Any) -> Shape:
    """Factors of upsampling, which must be whole."""
    numbers = np.ravel(factors).tolist()
    whole = all(number >= 1 and number % 1 == 0 for number in numbers)
    require(whole, f"it scales by {numbers}, and only whole factors are supported")
    return tuple(int(number) for number in numbers)


def sigmoid(b: Builder, x: Value) -> Value:
    """Record a final sigmoid, which like a softmax changes no decision."""
    require(x.head is None, f"it follows a {x.head}, which is supported only as the last layer")
    return replace(x, head="sigmoid")
