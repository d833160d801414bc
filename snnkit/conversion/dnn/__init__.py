"""The float DNN graph that conversion works on, and the readers that build it."""

from snnkit.conversion.dnn.graph import INPUT, Dnn, Node
from snnkit.conversion.dnn.operators import (
    AdaptiveAvgPool,
    Add,
    Affine,
    AvgPool,
    Clip,
    Concat,
    Conv,
    Dense,
    Gather,
    LeakyRelu,
    MaxPool,
    Operator,
    Relu,
    Reshape,
)
from snnkit.conversion.dnn.read import read_dnn

__all__ = [
    "INPUT",
    "AdaptiveAvgPool",
    "Add",
    "Affine",
    "AvgPool",
    "Clip",
    "Concat",
    "Conv",
    "Dense",
    "Dnn",
    "Gather",
    "LeakyRelu",
    "MaxPool",
    "Node",
    "Operator",
    "Relu",
    "Reshape",
    "read_dnn",
]
