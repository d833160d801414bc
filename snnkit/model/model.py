"""`Model`: a network with all that it takes to get from samples to decisions."""

from __future__ import annotations

import json
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset, load_data
from snnkit.encoding import ENCODERS, Encoder
from snnkit.errors import NetworkError, OptionError, SnnkitWarning
from snnkit.files import PathLike
from snnkit.model import file
from snnkit.model.readouts import READOUTS, Readout, Sum
from snnkit.network import CONNECTIONS, NEURONS, Network, Population
from snnkit.network.record import Record

if TYPE_CHECKING:
    from snnkit.engine import Run

_BATCH_VALUES = 1 << 23
"""The input and output spikes held at once, which keeps memory flat."""
_MAX_BATCH = 512


@dataclass(frozen=True, eq=False)
class Model(Record):
    """A network, the encoder in front of it and the readout behind it.

    `class_names` has a name for each class, or is empty. `provenance` says how the model was
    made, in anything that JSON can hold.
    """

    network: Network
    encoder: Encoder
    readout: Readout = field(default_factory=Sum)
    class_names: Sequence[str] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            provenance = json.loads(json.dumps(dict(self.provenance), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise OptionError(f"provenance must be fit for JSON: {error}") from error
        self._set(class_names=tuple(map(str, self.class_names)), provenance=provenance)
        self._check_ends()
        names = self.class_names
        if names and not len(set(names)) == len(names) == self.classes:
            raise OptionError(f"class_names must be {self.classes} different names, got {names}")

    @property
    def steps(self) -> int:
        return self.encoder.steps

    @property
    def classes(self) -> int | None:
        """The number of classes, if that is what the readout decides on."""
        return self.readout.classes(self.network.output_shape)

    @property
    def batch_size(self) -> int:
        """How many samples are run at once."""
        ends = math.prod(self.network.input_shape) + math.prod(self.network.output_shape)
        return min(max(1, _BATCH_VALUES // (self.steps * ends)), _MAX_BATCH)

    def outputs(self, samples: Any, backend: str = "engine") -> NDArray[np.float64]:
        """Give real values `[samples, ...]`, in the source DNN's units if there was one."""
        data = load_data(samples, shape=self.encoder.shape)
        return np.concatenate([self.readout.values(r.output) for r, _ in self.runs(data, backend)])

    def predict(self, samples: Any, backend: str = "engine") -> NDArray[Any]:
        """Give a decision for each sample: for a classifier, the index of its class."""
        return self.readout.decide(self.outputs(samples, backend))

    def encode(
        self, data: Dataset, batch_size: int
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any] | None]]:
        """Give input spikes and labels, batch by batch."""
        for index, (samples, labels) in enumerate(data.batches(batch_size)):
            spikes = self.encoder(samples)
            if not index and (doubt := self.encoder.doubt(samples)):
                warnings.warn(doubt, SnnkitWarning, stacklevel=2)
            yield spikes, labels

    def runs(self, data: Dataset, backend: str) -> Iterator[tuple[Run, NDArray[Any] | None]]:
        """Give the back end's result and the labels, batch by batch. Warn of any overflow."""
        from snnkit.deploy.backends import open_backend  # numba takes a while to load

        overflows = Counter[str]()
        with open_backend(self.network, backend) as runner:
            for spikes, labels in self.encode(data, self.batch_size):
                run = runner.run(spikes)
                if run.counts:
                    overflows.update({p: int(n.sum()) for p, n in run.counts.overflows.items()})
                yield run, labels
        if where := ", ".join(map(repr, +overflows)):
            message = f"{overflows.total()} values overflowed the chip's fields, in {where}"
            warnings.warn(message, SnnkitWarning, stacklevel=2)

    def save(self, path: PathLike) -> None:
        """Write the model file. If that fails, an earlier file is left whole."""
        file.write(path, self, _KINDS)

    def _check_ends(self) -> None:
        network, encoder = self.network, self.encoder
        if encoder.shape != network.input_shape:
            raise NetworkError(
                f"the encoder gives shape {encoder.shape}, "
                f"but the network takes {network.input_shape}"
            )
        if encoder.sends_graded and not network[network.input].neuron.sends_graded:
            raise NetworkError("the encoder gives graded spikes, but the network takes binary ones")
        try:
            self.readout.values(np.zeros((0, self.steps, *network.output_shape), np.int32))
        except ValueError:
            raise NetworkError(
                f"the readout does not fit the network's output of shape {network.output_shape}"
            ) from None


_KINDS = (Model, Network, Population, *NEURONS, *CONNECTIONS, *ENCODERS, *READOUTS)


def load(path: PathLike) -> Model:
    """Open a model file."""
    return file.read(path, Model, _KINDS)


def as_model(model: Model | PathLike) -> Model:
    """Take a model, or the path of one."""
    return model if isinstance(model, Model) else load(model)
