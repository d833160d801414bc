"""Finds Lava, and repairs in memory what keeps it from running on today's Python and NumPy."""

from __future__ import annotations

import dataclasses
import multiprocessing
import sys
import threading
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from snnkit.errors import BackendError

BUNDLE = "_snnkit_lava"
"""The folder that hatch_build.py adds to our wheel."""


@cache
def load_lava() -> None:
    """Make `import lava...` work. A Lava that the user has installed wins over the bundled one."""
    if bundle := find_spec(BUNDLE):
        sys.path.extend(bundle.submodule_search_locations or ())
    if not (find_spec("lava") and find_spec("lava.magma")):
        raise BackendError("Lava is missing: install snnkit with pip, which bundles it")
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


def _dataclass(dataclass: Any, cls: type | None = None, /, **options: Any) -> Any:
    """Python 3.11 refuses the unhashable defaults in one of Lava's modules."""
    if cls and cls.__module__ == "lava.magma.compiler.var_model":
        options["unsafe_hash"] = True
    return dataclass(cls, **options)


def _reshape(shape: tuple[int, ...], data: Any) -> Any:
    return data.reshape(shape)


class _Rechecking(threading.Condition):
    """A Lava channel can miss the wake-up for a message that closely follows another."""

    def wait(self, timeout: float | None = 0.25) -> bool:
        return super().wait(timeout)
