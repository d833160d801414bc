"""Samples in batches, for attacks that are faster so. No result depends on the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from snnkit.datasets import Dataset

BATCH = 32


@dataclass(frozen=True)
class Batches(Sequence[Any]):
    """Lists of `size` items of `data`, which stay unread until they are asked for."""

    data: Dataset
    size: int = BATCH

    def __len__(self) -> int:
        return -(-len(self.data) // self.size)

    def __getitem__(self, place: Any) -> Any:
        start = range(0, len(self.data), self.size)[place]
        return [self.data[index] for index in range(start, min(start + self.size, len(self.data)))]
