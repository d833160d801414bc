"""Runs a model over calibration samples, for its outputs, its cost and any overflow."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.engine import Engine
from snnkit.model import Model


class Measured(NamedTuple):
    outputs: NDArray[np.float64]
    operations: Counter[str]
    overflowing: list[str]


def measure(model: Model, data: Dataset, keep_outputs: bool = True) -> Measured:
    engine = Engine(model.network)
    outputs, operations, overflows = [], Counter[str](), Counter[str]()
    for samples, _ in data.batches(model.batch_size):
        run = engine.run(model.encoder(samples))
        assert run.counts
        outputs.append(model.readout.values(run.output[: None if keep_outputs else 0]))
        operations.update({name: int(n.sum()) for name, n in run.counts.synaptic_ops.items()})
        overflows.update({name: int(n.sum()) for name, n in run.counts.overflows.items()})
    return Measured(np.concatenate(outputs), operations, list(+overflows))
