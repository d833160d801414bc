"""The file from which a run that was killed goes on: JSON, and the arrays that it points to."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.lib.npyio import NpzFile

from snnkit.errors import ModelFileError, OptionError
from snnkit.files import atomic_path

_TENSOR = "#tensor"
_DAMAGE = (BadZipFile, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Checkpoint:
    """`identity` holds all that decides the run's result, so that no other run takes it up."""

    path: Path
    identity: dict[str, Any]

    def save(self, state: dict[str, Any]) -> None:
        """`state` holds tensors, and what JSON can."""
        arrays: list[Any] = []

        def set_aside(tensor: torch.Tensor) -> dict[str, str]:
            arrays.append(tensor.numpy(force=True))
            return {_TENSOR: f"arr_{len(arrays) - 1}"}

        text = json.dumps({"identity": self.identity, "state": state}, default=set_aside)
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, *arrays, json=np.frombuffer(text.encode(), np.uint8))

    def restore(self, take: Callable[[dict[str, Any]], None]) -> None:
        """Give the saved state, if there is one, to `take`."""
        if not self.path.exists():
            return
        try:
            saved = self._read()
            difference = self._difference(dict(saved["identity"]))
            if not difference:
                take(saved["state"])
        except _DAMAGE as error:
            raise ModelFileError(
                f"cannot resume: {self.path} is damaged, or is no checkpoint of this version; "
                "delete it to start again"
            ) from error
        if difference:
            raise OptionError(f"cannot resume: {self.path} is of a run whose {difference}")

    def _read(self) -> Any:
        with self.path.open("rb") as file, NpzFile(file) as arrays:

            def fetch(table: dict[str, Any]) -> Any:
                return torch.from_numpy(arrays[table[_TENSOR]]) if _TENSOR in table else table

            return json.loads(bytes(arrays["json"]), object_hook=fetch)

    def _difference(self, saved: dict[str, Any]) -> str | None:
        for key, value in json.loads(json.dumps(self.identity)).items():
            if saved.get(key) != value:
                return f"{key} was {saved.get(key)!r}, not {value!r}"
        return None
