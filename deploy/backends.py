"""The back ends that run a network, behind one interface. Importing this does not import Lava."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray

from snnkit.deploy.loihi import find_chip, warn_of_large_convs
from snnkit.deploy.simulator import LavaBackend
from snnkit.engine import Engine, Run
from snnkit.errors import OptionError
from snnkit.network import Network


class Backend(Protocol):
    def run(self, spikes: ArrayLike) -> Run:
        """Run `spikes[batch, steps, *input_shape]`, each sample from rest."""

    def stream(self, chunks: Iterable[ArrayLike]) -> Iterator[Run]:
        """Run chunks `[batch, steps, *input_shape]` from rest, each on from the last.

        Each row of the batch is a stream of its own. There is one `Run` for each chunk, with that
        chunk's steps and no latency in it; to give it, Lava may read a few steps ahead.
        """

    def close(self) -> None:
        """End whatever is running."""


class _EngineBackend:
    def __init__(self, network: Network, record: tuple[str, ...]) -> None:
        self._engine, self._record = Engine(network), record

    def run(self, spikes: ArrayLike) -> Run:
        return self._engine.run(spikes, record=self._record)

    def stream(self, chunks: Iterable[ArrayLike]) -> Iterator[Run]:
        return self._engine.stream(chunks, record=self._record)

    def close(self) -> None:
        pass


def _open_chip(network: Network, record: tuple[str, ...]) -> Backend:
    chip = find_chip()
    warn_of_large_convs(network)  # the rest of the check runs beside Lava, in the child process
    return LavaBackend(network, record, chip)


_OPENERS: dict[str, Callable[[Network, tuple[str, ...]], Backend]] = {
    "engine": _EngineBackend,
    "lava": LavaBackend,
    "loihi2": _open_chip,
}
BACKENDS = tuple(_OPENERS)


@contextmanager
def open_backend(
    network: Network, backend: str = "engine", record: Iterable[str] = ()
) -> Iterator[Backend]:
    """Hold `network` ready on a back end, which also records the populations named in `record`."""
    if backend not in _OPENERS:
        raise OptionError(f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}")
    names = [record] if isinstance(record, str) else record
    with closing(_OPENERS[backend](network, tuple(network[n].name for n in names))) as opened:
        yield opened


def simulate(network: Network, spikes: ArrayLike, backend: str = "engine") -> NDArray[Any]:
    """Give the output's spikes `[batch, steps, ...]` for the input's, each sample from rest."""
    with open_backend(network, backend) as opened:
        return opened.run(spikes).output
