"""The gradient of a model's values by its chip weights. This module imports torch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from snnkit.attacks.twin import twin_of
from snnkit.datasets import Dataset
from snnkit.model import Last, Model
from snnkit.network import Network


class Slopes:
    """Differentiates by the weights of the connections at `places`, on a few opened samples."""

    def __init__(self, model: Model, data: Dataset, places: Sequence[int]) -> None:
        self._readout, self._twin = model.readout, twin_of(model)
        self._synapses = {place: self._twin.synapses[place] for place in places}
        self._batches = [(s, batch.owners) for s, batch in model.encode(data, model.batch_size)]
        self._windows = np.bincount(np.concatenate([owners for _, owners in self._batches]))

    def __call__(
        self, network: Network, by_values: NDArray[np.float64]
    ) -> dict[int, NDArray[np.float32]]:
        """The slope of a loss by each flat weight, from its slope by the samples' values."""
        for place, synapses in self._synapses.items():
            synapses.weight.requires_grad_().grad = None
            weights = torch.tensor(network.connections[place].weights)
            synapses.weight.data.copy_(weights / synapses.scale)
        by_totals = by_values * getattr(self._readout, "scale", 1.0)
        by_totals = (by_totals.T / self._windows).T.astype(np.float32)
        with torch.enable_grad():
            for spikes, owners in self._batches:
                output = self._twin(torch.tensor(spikes))
                totals = output[:, -1] if isinstance(self._readout, Last) else output.sum(1)
                if totals.requires_grad:
                    # Not `backward(gradient)`, which takes a second to import sympy.
                    (totals * torch.from_numpy(by_totals[owners])).sum().backward()
        return {
            place: (synapses.weight.grad / synapses.scale).numpy().ravel()
            for place, synapses in self._synapses.items()
            if synapses.weight.grad is not None
        }
