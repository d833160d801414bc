"""Which samples a defence learns from, which it is chosen on, and which are left to score it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from snnkit.attacks.parts import KEPT_OUT, open_apart, parted
from snnkit.datasets import Dataset
from snnkit.errors import DataError, OptionError
from snnkit.model import Model, intake

MOST_VALIDATION = 1000


class Splits(NamedTuple):
    """Unfiltered recordings with labels. No sample is in two of them."""

    train: Dataset | None
    validation: Dataset
    scored: Dataset
    source: str
    """Where the validation samples are from, in words."""


def split_data(
    model: Model, data: Any, *, split: str | None = None, seed: int = 0, **file_options: Any
) -> Splits:
    """Set `split`, by default the test split, aside to be scored, and find samples to choose on.

    They are the validation split, or else a draw from the training split, or else a third of the
    scored split, which then loses them.
    """
    if not model.encoder.sensor:
        takes = intake.what_it_takes(model.encoder)
        raise OptionError(f"hardening puts a filter on events, but {takes}")
    bare = replace(model, filters=())

    def opened(data: Any, split: str | None) -> Dataset:
        found = bare.open(data, split=split, **file_options)
        if not intake.is_events(found.sample(0)):
            raise DataError(f"filters act on events, but {found.name} holds images")
        if found.labels is None:
            raise DataError(f"{found.name} has no labels to choose a defence by")
        return found.for_classes(model.classes, model.class_names) if model.classes else found

    scored, others = open_apart(opened, data, split, "train", "val")
    train = others.get("train")
    if "val" in others:
        validation = others["val"].limit(MOST_VALIDATION, seed)
        return Splits(train, validation, scored, "the validation split")
    if train and len(train) > 1:
        validation, rest = _drawn(train, seed)
        return Splits(rest, validation, scored, "the training split")
    if len(scored) < 2:
        raise DataError(f"{scored.name} has one sample, which cannot both choose and score")
    validation, rest = _drawn(scored, seed)
    return Splits(None, validation, rest, KEPT_OUT)


def _drawn(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """A stratified third, and the rest."""
    return parted(data, min(max(1, len(data) // 3), MOST_VALIDATION), seed)
