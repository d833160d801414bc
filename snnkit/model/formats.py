"""Other tools' files of networks, by suffix."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from snnkit.files import PathLike
from snnkit.network import Network

MODULES = {".net": "snnkit.deploy.netx", ".nir": "snnkit.deploy.nir"}
"""Each is a `Format`, and loads on first use."""


class Format(Protocol):
    def read(self, path: PathLike) -> tuple[Network, dict[str, Any]]:
        """Give the network and its provenance, where `steps` may give a sample's usual length."""

    def write(self, network: Network, path: PathLike) -> object:
        """Write the network, or refuse by name what the format cannot hold."""


def is_exchange_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() in MODULES


def format_of(path: PathLike) -> Format:
    return cast(Format, import_module(MODULES[Path(path).suffix.lower()]))
