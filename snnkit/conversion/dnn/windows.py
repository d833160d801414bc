"""The geometry of convolutions and pools: their padding, and what each window covers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from snnkit.conversion.dnn.operands import check_size, floats, pair, require
from snnkit.conversion.dnn.operators import Floats, Padding, Pair

Sizes: TypeAlias = Sequence[int]
"""(y, x) for an image, or one number for a signal of shape (C, L)."""
Margins: TypeAlias = Sequence[Sequence[int]] | str
"""(before, after) for each of those axes, or "valid", "same" or "same_lower"."""


def planar(sizes: Sizes) -> Pair:
    """A signal is an image of one row."""
    return pair((1, *sizes) if len(sizes) == 1 else sizes)


def explicit_padding(padding: Margins, size: Pair, span: Pair, stride: Pair) -> Padding:
    """The padding in numbers, checked against the image and the window."""
    require(min(*span, *stride) > 0, "its kernel, stride and dilation must be positive")
    if isinstance(padding, str):
        require(padding in ("valid", "same", "same_lower"), f"padding {padding!r} is not supported")
        totals = np.maximum((np.subtract(size, 1) // stride) * stride + span - size, 0)
        totals *= padding != "valid"
        before = (totals + (padding == "same_lower")) // 2
        padding = np.stack([before, totals - before], 1).tolist()
    rows, columns = ((0, 0), *padding) if len(padding) == 1 else padding
    padding = pair(rows), pair(columns)
    require(np.min(padding) >= 0, "negative padding is not supported")
    check_size(pair(np.sum(padding, 1) + size))
    return padding


def pool_padding(
    padding: Margins, size: Pair, kernel: Pair, stride: Pair, ceil: bool
) -> tuple[Padding, Padding]:
    """The padding as asked, and with room for the last window of ceil mode."""
    asked = explicit_padding(padding, size, kernel, stride)
    padded = []
    for n, k, s, (before, after) in zip(size, kernel, stride, asked, strict=True):
        require(max(before, after) < k, "its padding must be smaller than its kernel")
        overhang = -(before + n + after - k) % s if ceil else 0
        starts_in_image = after + overhang < k
        after += overhang * starts_in_image
        require(before + n + after >= k, f"its kernel {kernel} is larger than its input {size}")
        padded.append((before, after))
    return asked, (padded[0], padded[1])


def window_counts(
    size: Pair, kernel: Pair, stride: Pair, counted: Padding, padded: Padding
) -> Floats:
    """How many values each window averages, if only the `counted` part of the padding does."""
    counts = []
    for n, k, s, (before, after), pads in zip(size, kernel, stride, counted, padded, strict=True):
        starts = np.arange(0, n + sum(pads) - k + 1, s) - pads[0]
        counts.append(np.minimum(starts + k, n + after) - np.maximum(starts, -before))
    return floats(np.outer(*counts))
