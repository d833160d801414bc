"""Finds Lava, and repairs in memory what keeps it from running on today's Python and NumPy."""

from __future__ import annotations

import dataclasses
import multiprocessing
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import patch

from snnkit.errors import BackendError

BUNDLE = "_snnkit_lava"
"""The folder that hatch_build.py adds to our wheel."""


@cache
def load_lava() -> None:
    """Make `import lava...` work. A Lava that the user has installed wins over the bundled one."""
    _find("lava.magma", "Lava")
    # Lava chooses "fork" on import, which raises if anything has used multiprocessing before.
    choose = partial(multiprocessing.set_start_method, force=True)
    with (
        patch.object(multiprocessing, "set_start_method", choose),
        patch.object(dataclasses, "dataclass", partial(_dataclass, dataclasses.dataclass)),
    ):
        import_module("lava.magma.core.process.process")
        import_module("lava.magma.runtime.message_infrastructure.multiprocessing")
    # NumPy 2.4 dropped the keyword by which Lava reshapes what passes through a port.
    port = import_module("lava.magma.core.process.ports.ports").ReshapePort
    port.get_transform_func_fwd = lambda self: partial(_reshape, self.shape)
    port.get_transform_func_bwd = lambda self: partial(_reshape, self.old_shape)
    vars(import_module("lava.magma.compiler.channels.pypychannel"))["Condition"] = _Rechecking


@cache
def load_slayer() -> Any:
    """lava-dl's `slayer`, which needs torch but none of Lava's runtime."""
    name = "lava.lib.dl.slayer"
    folders = _find(name, "lava-dl").submodule_search_locations
    # It imports its object detection, which is not bundled and would need torchvision and OpenCV.
    if not PathFinder.find_spec(detection := f"{name}.object_detection", folders):
        sys.modules[detection] = ModuleType(detection)
    return import_module(name)


@cache
def load_netx() -> Any:
    """lava-dl's `netx`, which builds Lava processes from a `.net` file."""
    load_lava()
    load_slayer()
    netx = import_module("lava.lib.dl.netx")
    read = netx.utils.NetDict.__getitem__
    netx.utils.NetDict.__getitem__ = lambda self, key: _unwrapped(key, read(self, key))
    return netx


def _find(package: str, title: str) -> ModuleSpec:
    if bundle := find_spec(BUNDLE):
        sys.path.extend(p for p in bundle.submodule_search_locations or () if p not in sys.path)
    with suppress(ModuleNotFoundError):
        if spec := find_spec(package):
            return spec
    raise BackendError(f"{title} is missing: install snnkit with pip, which bundles it")


def _dataclass(dataclass: Any, cls: type | None = None, /, **options: Any) -> Any:
    """Python 3.11 refuses the unhashable defaults in one of Lava's modules."""
    if cls and cls.__module__ == "lava.magma.compiler.var_model":
        options["unsafe_hash"] = True
    return dataclass(cls, **options)


def _unwrapped(key: object, value: Any) -> Any:
    """NumPy 2.4 no longer takes an input layer's array of one number for that number."""
    return value[0] if key in ("weight", "bias") and getattr(value, "shape", ()) == (1,) else value


def _reshape(shape: tuple[int, ...], data: Any) -> Any:
    return data.reshape(shape)


class _Rechecking(threading.Condition):
    """A Lava channel can miss the wake-up for a message that closely follows another."""

    def wait(self, timeout: float | None = 0.25) -> bool:
        return super().wait(timeout)
