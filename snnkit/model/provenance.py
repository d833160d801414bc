"""What stays true of a model once its network or filters are changed."""

from __future__ import annotations

from typing import Any

from snnkit.model.model import Model

_STILL_TRUE = "mean", "std", "coding", "steps", "settings", "flips", "flipped_bits"


def superseded(model: Model, under: str) -> dict[str, Any]:
    """Provenance for `model` once it is changed: what still holds, and the old `under` a key."""
    old = model.provenance
    return {key: old[key] for key in _STILL_TRUE if key in old} | {under: old.get(under, old)}
