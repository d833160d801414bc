"""What a reader hands to the `Builder`, activations and constants, and the checks on them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from snnkit.conversion.dnn.graph import Head
from snnkit.conversion.dnn.operators import Floats, Pair, Shape
from snnkit.errors import ConversionError

MAX_VALUES = 2**27
"""The most values in one sample's activation: over a hundred chips' worth of neurons."""


@dataclass(frozen=True)
class Value:
    """An activation, with the `shape` that the framework gives it, batch axis included.

    `head` marks the result of a softmax, of which the graph holds only the logits.
    """

    name: str
    shape: Shape
    head: Head | None = None


Operand: TypeAlias = Value | ArrayLike


def require(condition: object, reason: str) -> None:
    """Refuse the operation being read unless `condition` holds. `Builder.at` adds its place."""
    if not condition:
        raise ValueError(reason)


def first_line(error: Exception) -> str:
    """A library's error, cut down to fit in one of ours."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def floats(constant: Operand) -> Floats:
    """A float32 copy of an operand that must not depend on the DNN's input."""
    require(not isinstance(constant, Value), "it needs a constant where it has an activation")
    return np.array(constant, np.float32, order="C")


def activation(operand: object) -> Value:
    """An operand that must depend on the DNN's input."""
    if not isinstance(operand, Value):
        raise ValueError("it needs an activation where it has a constant")
    return operand


def pair(sizes: Any) -> Pair:
    """(y, x), from one number or two."""
    require(np.size(sizes) in (1, 2), "only 2-D windows are supported")
    y, x = np.broadcast_to(sizes, 2)
    return int(y), int(x)


def image_size(x: Value) -> Pair:
    require(len(x.shape) == 4, f"it needs samples of shape (C, H, W), and gets {x.shape[1:]}")
    return pair(x.shape[2:])


def check_size(shape: Shape) -> None:
    if not shape or min(shape) < 1 or math.prod(shape) > MAX_VALUES:
        raise ConversionError(f"a sample must hold 1 to {MAX_VALUES:,} values, got shape {shape}")
