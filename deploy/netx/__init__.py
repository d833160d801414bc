"""lava-dl's NetX files, read and written with h5py alone."""

from snnkit.deploy.netx.reading import read
from snnkit.deploy.netx.writing import write

__all__ = ["read", "write"]
