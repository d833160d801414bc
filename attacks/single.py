"""`attack`: one recording or image attacked, judged and saved."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from snnkit.attacks import lanes
from snnkit.attacks.attacker import Attacker
from snnkit.attacks.base import Attack
from snnkit.attacks.changes import Changes, edited
from snnkit.attacks.harness import Outcome
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.images.pixels import Distance, Pixels
from snnkit.attacks.victim import Victim
from snnkit.datasets.formats import read_recording, write_recording
from snnkit.datasets.formats.reading import check_tables
from snnkit.datasets.formats.registry import BARE_WRITERS
from snnkit.datasets.formats.writing import writer_of
from snnkit.datasets.images import is_image, read_image, read_mask
from snnkit.errors import DataError, OptionError, OutputError
from snnkit.events import Recording
from snnkit.files import PathLike, atomic_path, check_writable
from snnkit.filters import Filters
from snnkit.model import intake
from snnkit.model.model import Model

_WHITE = 255


@dataclass(frozen=True)
class Attacked:
    """`recording` is what the attack made, before any filter; for an image, an image.

    Decisions are a class's index or a mask. Scores are 1 or 0 or a mask's IoU, against the label.
    """

    recording: Any
    attack: str
    threat_model: str
    success: bool
    clean_decision: Any
    decision: Any
    clean_score: float
    score: float
    changes: Changes | Distance
    queries: int


def attack(
    model: Model | PathLike,
    recording: Any,
    attack: str | Attack,
    *,
    output: PathLike | None = None,
    label: Any = None,
    filters: Filters = (),
    threat_model: str = "B",
    seed: int = 0,
    **reading: Any,
) -> Attacked:
    """Attack a recording, bare events, an image or the file of one, and perhaps save it.

    `label` is a class's name or index, or a mask or its file. Without one, the attack is on the
    clean decision. With `output`, the result is that of the file as it reads back.
    `reading` has the options of `read_recording`.
    """
    attacker = Attacker.of(model, attack, filters, threat_model, seed)
    sample, truth = _read(attacker.model, recording, reading), _truth(attacker.model, label)
    if takes_images(attacker.model) and not intake.is_events(sample):
        attacker, sample = _on_image(attacker, sample, sample is not recording, output is not None)
    of_events, loses_span = intake.is_events(sample), False
    if output is not None:
        check_writable(output, model, recording, label)
        if of_events:
            loses_span = writer_of(output) in BARE_WRITERS
        elif Path(output).suffix.lower() != ".png":
            raise OutputError(f"cannot write {output}: an attacked image must end in .png")
    outcome = attacker.harness.run(attacker.attack, sample, truth)
    if loses_span:
        outcome = _without_span(attacker, outcome, sample, truth)
    attacked = attacker.whole(sample, outcome.attempt.sample)
    if output is not None:
        if of_events:
            write_recording(output, attacked)
        else:
            pixels = attacker.harness.victim.pixels
            _write_image(output, pixels.unit(attacked) if pixels.levels else attacked)
    return Attacked(
        attacked,
        str(attacker.attack),
        threat_model,
        outcome.fooled,
        outcome.clean_decision,
        outcome.decision,
        outcome.clean_score,
        outcome.score,
        outcome.attempt.changes,
        outcome.attempt.queries,
    )


def _read(model: Model, given: Any, reading: dict[str, Any]) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    framer = lanes.framer_of(model)
    if is_image(path := Path(given)):
        if takes_images(model):
            return read_image(path, Pixels(model.encoder.shape).planes)
        if not framer:
            raise DataError(f"the model takes recordings of events, but {path} is an image")
        return read_image(path, (1, *framer.size[::-1]))
    size = framer.size if framer else model.encoder.sensor
    check_tables([path], reading.get("time_unit"), reading.get("columns"), path)
    recording = read_recording(path, default_size=size, **reading)
    if not recording.duration_us:
        raise DataError(f"{path} has no events")
    return recording


def _on_image(attacker: Attacker, image: Any, was_read: bool, saved: bool) -> tuple[Attacker, Any]:
    """A file's black to white is the pixel range. What is to be saved keeps to a file's levels."""
    model, harness = attacker.model, attacker.harness
    pixels = Pixels.of(model.encoder, None if was_read else [image])
    if saved and pixels.planes[0] not in (1, 3, 4):
        raise OutputError(f"a PNG cannot hold an image of {pixels.planes[0]} channels")
    pixels = replace(pixels, levels=_WHITE if saved else None)
    image = pixels.raw(image) if was_read else harness.victim.subject(image)
    if saved:
        image = pixels.raw(pixels.unit(image).clip(0, 1))
    return replace(attacker, harness=replace(harness, victim=Victim(model, pixels))), image


def _truth(model: Model, label: Any) -> Any:
    if label is None:
        return None
    if not model.classes:
        return read_mask(Path(label)) if isinstance(label, str | os.PathLike) else np.asarray(label)
    names = list(model.class_names)
    if isinstance(label, str):
        for spelling in (str, str.casefold):
            if spelling(label) in (spelt := [spelling(name) for name in names]):
                return spelt.index(spelling(label))
    if str(label) in map(str, range(model.classes)):
        return int(label)
    known = f"{', '.join(names)}, or " if names else ""
    raise OptionError(f"the model has no class {label!r}; it has {known}0 to {model.classes - 1}")


def _without_span(attacker: Attacker, outcome: Outcome, sample: Any, label: Any) -> Outcome:
    """The outcome in a file whose span is that of its events, which may shift the time bins.

    If that changes the decision, an event at each silent end holds the span, within the budget.
    """
    harness, attempt = attacker.harness, outcome.attempt

    def read_back(held: Recording, changes: Changes) -> Outcome:
        times = held.events["t"]
        bare = replace(held, start_us=int(times[0]), stop_us=int(times[-1]) + 1)
        return harness.judge(attempt._replace(sample=bare, changes=changes), sample, label)

    if not len(attacked := attempt.sample):
        raise OutputError("the attack left no events, which only a format with a span can hold")
    plain = read_back(attacked, attempt.changes)
    if np.array_equal(plain.decision, outcome.decision):
        return plain
    ends = attacked.events[[0, -1]]
    times = np.array([attacked.start_us, attacked.stop_us - 1])
    silent, ends["t"] = ends["t"] != times, times
    clean = harness.victim.subject(sample)
    return read_back(*attacker.attack.enforce(clean, edited(attacked, ends[silent])))


def _write_image(path: PathLike, image: Any) -> None:
    with atomic_path(path) as scratch:
        levels = np.rint(_WHITE * np.moveaxis(image, 0, -1)).astype(np.uint8)
        Image.fromarray(levels[..., 0] if len(image) == 1 else levels).save(scratch, "PNG")
