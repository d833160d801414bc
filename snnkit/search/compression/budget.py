"""`Budget`: the most weight memory and cores that a compressed network may take."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from numbers import Integral

from snnkit.deploy.mapping import map_cores
from snnkit.errors import NetworkError, OptionError
from snnkit.network import Network

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "kib": 1 << 10, "mib": 1 << 20}


@dataclass(frozen=True)
class Budget:
    weight_bytes: int | None = None
    cores: int | None = None

    @classmethod
    def of(cls, network: Network, memory: float | str | None, cores: int | None) -> Budget:
        if cores is not None and not (isinstance(cores, Integral) and cores >= 1):
            raise OptionError(f"cores must be a whole number of at least 1, got {cores!r}")
        return cls(None if memory is None else _bytes(memory, network.weight_bytes), cores)

    def __bool__(self) -> bool:
        return bool(self.weight_bytes or self.cores)

    def __str__(self) -> str:
        parts = [f"{self.weight_bytes:,} bytes"] if self.weight_bytes else []
        return " and ".join(parts + ([_cores(self.cores)] if self.cores else []))

    def holds(self, network: Network) -> bool:
        if network.weight_bytes > (self.weight_bytes or math.inf):
            return False
        return not self.cores or (cores_of(network) or math.inf) <= self.cores

    def taken_by(self, network: Network) -> Budget:
        """What a network takes of the things that are budgeted."""
        return Budget(network.weight_bytes, cores_of(network) if self.cores else None)


def cores_of(network: Network) -> int | None:
    """Loihi 2's cores, or None if one neuron is too large for a core."""
    try:
        return map_cores(network).cores
    except NetworkError:
        return None


def _cores(count: int) -> str:
    return f"{count:,} core{'s' * (count != 1)}"


def _bytes(memory: float | str, whole: int) -> int:
    """A bare number under 1 is a share, as no model fits in less than a byte."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(%|[a-z]*)", str(memory).strip().lower())
    if found and (found[2] == "%" or found[2] in _UNITS):
        number = float(found[1])
        if found[2] == "%":
            number *= whole / 100
        else:
            number *= whole if number < 1 and not found[2] else _UNITS[found[2]]
        if number >= 1:
            return math.floor(round(number, 6))
    raise OptionError(
        f"memory must be bytes, such as 20000 or 20kB, or a share, such as 50%, got {memory!r}"
    )
