"""Naming an encoder or a framer by a SPEC: the kinds, and the thesis's settings for them."""

from __future__ import annotations

from typing import Any

from snnkit import specs
from snnkit.encoding.base import Encoder, Framer
from snnkit.encoding.bins import CountedBins, TimeBins
from snnkit.encoding.frames import EventFrames
from snnkit.encoding.lanes import LaneFrames
from snnkit.events import Size

KINDS: dict[str, type[Any]] = {
    "bins": TimeBins,
    "counts": CountedBins,
    "frames": EventFrames,
    "det": LaneFrames,
}
_GESTURE_SENSOR = 128, 128
_NCARS_SENSOR = 120, 100


def _gesture(window_ms: int, channels: int, overlap: int = 1) -> EventFrames:
    return EventFrames(
        size=_GESTURE_SENSOR,
        resize=(32, 32),
        window_us=window_ms * 1000,
        channels=channels,
        overlap=overlap,
    )


def _ncars(side: int, size: Size = _NCARS_SENSOR) -> TimeBins:
    return TimeBins(size=size, crop=(side, side), steps=20, held=10, nearest=True)


PRESETS: dict[str, Encoder | Framer] = {
    "d1": _gesture(60, 6),
    "d2": _gesture(60, 3),
    "d3": _gesture(150, 3),
    "d4": _gesture(235, 3),
    "d5": _gesture(300, 3),
    "d6": _gesture(100, 1),
    "d7": _gesture(235, 3, overlap=2),
    "d8": _gesture(300, 3, overlap=2),
    "ncars-50": _ncars(50),
    "ncars-100": _ncars(100),
    "ncars-128": _ncars(128, (128, 128)),
}


def parse(spec: str, size: Size | None = None) -> Encoder | Framer:
    """Build what `spec` names, such as `d8`, `d8:polarity=split` or `bins:steps=10,bin=1ms`.

    `size` is the data's sensor, for a SPEC that gives none. The N-CARS presets keep their own,
    so that they refuse a larger sensor and do not take its corner.
    """
    name, _, settings = "".join(spec.casefold().split()).partition(":")
    known: dict[str, Any] = {}
    if preset := PRESETS.get(name):
        known = {f.name: getattr(preset, f.name) for f in specs.keys(preset).values()}
        known.pop("shape", None)
        if "events=" in settings:  # takes the place of the preset's window
            known.pop("window_us", None)
    if size is not None and not known.get("crop") and name != "det":
        known["size"] = size
    table = KINDS | {name: type(preset) for name, preset in PRESETS.items()}
    stage: Encoder | Framer = specs.parse(spec, table, "encoder", **known)
    return stage


def spell(stage: Encoder | Framer) -> str:
    """The SPEC, with every setting, that `parse` reads as `stage`."""
    return specs.spell(stage, KINDS)
