"""ONNX's Resize and Upsample, which are read only where they repeat each pixel equally."""

from __future__ import annotations

from typing import Any

import numpy as np

from snnkit.conversion.dnn.arguments import whole_factors
from snnkit.conversion.dnn.builder import Value, floats, require
from snnkit.conversion.dnn.onnx_builder import OnnxBuilder, integers


def resize(
    b: OnnxBuilder,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    axes: Any = None,
    keep_aspect_ratio_policy: bytes = b"stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    if b.opset < 11:  # It was Upsample by another name, with the scales as its second input.
        return upsample(b, x, roi, mode=mode)
    require(keep_aspect_ratio_policy == b"stretch", "keep_aspect_ratio_policy is not supported")
    factors, chosen = np.ones(len(x.shape)), integers(axes) or slice(None)
    sizes = integers(sizes)
    factors[chosen] = sizes / np.array(x.shape)[chosen] if sizes else floats(scales)
    y = upsample(b, x, factors, mode=mode)
    modes = coordinate_transformation_mode.decode(), nearest_mode.decode()
    require(
        all(_repeats(old, new, *modes) for old, new in zip(x.shape, y.shape, strict=True)),
        f"with the modes {modes[0]!r} and {modes[1]!r} it does not repeat each pixel equally",
    )
    return y


def upsample(b: OnnxBuilder, x: Value, scales: Any, *, mode: bytes = b"nearest") -> Value:
    require(mode == b"nearest", f"mode {mode.decode()!r} is not supported, only 'nearest'")
    factors = whole_factors(floats(scales))
    require(len(factors) == len(x.shape) and factors[0] == 1, "it must keep the batch axis")
    if factors[1] == 1:
        return b.upsample(x, factors[2:])
    require(factors[-1] == 1, "only height and width can be upsampled")
    return b.with_channels_first(x, lambda image: b.upsample(image, factors[1:-1]))


def _repeats(old: int, new: int, coordinates: str, rounding: str) -> bool:
    """Whether Resize, from `old` positions to `new`, takes each the same number of times."""
    at, factor = np.arange(new), new // old
    positions = {
        "asymmetric": at / factor,
        "align_corners": at * (old - 1) / max(new - 1, 1),
        "tf_half_pixel_for_nn": (at + 0.5) / factor,
        **dict.fromkeys(
            ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"], (at + 0.5) / factor - 0.5
        ),
    }
    require(coordinates in positions, f"coordinate mode {coordinates!r} is not supported")
    position = positions[coordinates]
    nearest = {
        "floor": np.floor(position),
        "ceil": np.ceil(position),
        "round_prefer_floor": np.ceil(position - 0.5),
        "round_prefer_ceil": np.floor(position + 0.5),
    }
    return factor == 1 or np.array_equal(nearest[rounding].clip(0, old - 1), at // factor)
