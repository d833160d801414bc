"""A `Dataset` as tonic's users expect one: `(events, target)`, through transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from snnkit.datasets.dataset import Dataset
from snnkit.events import Recording

Transform = Callable[..., Any]


class Transformed:
    """A `Dataset` for torch's loader, with tonic's three transforms and its attributes.

    An item is `(events, target)`, or the events alone if there are no labels. `plain` is the
    `Dataset` itself, whose recordings also know the time that they cover.
    """

    def __init__(
        self,
        plain: Dataset,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
    ) -> None:
        self.plain = plain
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms
        self.classes = list(plain.class_names)
        labels = plain.labels
        self.targets = labels.tolist() if isinstance(labels, np.ndarray) else labels
        self.sensor_size = plain.sensor_size and (*plain.sensor_size, 2)

    def __len__(self) -> int:
        return len(self.plain)

    def __getitem__(self, index: int) -> Any:
        sample = self.plain.sample(index)
        if isinstance(sample, Recording):
            sample = sample.events.copy()  # some of tonic's transforms work in place
        if self.transform:
            sample = self.transform(sample)
        if self.targets is None:
            return sample
        target = self.targets[index]
        if self.target_transform:
            target = self.target_transform(target)
        return self.transforms(sample, target) if self.transforms else (sample, target)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.plain.name!r}, {len(self)} samples)"
