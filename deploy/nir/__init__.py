"""NIR, the format in which SNN libraries exchange networks: reading and writing."""

from snnkit.deploy.nir.reader import read
from snnkit.deploy.nir.writer import write

__all__ = ["read", "write"]
