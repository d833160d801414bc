"""What the "loihi2" back end needs: Intel's extension, a host, and a network fit for silicon."""

from __future__ import annotations

import math
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

from snnkit.deploy.plan import Plan, keeps_kernel
from snnkit.errors import BackendError, OptionError, SnnkitWarning
from snnkit.network import Network

LARGEST_CONV_INPUT = (2, 57, 57)
GENERATIONS = ("N3B2", "N3B3", "N3C1", "N3D1")


@dataclass(frozen=True)
class Chip:
    """A board: at `address` on Ethernet, or else through Slurm."""

    address: str | None = None
    binary: str | None = None
    partition: str | None = None
    board: str | None = None
    generation: str = "N3B3"
    probed_steps: int = 0
    """If any, Intel's probes are attached for a run of so many steps."""


@dataclass(frozen=True)
class Measurement:
    """What Intel's probes read. Power is the whole board's, and time includes the host's I/O."""

    step_us: float
    sample_us: float
    power_w: float
    static_power_w: float
    sample_energy_j: float


def find_chip() -> Chip:
    """The board that Intel's environment variables name. Raises if the extension is missing."""
    if not _has_extension():
        raise BackendError(
            "the loihi2 back end needs Intel's Lava extension for Loihi (lava-loihi), which Intel "
            "gives to members of its Neuromorphic Research Community: join at "
            "https://intel-ncl.atlassian.net, or use the lava back end, which needs no chip"
        )
    names = ("NXSDKHOST", "HOST_BINARY", "PARTITION", "BOARD", "LOIHI_GEN")
    address, binary, partition, board, generation = (os.getenv(name) or None for name in names)
    if address and (partition or board):
        raise OptionError("set NXSDKHOST for Ethernet, or PARTITION and BOARD for Slurm, not both")
    if address and address.startswith("-"):
        raise OptionError(f"NXSDKHOST must be a host's name or address, got {address!r}")
    if generation and generation not in GENERATIONS:
        raise OptionError(f"LOIHI_GEN must be one of {', '.join(GENERATIONS)}, got {generation!r}")
    return Chip(address, binary, partition, board, generation or Chip.generation)


def check(network: Network, steps: int | None = None) -> None:
    """Refuse what silicon cannot run, for samples of `steps` steps or with None for a stream.

    This lowers the network as for the chip, and so imports Lava, but needs no extension.
    """
    from snnkit.deploy.processes.chip import ChipCircuit

    ChipCircuit(Plan(network, steps)).check()
    warn_of_large_convs(network)


def warn_of_large_convs(network: Network) -> None:
    sources = dict.fromkeys(c.source for c in network.connections if keeps_kernel(c))
    if large := [name for name in sources if network[name].size > math.prod(LARGEST_CONV_INPUT)]:
        message = (
            f"Loihi 2 is reported to hang on a conv whose input is above {LARGEST_CONV_INPUT}: "
            + ", ".join(f"{name!r} is {network[name].shape}" for name in large)
        )
        warnings.warn(message, SnnkitWarning, stacklevel=3)


def _has_extension() -> bool:
    """What `lava.utils.loihi.is_installed` asks, without the import of Lava."""
    with suppress(ModuleNotFoundError):
        return find_spec("lava.utils.loihi2_profiler") is not None
    return False
