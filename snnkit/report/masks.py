"""Writing a stream of masks, one at a time: as images, and over their input as an animation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from snnkit.encoding import LaneFrames
from snnkit.errors import OptionError
from snnkit.files import PathLike, atomic_folder, atomic_path
from snnkit.model import Model
from snnkit.model.sliding import stage_of
from snnkit.model.streaming import Decision

Writer = Callable[[Decision], None]

_WIDTH = 640
_GREYS = 128
_STILL_MS, _SHORTEST_MS = 500, 20


@contextmanager
def mask_files(model: Model, folder: PathLike) -> Iterator[Writer]:
    """Write each mask as a PNG, numbered in the order of the decisions."""
    _lanes(model)
    numbers = count()
    with atomic_folder(folder) as scratch:

        def write(decision: Decision) -> None:
            name = f"{next(numbers):06}-{Path(decision.input).stem.strip('-') or 'stdin'}.png"
            _mask(decision).save(scratch / name)

        yield write


@contextmanager
def overlay(model: Model, path: PathLike) -> Iterator[Writer]:
    """Write a GIF frame by frame, since Pillow's `save` would keep all frames in memory."""
    from snnkit.report.pictures import tinted

    if Path(path).suffix.lower() != ".gif":
        raise OptionError(f"the overlay is a GIF, so {path} must end in .gif")
    lanes = _lanes(model)
    width, height = lanes.size
    size = _WIDTH, max(1, height * _WIDTH // width)
    band = (lanes.top * size[1] // height, -(-(height - lanes.bottom) * size[1] // height))
    greys = np.linspace(0, 255, _GREYS).astype(np.uint8)[:, None].repeat(3, axis=1)
    canvas = Image.new("P", size)
    canvas.putpalette(np.concatenate([greys, tinted(greys, np.ones(_GREYS, bool))]).tobytes())
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.writelines(GifImagePlugin.getheader(canvas, info={"loop": 0, "optimize": False})[0])
        last_us = 0

        def write(decision: Decision) -> None:
            nonlocal last_us
            grey = Image.fromarray(np.squeeze(decision.seen).astype(np.float32))
            top, stop = band if grey.size == lanes.size else (0, size[1])
            shrunk = np.asarray(grey.resize(size, Image.Resampling.BOX)).clip(0, 1)
            indices = (np.sqrt(shrunk) * (_GREYS - 1)).astype(np.uint8)  # lone events are faint
            mask = _mask(decision).resize((size[0], stop - top), Image.Resampling.NEAREST)
            indices[top:stop][np.asarray(mask) > 0] += _GREYS
            length_us, step_us = decision.t_us - decision.start_us, decision.t_us - last_us
            shown_ms = (step_us if 0 < step_us < length_us else length_us) // 1000
            shown_ms, last_us = (
                max(shown_ms, _SHORTEST_MS) if length_us else _STILL_MS,
                decision.t_us,
            )
            canvas.frombytes(indices.tobytes())
            file.write(b"".join(GifImagePlugin.getdata(canvas, duration=shown_ms)))

        yield write
        file.write(b";")


def _lanes(model: Model) -> LaneFrames:
    if model.classes or not isinstance(stage := stage_of(model), LaneFrames):
        raise OptionError("--masks and --overlay need a model that finds lanes")
    return stage


def _mask(decision: Decision) -> Image.Image:
    return Image.fromarray(np.atleast_2d(np.squeeze(decision.value)) * np.uint8(255))
