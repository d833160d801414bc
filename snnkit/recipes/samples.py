"""A recipe's data: opened, checked against the recipe, split, and kept in memory once read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit import encoding
from snnkit.datasets import Dataset, load_data
from snnkit.datasets.rows import reading as reading_file
from snnkit.encoding import Encoder, Framer, LaneFrames, augment_lanes
from snnkit.errors import DataError, MissingSplitError, OptionError
from snnkit.events import Recording
from snnkit.filters import chain
from snnkit.model import intake
from snnkit.recipes.recipe import Recipe

_CACHED_BYTES = 1 << 31


@dataclass(frozen=True)
class Samples:
    """Filtered samples, with lane images already framed. `stage` is the recipe's `encoder`."""

    train: Dataset
    validation: Dataset | None
    stage: Encoder | Framer | None
    shape: tuple[int, ...]
    """Of one step of input."""
    outputs: tuple[int, ...]

    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value in a draw of images or frames."""
        if self.stage and self.stage.sensor:
            batches = intake.windows(self.train.limit(32), self.stage, 256)
            drawn = [self.stage(batch.pieces) for batch in batches]
        else:
            drawn = [self.train.limit(256).samples()]
        return min(float(x.min()) for x in drawn), max(float(x.max()) for x in drawn)

    def peak(self) -> float:
        """The value that a network is to see as 1, whatever the units of the images."""
        return max(map(abs, self.bounds())) or 1.0


@dataclass(frozen=True)
class Splits:
    """Samples as they are stored, for any recipe. `classes` is 0 if the labels are masks."""

    train: Dataset
    validation: Dataset | None
    classes: int


def open_samples(
    recipe: Recipe, data: Any, *, split: str | None, limit: int | None, seed: int, **reading: Any
) -> Samples:
    whole = load_data(data, split=split, default_split="train", **reading)
    if whole.split == "test" and split is None:
        raise DataError(f"{whole.name} has only a test split; to train on it, give --split test")
    return prepare(recipe, split_data(recipe, data, whole, limit, seed, reading), seed)


def split_data(
    recipe: Recipe, data: Any, whole: Dataset, limit: int | None, seed: int, reading: dict[str, Any]
) -> Splits:
    """Part `whole`, which was opened from `data`, into training and validation samples."""
    if whole.labels is None:
        raise DataError(f"{whole.name} has no labels to learn from")
    wanted = "masks" if recipe.readout == "mask" else "classes"
    if (found := whole.label_kind) != wanted:
        raise DataError(f"the recipe learns {wanted}, but {whole.name} is labelled with {found}")
    _stage(recipe, whole)  # so that data of the wrong kind is named before any other fault
    validation = _published_validation(data, whole, reading) if recipe.training.validation else None
    drawn = whole.draw(limit, seed)
    train = whole.subset(drawn)
    if validation is None:
        sources = _sources(data, len(whole))[drawn]
        train, validation = _held_out(train, recipe.training.validation, sources)
    elif limit:
        validation = validation.limit(limit, seed)
    if wanted == "masks":
        return Splits(train, validation, 0)
    classes = len(whole.class_names) or int(np.max(whole.labels)) + 1
    if len(np.unique(np.asarray(train.labels))) < 2:
        raise DataError(f"{whole.name} has training samples of only one class")
    if validation and whole.class_names:
        validation = validation.for_classes(classes, whole.class_names)
    return Splits(train, validation, classes)


def prepare(recipe: Recipe, splits: Splits, seed: int) -> Samples:
    """Check the samples against the recipe, and put its filters or its framer in front of them."""
    train, validation = splits.train, splits.validation
    stage = _stage(recipe, train)
    shape = stage.shape if stage else _image_shape(train)
    if recipe.augment.moves and len(shape) < 3:
        raise DataError(f"[augment] moves images, but {train.name} has samples of shape {shape}")
    for key in () if train.sensor_size else ("invert", "drop", "window", "speed"):
        if getattr(recipe.augment, key):
            raise DataError(f"augment.{key} acts on events, but {train.name} holds images")

    if recipe.readout == "mask":
        if not isinstance(stage, LaneFrames):
            raise DataError("masks need the encoder `det`, which shrinks them with the images")
        train = _lanes(train, stage, recipe, seed)
        validation = validation and _lanes(validation, stage, None, seed)
        return Samples(train, validation, stage, shape, stage.mask_size[::-1])

    checks = stage or encoding.GradedImage(shape, 1, 1.0)
    train = _cached(intake.admitted(train, checks, filters := chain(recipe.filters)))
    validation = validation and _cached(intake.admitted(validation, checks, filters))
    return Samples(train, validation, stage, shape, (splits.classes,))


def stored(sample: Any) -> NDArray[Any]:
    """The array that holds a recording or an image."""
    return sample.events if isinstance(sample, Recording) else np.asarray(sample)


def _stage(recipe: Recipe, data: Dataset) -> Encoder | Framer | None:
    if recipe.filters and not data.sensor_size:
        raise DataError(f"filters act on events, but {data.name} holds images")
    if not recipe.encoder:
        if data.sensor_size:
            raise DataError(f"{data.name} holds events, but the recipe has no encoder for them")
        return None
    if not data.sensor_size and not recipe.encoder.strip().casefold().startswith("det"):
        # A DNN's recipe serves both: on images it needs no framer.
        if recipe.convert:
            return None
        raise DataError(
            f"{data.name} holds images, which take no encoder or else `det`, "
            f"but the recipe's is {recipe.encoder!r}"
        )
    stage = encoding.parse(recipe.encoder, data.sensor_size)
    if isinstance(stage, Encoder) and recipe.codes_images:
        raise OptionError(f"input {recipe.input!r} codes images, but the encoder gives spikes")
    return stage


def _image_shape(data: Dataset) -> tuple[int, ...]:
    shape = np.shape(data.sample(0))
    if len(shape) == 3 and shape[2] in (1, 3) and shape[0] not in (1, 3):
        return shape[2], *shape[:2]
    return (1, *shape) if len(shape) == 2 else shape


def _published_validation(data: Any, train: Dataset, reading: dict[str, Any]) -> Dataset | None:
    if train.split != "train" or isinstance(data, Dataset) or train.name != str(data):
        return None
    try:
        return load_data(data, split="val", **reading)
    except MissingSplitError:
        return None


def _sources(data: Any, count: int) -> NDArray[Any]:
    """Which recording each sample is of. Only frames that `data frames` wrote share one."""
    if intake.recorded(data, "encoder"):
        with reading_file(Path(data)), np.load(data) as file:
            if "source" in file and (sources := file["source"]).shape == (count,):
                return np.asarray(sources)
    return np.arange(count)


def _held_out(data: Dataset, share: float, sources: NDArray[Any]) -> tuple[Dataset, Dataset | None]:
    """Hold out the end of each class as one block: neighbouring files often show one scene."""
    assert data.labels is not None
    classes = np.asarray(data.labels) if data.labels.ndim == 1 else np.zeros(len(data))
    held = np.zeros(len(data), bool)
    for label in np.unique(classes) if share else ():
        members = np.unique(sources[classes == label])
        kept = max(1, len(members) - max(1, round(share * len(members))))
        held |= np.isin(sources, members[kept:])
    rest = data.subset(np.flatnonzero(~held))
    return rest, data.subset(np.flatnonzero(held)) if held.any() else None


def _lanes(data: Dataset, framer: LaneFrames, recipe: Recipe | None, seed: int) -> Dataset:
    """Shrink every image and mask, and add the copies that `recipe` asks for."""
    rng, frames, masks = np.random.default_rng(seed), [], []
    for index in range(len(data)):
        image, mask = data[index]
        pairs = [(image, mask)]
        if recipe and rng.random() < recipe.augment.copies:
            pairs.append(
                augment_lanes(image, mask, rng, int(recipe.augment.shift), recipe.augment.rotate)
            )
        for image, mask in pairs:
            frames.append(framer(image[None])[0])
            masks.append(framer.masks(mask[None])[0])
    return replace(
        data, size=len(frames), read=np.array(frames).__getitem__, labels=np.array(masks)
    )


def _cached(data: Dataset) -> Dataset:
    kept: dict[int, Any] = {}
    held = 0

    def read(indices: Any) -> Any:
        nonlocal held
        wanted = indices.tolist()
        missing = sorted(set(wanted) - kept.keys())
        fresh = dict(zip(missing, data.read(np.array(missing)), strict=True)) if missing else {}
        if held < _CACHED_BYTES:
            held += sum(stored(sample).nbytes for sample in fresh.values())
            kept.update(fresh)
        samples = [kept[index] if index in kept else fresh[index] for index in wanted]
        return samples if data.sensor_size else np.array(samples)

    ordered = replace(data, read=read)
    # A packed file of images is quick to read from start to end, and slow to leap about in.
    for _ in () if data.sensor_size else ordered.batches(1024):
        if held >= _CACHED_BYTES:
            break
    return ordered
