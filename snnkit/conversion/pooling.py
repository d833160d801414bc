"""Pooling as sparse matrices over a flattened `[channels, height, width]` activation."""

from __future__ import annotations

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse

from snnkit.conversion.dnn import AdaptiveAvgPool, AvgPool, MaxPool
from snnkit.conversion.dnn.operators import Shape


def average_matrix(
    pool: AvgPool | AdaptiveAvgPool, source: Shape, target: Shape
) -> sparse.csr_array:
    """The matrix that does `pool`."""
    plane = sparse.kron(*(_axis_matrix(pool, source, target, axis) for axis in (0, 1)), "csr")
    if isinstance(pool, AvgPool):
        plane = sparse.diags_array(1 / np.broadcast_to(pool.divisor, target[1:]).ravel()) @ plane
    return sparse.kron(sparse.eye_array(source[0]), plane, "csr")


def window_members(pool: MaxPool, source: Shape, target: Shape) -> NDArray[np.intp]:
    """The source neuron at each place of each window: `[channels, places, windows]`.

    A place in the padding repeats the nearest real one, which leaves the maximum as it is.
    """
    ys, xs = (_reads(pool, target, axis).clip(0, source[1 + axis] - 1) for axis in (0, 1))
    plane = ys.T[:, None, :, None] * source[2] + xs.T[None, :, None, :]
    starts = np.arange(source[0]) * math.prod(source[1:])
    return np.asarray(np.add.outer(starts, plane.reshape(math.prod(pool.kernel), -1)))


def _reads(pool: AvgPool | MaxPool, target: Shape, axis: int) -> NDArray[np.intp]:
    """Along one axis, where each window reads: `[windows, kernel]`, padding included."""
    starts = np.arange(target[1 + axis]) * pool.stride[axis] - pool.padding[axis][0]
    return np.add.outer(starts, np.arange(pool.kernel[axis]))


def _axis_matrix(
    pool: AvgPool | AdaptiveAvgPool, source: Shape, target: Shape, axis: int
) -> sparse.csr_array:
    length = source[1 + axis]
    if isinstance(pool, AdaptiveAvgPool):
        return sparse.csr_array(F.adaptive_avg_pool1d(torch.eye(length), pool.size[axis]).T.numpy())
    covered = (_reads(pool, target, axis)[..., None] == np.arange(length)).any(axis=1)
    return sparse.csr_array(covered.astype(np.float32))
