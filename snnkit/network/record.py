"""The base of a network's parts: frozen records of numbers and arrays, checked when built."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True, eq=False)
class Record:
    """Equal to another record of its class if all fields are, arrays included."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def _set(self, **checked: object) -> None:
        """Replace fields by their checked forms, from `__post_init__`."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _same(a: object, b: object) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return a == b
