"""Drawing scenes in log intensity. Edges are smoothed, so that motion below a pixel shows."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snnkit.datasets.simulator.camera import Levels
from snnkit.engine.jit import inlined, kernel

Shapes = NDArray[np.float64]
"""Rounded boxes, back to front. The last axis holds the arguments of `box`, in order."""

_TILE = 32
_TEXTURE = np.random.default_rng(0).uniform(-1, 1, (_TILE, _TILE))
_TEXEL = 3.0
"""The size of a texture's blobs, in pixels."""


def box(
    x: ArrayLike,
    y: ArrayLike,
    width: ArrayLike,
    height: ArrayLike,
    shade: ArrayLike,
    rounding: ArrayLike = 0.0,
    grain: ArrayLike = 0.0,
    angle: ArrayLike = 0.0,
) -> Shapes:
    """Boxes about `x`, `y`. `rounding` 1 gives round ends, and `grain` is a texture's contrast."""
    columns = x, y, width, height, shade, rounding, grain, angle
    shapes = np.empty((*np.broadcast(*columns).shape, len(columns)))
    for index, column in enumerate(columns):
        shapes[..., index] = column
    return shapes


def stroke(
    start: ArrayLike, end: ArrayLike, thickness: ArrayLike, shade: ArrayLike, grain: ArrayLike = 0.0
) -> Shapes:
    """Lines with round ends, between points that are given as complex numbers x + iy."""
    middle, along = np.add(start, end) / 2, np.subtract(end, start)
    length = np.abs(along) + thickness
    return box(middle.real, middle.imag, length, thickness, shade, 1, grain, np.angle(along))


def together(parts: Iterable[Shapes]) -> Shapes:
    """One list of shapes, from single shapes and lists."""
    return np.vstack(list(parts))


def placed(shapes: Shapes, at: ArrayLike, scale: ArrayLike = 1.0) -> Shapes:
    """Scale shapes, then move their origin to x + iy. Arrays give one list for each frame."""
    origin, factor = np.asarray(at)[..., None], np.asarray(scale)[..., None, None]
    result: Shapes = shapes * np.ones_like(origin.real)[..., None]
    result[..., :4] *= factor
    result[..., 0] += origin.real
    result[..., 1] += origin.imag
    return result


def paint(levels: Levels, shapes: Shapes) -> Levels:
    """Paint shapes over `levels`, and give it back."""
    _paint(levels, np.ascontiguousarray(shapes), _TEXTURE)
    return levels


@kernel
def paint_band(
    levels: Levels,
    top: int,
    left: NDArray[np.float64],
    right: NDArray[np.float64],
    shade: NDArray[np.float64],
) -> None:
    """In each row from `top` down, add its `shade` between its `left` and its `right`."""
    for row in range(len(shade)):
        for x in range(max(0, int(left[row])), min(levels.shape[1], int(right[row]) + 1)):
            cover = max(0.0, min(x + 1.0, right[row]) - max(float(x), left[row]))
            levels[top + row, x] += cover * shade[row]


@kernel
def _paint(levels: Levels, shapes: Shapes, texture: NDArray[np.float64]) -> None:
    for index in range(len(shapes)):
        x, y, width, height, shade, rounding, grain, angle = shapes[index]
        half_u, half_v, cos, sin = width / 2, height / 2, math.cos(angle), math.sin(angle)
        radius = rounding * min(half_u, half_v)
        reach_x = abs(cos) * half_u + abs(sin) * half_v + 1
        reach_y = abs(sin) * half_u + abs(cos) * half_v + 1
        for row in range(max(0, int(y - reach_y)), min(levels.shape[0], int(y + reach_y) + 1)):
            left, right, down = x - reach_x, x + reach_x, row - y
            if abs(sin) > 0.01:  # a slanted line fills little of its bounding box
                middle, reach = x + down * cos / sin, (half_v + 1) / abs(sin)
                left, right = max(left, middle - reach), min(right, middle + reach)
            for column in range(max(0, int(left)), min(levels.shape[1], int(right) + 1)):
                u, v = (column - x) * cos + down * sin, down * cos - (column - x) * sin
                out_u, out_v = abs(u) - half_u + radius, abs(v) - half_v + radius
                outside = (
                    math.sqrt(out_u**2 + out_v**2) if min(out_u, out_v) > 0 else max(out_u, out_v)
                )
                cover = min(1.0, 0.5 + radius - outside)
                if cover > 0:
                    level = shade
                    if grain:
                        level += grain * _texel(texture, u / _TEXEL + 7 * index, v / _TEXEL)
                    levels[row, column] += cover * (level - levels[row, column])


@inlined
def _texel(texture: NDArray[np.float64], u: float, v: float) -> float:
    i, j = math.floor(u), math.floor(v)
    a, b, last = u - i, v - j, _TILE - 1
    near = (1 - a) * texture[j & last, i & last] + a * texture[j & last, i + 1 & last]
    far = (1 - a) * texture[j + 1 & last, i & last] + a * texture[j + 1 & last, i + 1 & last]
    return float((1 - b) * near + b * far)
