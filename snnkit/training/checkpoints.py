"""The file from which a run that was killed goes on."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from snnkit.errors import ModelFileError, OptionError
from snnkit.files import atomic_path


@dataclass(frozen=True)
class Checkpoint:
    """`identity` holds all that decides the run's result, so that no other run takes it up."""

    path: Path
    identity: dict[str, Any]

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            # Tensors and plain values only: nothing in the file is run.
            saved = torch.load(self.path, "cpu", weights_only=True)
            identity, state = dict(saved["identity"]), dict(saved["state"])
        except (
            OSError,
            RuntimeError,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            pickle.PickleError,
        ) as error:
            raise ModelFileError(f"cannot resume: {self.path} is not a whole checkpoint") from error
        for key, value in self.identity.items():
            if identity.get(key) != value:
                raise OptionError(
                    f"cannot resume: {self.path} is of a run whose {key} was "
                    f"{identity.get(key)!r}, not {value!r}"
                )
        return state

    def save(self, state: dict[str, Any]) -> None:
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            torch.save({"identity": self.identity, "state": state}, file)
