"""Calibration data: checked against the DNN, and split into a part to fit and a part to judge."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.conversion.dnn import Dnn, read_dnn
from snnkit.conversion.dnn.operators import Shape
from snnkit.conversion.lowering import Layer
from snnkit.datasets import Dataset, load_data
from snnkit.encoding import GradedImage, fit_images
from snnkit.errors import ConversionError, DataError

MIN_SAMPLES = 32
_MAX_FITTED = 2048
_MAX_HELD_OUT = 5000
_VALUES_AT_ONCE = 1 << 25
"""How many activations of one layer are held at once, which bounds memory."""
_INPUT_PEAK = 1 << 11


@dataclass(frozen=True, eq=False)
class Calibration:
    """`fitted` and `held_out` share no sample. `rest` is all that is not held out."""

    encoder: GradedImage
    fitted: NDArray[np.float32]
    held_out: Dataset
    rest: Dataset
    batch_size: int


def open_inputs(
    source: Any, data: Any, *, split: str | None, limit: int | None, seed: int
) -> tuple[Dnn, Dataset]:
    """Read the DNN and its data. Each may need the other to settle the shape of a sample."""
    dataset = load_data(data, split=split, default_split="train")
    dnn = _read_for(source, np.shape(dataset.read(np.arange(1)))[1:])
    if isinstance(data, str | os.PathLike):  # image files can be resized to fit
        dataset = load_data(data, split=split, default_split="train", shape=dnn.input_shape)
    return dnn, dataset.limit(limit, seed)


def calibrate(
    dataset: Dataset, shape: Shape, layers: Sequence[Layer], *, mean: Any, std: Any, seed: int
) -> Calibration:
    """Check every sample, choose the input's scale, and draw the two parts at random."""
    plain = GradedImage(shape, 1, 1, 0 if mean is None else mean, 1 if std is None else std)
    widest = max(math.prod(shape), *(len(layer.bias) for layer in layers))
    at_once = max(MIN_SAMPLES // 2, _VALUES_AT_ONCE // widest)
    batch_size = min(256, at_once)
    low, high, peak = math.inf, -math.inf, 0.0
    for samples, _ in dataset.batches(batch_size):
        images = fit_images(samples, shape)
        low, high = min(low, float(images.min())), max(high, float(images.max()))
        peak = max(peak, float(np.abs(plain.normalise(images)).max()))
    if low == high:
        raise DataError(f"every value in the calibration data is {low:g}")
    if len(dataset) < MIN_SAMPLES:
        raise DataError(f"calibration needs at least {MIN_SAMPLES} samples, got {len(dataset)}")

    order = np.random.default_rng(seed).permutation(len(dataset))
    fitted = min(len(dataset) // 2, _MAX_FITTED, at_once)
    held_out = np.sort(order[fitted : fitted + _MAX_HELD_OUT])
    images = fit_images(dataset.read(np.sort(order[:fitted])), shape)
    if (images == images[0]).all():
        raise DataError("the calibration samples are all alike")
    scale = 2.0 ** math.floor(math.log2(_INPUT_PEAK / (peak or 1)))
    return Calibration(
        GradedImage(shape, 1, scale, plain.mean, plain.std, (low, high)),
        images,
        dataset.subset(held_out),
        dataset.subset(np.setdiff1d(order, held_out)),
        batch_size,
    )


def _read_for(source: Any, sample: Shape) -> Dnn:
    """Read the DNN for the first layout of `sample` that it takes."""
    errors = []
    for shape in dict.fromkeys(_layouts(sample)):
        try:
            return read_dnn(source, shape)
        except ConversionError as error:
            errors.append(error)
    # A layout on which a module would not even run says least about what is wrong.
    raise next((e for e in errors if not isinstance(e.__cause__, RuntimeError)), errors[0])


def _layouts(sample: Shape) -> Iterator[Shape]:
    """The shapes that samples of this one may be meant for, the likeliest first."""
    size = math.prod(sample)
    if len(sample) == 2:
        yield 1, *sample
    yield sample or (1,)
    if len(sample) == 1 and math.isqrt(size) ** 2 == size:
        yield 1, math.isqrt(size), math.isqrt(size)
    if len(sample) == 3 and sample[2] <= 4:
        yield sample[2], *sample[:2]
    yield (size,)
