"""Calibration data: checked against the DNN, and split into a part to fit and a part to judge."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from snnkit.conversion.dnn import INPUT, Dnn, read_dnn
from snnkit.conversion.dnn.operators import Shape
from snnkit.conversion.lowering import Layer
from snnkit.datasets import Dataset, load_data
from snnkit.encoding import GradedImage, fit_images
from snnkit.errors import ConversionError, DataError
from snnkit.model.intake import is_events

MIN_SAMPLES = 32
"""The fewest on which a coding can be chosen. Two will do to build one."""
_MAX_FITTED = 2048
_MAX_HELD_OUT = 5000
_MAX_SET_ASIDE = 2048
_VALUES_AT_ONCE = 1 << 25
"""How many activations of one layer are held at once, which bounds memory."""
_OUTLIER = 30
"""A sample this many times the size of a typical one is worth naming."""
_MIN_GAIN = 2.0**-24


@dataclass(frozen=True, eq=False)
class Calibration:
    """`fitted` and `held_out` share no sample. `rest` is all that is not held out.

    `encoder` scales all the samples to at most 1. `quiet` is a batch of one sample as the DNN sees
    it, in which each channel is as near to zero as it ever comes. `outlier` describes any sample
    that dwarfs the others. `bounds` is each channel's lowest value and its highest.

    For fine-tuning, `rest` is split into `taught`, which holds `fitted`, and `set_aside`.
    """

    encoder: GradedImage
    quiet: NDArray[np.float32]
    outlier: str | None
    fitted: NDArray[np.float32]
    held_out: Dataset
    rest: Dataset
    batch_size: int
    bounds: tuple[NDArray[np.float32], NDArray[np.float32]]
    seed: int
    taught: Dataset
    set_aside: Dataset | None

    def answers(self, dnn: Dnn, part: Dataset) -> NDArray[np.float32]:
        """The DNN's outputs for some of the samples."""
        batches = part.batches(self.batch_size)
        outputs = np.concatenate([dnn(self.encoder.normalise(x)).numpy() for x, _ in batches])
        if not np.isfinite(outputs).all():
            raise ConversionError("the DNN gives NaN or infinite values on the calibration data")
        return outputs


def open_inputs(
    source: Any, data: Any, *, split: str | None, limit: int | None, seed: int
) -> tuple[Dnn, Dataset]:
    """Read the DNN and its data. Each may need the other to settle the shape of a sample."""
    dataset = load_data(data, split=split, default_split="train")
    if is_events(dataset.sample(0)):
        raise DataError(
            f"{dataset.name} holds recordings; name the encoder that made the DNN's frames"
        )
    sample = np.shape(dataset.sample(0))
    listed = isinstance(data, list | tuple)
    may_be_batch = listed and len(sample) > 1 and dataset.labels is None
    dnn = _read_for(source, [*_layouts(sample), *(_layouts(sample[1:]) if may_be_batch else ())])
    # The shape settles an image file's channels, and whether a list holds samples or batches.
    if listed or isinstance(data, str | os.PathLike):
        dataset = load_data(data, split=split, default_split="train", shape=dnn.input_shape)
    return dnn, dataset.limit(limit, seed)


def calibrate(
    dataset: Dataset,
    shape: Shape,
    layers: Sequence[Layer],
    *,
    mean: Any,
    std: Any,
    seed: int,
    finetune: bool = False,
) -> Calibration:
    """Check every sample, choose the input's scale, and draw the parts at random."""
    plain = GradedImage(shape, 1, 1, 0 if mean is None else mean, 1 if std is None else std)
    widest = max(math.prod(shape), *(len(layer.bias) for layer in layers))
    at_once = max(MIN_SAMPLES // 2, _VALUES_AT_ONCE // widest)
    batch_size = min(256, at_once)
    dataset = dataset.mapped(lambda samples: fit_images(samples, shape))
    extremes = [_extremes(images) for images, _ in dataset.batches(batch_size)]
    spans, lows, highs = (np.concatenate(part) for part in zip(*extremes, strict=True))
    if spans.min() == spans.max():
        raise DataError(f"every value in the calibration data is {spans.min():g}")
    if len(dataset) < 2:
        raise DataError("calibration needs at least 2 samples: one to fit and one to judge")
    if finetune and len(dataset) < MIN_SAMPLES:
        raise DataError(f"fine-tuning needs at least {MIN_SAMPLES} samples, got {len(dataset)}")

    order = np.random.default_rng(seed).permutation(len(dataset))
    fitted = min(len(dataset) // 2, _MAX_FITTED, at_once)
    judged = min(len(dataset) // 4 if finetune else len(dataset), _MAX_HELD_OUT)
    held_out = np.sort(order[fitted : fitted + judged])
    set_aside = np.sort(order[::-1][: min(len(dataset) // 8, _MAX_SET_ASIDE) * finetune])
    rest = np.setdiff1d(order, held_out)
    images = dataset.read(np.sort(order[: max(fitted, 2)]))
    if (images == images[0]).all():
        raise DataError("the calibration samples are all alike")

    ends = np.stack([lows.min(0), highs.max(0)]).repeat(math.prod(shape[1:]), axis=1)
    ends = plain.normalise(ends.reshape(2, *shape))
    gains = _channel_gains(layers, shape[0])
    peak = float((np.abs(ends).reshape(2, shape[0], -1) * gains[:, None]).max())
    scale = gains * 2.0 ** -math.ceil(math.log2(peak or 1))
    low, high = np.median(spans[spans.any(axis=1)], axis=0)
    return Calibration(
        GradedImage(shape, 1, scale, plain.mean, plain.std, span=(low, high)),
        np.zeros_like(ends[:1]).clip(ends[:1], ends[1:]),
        _outlier(np.abs(spans).max(axis=1), max(-low, high)),
        images if fitted > 1 else dataset.read(order[:1]),
        dataset.subset(held_out),
        dataset.subset(rest),
        batch_size,
        (lows.min(0), highs.max(0)),
        seed,
        dataset.subset(np.setdiff1d(rest, set_aside)),
        dataset.subset(set_aside) if finetune else None,
    )


def _extremes(images: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
    """Each sample's lowest and highest value, a row of the channels' lowest, and one of highest."""
    channels = images.reshape(*images.shape[:2], -1)
    lows, highs = channels.min(axis=2), channels.max(axis=2)
    spans = np.stack([lows.min(axis=1), highs.max(axis=1)], axis=1)
    return spans, lows.min(axis=0, keepdims=True), highs.max(axis=0, keepdims=True)


def _channel_gains(layers: Sequence[Layer], channels: int) -> NDArray[np.float32]:
    """Powers of two that take over from the weights any great difference between input channels.

    Features in unlike units have unlike weights, which one row of eight bits cannot hold.
    """
    each = [m.heaviest(channels) for layer in layers for m in layer.maps if m.source == INPUT]
    shares = torch.stack([(weights / weights.max()).nan_to_num(1) for weights in each]).amax(0)
    return shares.clamp(min=_MIN_GAIN).log2().ceil().exp2().numpy()


def _outlier(peaks: NDArray[np.float32], typical: float) -> str | None:
    if peaks.max() <= _OUTLIER * typical:
        return None
    return f"sample {peaks.argmax()} reaches {peaks.max():g} where most reach {typical:g}"


def _read_for(source: Any, layouts: Sequence[Shape]) -> Dnn:
    """Read the DNN for the first of `layouts` that it takes."""
    errors = []
    for shape in dict.fromkeys(layouts):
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
