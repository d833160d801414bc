"""`Task`: what a DNN's outputs mean, and so how a conversion is judged and read out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from snnkit.conversion.comparison import Comparison, Scores, compare
from snnkit.conversion.dnn.operators import Shape
from snnkit.datasets import Dataset
from snnkit.model import Model, Sum


@dataclass(frozen=True)
class Task:
    """`shape` is that of one sample's output."""

    shape: Shape
    name: str = "classification"

    def labelled(self, dataset: Dataset) -> Dataset:
        """The data, with its labels checked and numbered as the outputs are."""
        return dataset.for_classes(Sum().classes(self.shape) or 0)

    def compare(self, dnn: Scores, snn: Scores, labels: NDArray[Any] | None) -> Comparison:
        return compare(dnn, snn, labels)

    def read_out(self, model: Model) -> Model:
        """The model, with the readout that makes this task's decisions."""
        return model


def task_of(asked: str, shape: Shape, dataset: Dataset) -> Task:
    """The task that is `asked` for, or for "auto" the one that the output and labels suggest."""
    return Task(shape)
