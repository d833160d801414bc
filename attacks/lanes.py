"""A lane model as a model of events, so that attacks on events and filters apply to it.

DET's grey images are accumulated events, `GREY_PER_EVENT` for each. Attacks see only the rows
that the model keeps, as a sensor of their own, so a pattern lands where the model looks.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.changes import edited
from snnkit.datasets.simulator.lanes import DURATION_US, GREY_PER_EVENT
from snnkit.encoding import Framed, LaneFrames, fit_images
from snnkit.encoding.lanes import area_resize
from snnkit.engine.jit import kernel
from snnkit.errors import DataError
from snnkit.events import Events, Recording, Size, as_recording, format_time, make_events
from snnkit.model import Model, PixelMask, intake

_WHITE = 255
_EVENTS_TO_WHITE = -(-_WHITE // GREY_PER_EVENT)


@dataclass(frozen=True, eq=False)
class Exposure(Recording):
    """Events that stand for the rows `grey` of an image, whose levels may lie between counts."""

    grey: NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class LaneEvents(LaneFrames):
    """`LaneFrames` that take recordings of the rows that they keep. Time and polarity are lost."""

    @property
    def sensor(self) -> Size:
        return self.size[0], self.size[1] - self.top - self.bottom

    def __call__(self, samples: Any) -> NDArray[np.float32]:
        # The same products as for an image: a random encoder is keyed on every bit of them.
        return np.stack([area_resize(rendered(seen)[None], self.resize) for seen in samples])

    def in_view(self, sample: Any) -> Recording:
        """The kept rows of a whole image or of one frame's events."""
        if not intake.is_events(sample):
            return _exposure(self._cropped(np.asarray(sample)[None])[0, 0])
        whole = as_recording(sample, self.size)
        if whole.size == self.sensor:
            return whole
        if whole.size != self.size or whole.duration_us > DURATION_US:
            raise DataError(
                f"the model takes one frame of {self.size[0]} x {self.size[1]} and "
                f"{format_time(DURATION_US)}, got {whole.size[0]} x {whole.size[1]} and "
                f"{format_time(whole.duration_us)}; `snnkit deploy` fits and cuts any recording"
            )
        events = whole.events[self._shows(whole)]
        events["y"] -= self.top
        return Recording(events, self.sensor, whole.start_us, whole.stop_us)

    def put_back(self, sample: Any, view: Recording) -> Any:
        """A copy of `sample`, an image or a recording, whose kept rows are those of `view`."""
        if not intake.is_events(sample):
            image = fit_images(np.asarray(sample)[None], (1, *self.size[::-1]))[0].copy()
            image[0, self.top : self.size[1] - self.bottom] = rendered(view)
            return image
        if (whole := as_recording(sample, self.size)).size == self.sensor:
            return view
        events = view.events.copy()
        events["y"] += self.top
        return edited(whole, events, ~self._shows(whole))

    def _shows(self, whole: Recording) -> NDArray[np.bool_]:
        rows = whole.events["y"]
        return np.asarray((rows >= self.top) & (rows < self.size[1] - self.bottom))


def on_events(model: Model) -> Model:
    """A lane model with `LaneEvents` as its framer, and any other model as it is."""
    encoder = model.encoder
    if not isinstance(encoder, Framed) or type(encoder.framer) is not LaneFrames:
        return model
    framer = LaneEvents(**{f.name: getattr(encoder.framer, f.name) for f in fields(LaneFrames)})
    return replace(model, encoder=replace(encoder, framer=framer))


def framer_of(model: Model) -> LaneEvents | None:
    """The framer of a lane model that is `on_events`."""
    framer = getattr(model.encoder, "framer", None)
    return framer if isinstance(framer, LaneEvents) else None


def shrunk(model: Model, label: Any) -> Any:
    """A full-size mask at the size of the model's own, so that no query has to shrink it."""
    readout = model.readout
    is_full = np.ndim(label) > 1 and np.shape(label) != model.network.output_shape
    if is_full and isinstance(readout, PixelMask) and readout.labels:
        return readout.labels.masks(np.asarray(label)[None])[0]
    return label


def rendered(view: Recording) -> NDArray[np.float32]:
    """Events as grey `[height, width]` from 0 to 1, as `grey_frame` draws them.

    In an `Exposure`, each event that a pixel gained or lost moves its level from the image's own.
    """
    shape = view.size[::-1]
    grey = view.grey.copy() if isinstance(view, Exposure) else np.zeros(shape, np.float32)
    _render(np.ascontiguousarray(view.events), grey, np.zeros(shape, np.uint8))
    return grey


def _exposure(grey: NDArray[np.float32]) -> Exposure:
    """The fewest ON events that reach each pixel's level. An image has no times: they are even."""
    if not 0 <= grey.min() <= grey.max() <= 1:
        raise DataError(f"a lane image runs from 0 to 1, got {grey.min():g} to {grey.max():g}")
    y, x = np.nonzero(grey)
    levels = np.rint(grey[y, x] * np.float32(_WHITE))
    turn, pixel = np.nonzero(levels > GREY_PER_EVENT * np.arange(_EVENTS_TO_WHITE)[:, None])
    times = (2 * turn + 1) * DURATION_US // (2 * _EVENTS_TO_WHITE)
    events = make_events(x[pixel], y[pixel], times, 1)
    return Exposure(events, (grey.shape[1], grey.shape[0]), 0, DURATION_US, grey.copy())


@kernel
def _render(events: Events, grey: NDArray[np.float32], counts: NDArray[np.uint8]) -> None:
    for index in range(len(events)):
        event = events[index]
        counts[event.y, event.x] = min(counts[event.y, event.x] + 1, _EVENTS_TO_WHITE + 1)
    white, step = np.float32(_WHITE), np.float32(GREY_PER_EVENT)
    for y in range(grey.shape[0]):
        for x in range(grey.shape[1]):
            level = np.rint(grey[y, x] * white)
            gained = np.float32(counts[y, x]) - np.ceil(level / step)
            changed = min(max(level + gained * step, np.float32(0)), white) / white
            grey[y, x] = changed if gained else grey[y, x]
