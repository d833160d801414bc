"""`Model`: a network with all that it takes to get from samples to decisions."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset, load_data
from snnkit.deploy.backends import open_backend
from snnkit.encoding import ENCODERS, FRAMERS, Encoder, Framed, RawGradedSpikes, RawSpikes
from snnkit.engine import Run
from snnkit.errors import DataError, NetworkError, OptionError
from snnkit.files import PathLike
from snnkit.filters import FILTERS, Filter, Filters, chain
from snnkit.filters.chains import merged
from snnkit.model import file, formats, intake
from snnkit.model.doubts import Overflows, doubting
from snnkit.model.frames import Frame, batches, read_out, runs_along
from snnkit.model.readouts import READOUTS, Readout, Sum
from snnkit.network import CONNECTIONS, NEURONS, Delta, Network, Population
from snnkit.network.record import Record

_BATCH_VALUES = 1 << 23
"""The input and output spikes held at once, which keeps memory flat."""
_MAX_BATCH = 512
_USUAL_STEPS = 100
_SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True, eq=False)
class Model(Record):
    """A network, the filters and encoder in front of it and the readout behind it.

    `class_names` has a name for each class, or is empty. `provenance` says how the model was
    made, in anything that JSON can hold. `filters` may be given as SPECs.
    """

    network: Network
    encoder: Encoder
    readout: Readout = field(default_factory=Sum)
    class_names: Sequence[str] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    filters: Sequence[Filter] = ()

    def __post_init__(self) -> None:
        try:
            provenance = json.loads(json.dumps(dict(self.provenance), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise OptionError(f"provenance must be fit for JSON: {error}") from error
        self._set(class_names=tuple(map(str, self.class_names)), provenance=provenance)
        self._set(filters=chain(self.filters))
        if self.filters and not self.encoder.sensor:
            raise OptionError("filters act on events, but the model takes images")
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
    def sends_changes(self) -> bool:
        """Whether it is sigma-delta coded without drift, and so keeps its state along a stream."""
        neurons = (population.neuron for population in self.network.populations)
        return self.steps == 1 and any(isinstance(n, Delta) and not n.state_exp for n in neurons)

    def class_name(self, label: int) -> str:
        """A class's name or, if the classes have none, its number."""
        return self.class_names[label] if self.class_names else str(label)

    @property
    def batch_size(self) -> int:
        """How many samples, or windows of them, are run at once."""
        ends = math.prod(self.network.input_shape) + math.prod(self.network.output_shape)
        return min(max(1, _BATCH_VALUES // (self.steps * ends)), _MAX_BATCH)

    def outputs(self, samples: Any, backend: str = "engine") -> NDArray[np.float64]:
        """Give real values `[samples, ...]`, in the source DNN's units if there was one.

        A recording that takes several runs of the network gets the mean of their values.
        """
        return np.concatenate([values for values, _ in self.runs(self.open(samples), backend)])

    def predict(self, samples: Any, backend: str = "engine") -> NDArray[Any]:
        """Give a decision for each sample: for a classifier, the index of its class."""
        return self.readout.decide(self.outputs(samples, backend))

    def stream(self, frames: Any, backend: str = "engine") -> Generator[Frame, None, None]:
        """Give the `values`, `decision` and `operations` of each frame of one stream, in turn.

        `frames` is an array, a path, a recording, or a list or iterator of frames or of chunks of
        them, which may never end. A model that `sends_changes` goes on from the frame before; any
        other runs each from rest. The back end is held until the generator ends or is closed.
        """
        chunks = self._encode_stream(frames)
        if backend == "engine" and self.sends_changes:  # it counts a run's steps together
            chunks = (frame[None] for chunk in chunks for frame in chunk)
        with open_backend(self.network, backend) as runner:
            yield from read_out(self.readout, runs_along(runner, chunks, self.sends_changes))

    def open(
        self, data: Any, *, split: str | None = None, filters: Filters = (), **file_options: Any
    ) -> Dataset:
        """Load data for `encode` or `runs`. Recordings pass `filters`, `merged` with the model's.

        `file_options` are `load_data`'s `size`, `time_unit` and `columns`.
        """
        extra = chain(filters)
        model = replace(self, filters=merged(extra, self.filters)) if extra else self
        if isinstance(self.encoder, Framed):
            intake.check_made_by(data, self.encoder.framer)
        shape, sensor = self.encoder.shape, self.encoder.sensor
        dataset = load_data(data, split=split, shape=shape, default_size=sensor, **file_options)
        if extra and not intake.is_events(dataset.sample(0)):
            raise DataError(f"filters act on events, but {dataset.name} holds images")
        return intake.admitted(dataset, self.encoder, model.filters)

    def encode(
        self, data: Dataset, batch_size: int
    ) -> Iterator[tuple[NDArray[Any], intake.Windows]]:
        """Give input spikes and the windows that they are of, batch by batch."""
        encode = doubting(self.encoder)
        for batch in intake.windows(data, self.encoder, batch_size):
            yield encode(batch.pieces), batch

    def runs(self, data: Dataset, backend: str) -> Iterator[tuple[NDArray[np.float64], Run]]:
        """Give the values of the samples that each batch completes, and the back end's result.

        Warn of any overflow.
        """
        overflows = Overflows()
        with open_backend(self.network, backend) as runner:
            for values, run in self.runs_on(data, runner.run):
                overflows.add(run)
                yield values, run
        overflows.warn()

    def runs_on(
        self, data: Dataset, run: Callable[[NDArray[Any]], Run]
    ) -> Iterator[tuple[NDArray[np.float64], Run]]:
        """As `runs`, on a back end that is open already."""
        pool = WindowMeans()
        for spikes, batch in self.encode(data, self.batch_size):
            result = run(spikes)
            yield pool.add(self.readout.ballots(self.readout.values(result.output)), batch), result

    def save(self, path: PathLike) -> None:
        """Write the model file. If that fails, an earlier file is left whole."""
        file.write(path, self, _KINDS)

    def _encode_stream(self, frames: Any) -> Iterator[NDArray[Any]]:
        if isinstance(frames, Iterator | list | tuple):
            return map(doubting(self.encoder), batches(frames, self.encoder.shape, self.batch_size))
        return (spikes for spikes, _ in self.encode(self.open(frames), self.batch_size))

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


class WindowMeans:
    """Averages each sample's windows, and carries over the sample that a batch leaves open."""

    def __init__(self) -> None:
        self._total: Any = 0.0
        self._count = 0

    def add(self, ballots: NDArray[np.float64], batch: intake.Windows) -> NDArray[np.float64]:
        _, starts, counts = np.unique(batch.owners, return_index=True, return_counts=True)
        totals = np.add.reduceat(ballots, starts, dtype=np.float64)
        totals[0] += self._total
        counts[0] += self._count
        whole = batch.done - batch.owners[0]
        self._total, self._count = totals[whole:].sum(axis=0), counts[whole:].sum()
        return np.asarray((totals[:whole].T / counts[:whole]).T)


_KINDS = (
    *(Model, Network, Population, *NEURONS, *CONNECTIONS),
    *(*FILTERS.values(), *FRAMERS, *ENCODERS, *READOUTS),
)


def load(path: PathLike) -> Model:
    """Open a model file, a `.net` or `.nir` file, or a shipped model such as `carsnn-lite`."""
    if formats.is_exchange_file(path) and not file.is_model_file(path):
        return bare(*formats.format_of(path).read(path))
    return file.read(located(path), Model, _KINDS)


def bare(network: Network, provenance: Mapping[str, Any]) -> Model:
    """A network from another tool, which takes ready spikes and sums those that it gives."""
    kind = RawGradedSpikes if network[network.input].neuron.sends_graded else RawSpikes
    encoder = kind(network.input_shape, provenance.get("steps", _USUAL_STEPS))
    return Model(network, encoder, provenance=provenance)


def located(path: PathLike) -> PathLike:
    """`path` if anything is there, or else the shipped model of that name if there is one."""
    shipped = {found.stem: found for found in _SHIPPED.glob("*.h5")}
    return path if Path(path).exists() else shipped.get(str(path).casefold(), path)


def as_model(model: Model | PathLike) -> Model:
    """Take a model, or the path of one."""
    return model if isinstance(model, Model) else load(model)
