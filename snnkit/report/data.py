"""The pages that show a recording and a data set."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets import Dataset
from snnkit.datasets.survey import Survey
from snnkit.encoding import EventFrames
from snnkit.encoding.counting import MAX_WINDOW_US
from snnkit.events import Recording, Size
from snnkit.report import pictures
from snnkit.report.facts import tables
from snnkit.report.page import Page, Picture, Section
from snnkit.report.text import duration

_STILLS, _EXAMPLES, _MOST_FRAMES, _RATE_POINTS = 6, 24, 48, 200
_MOST_SIDE = 640


def recording_page(name: str, survey: Survey, chunks: Iterable[Recording]) -> Page:
    """`chunks` is the recording that was surveyed, read once more."""
    facts = survey.facts
    if not facts["events"]:
        return Page(name, [Section("Counts", tables(facts))])
    points = min(_RATE_POINTS, facts["duration_us"])
    edges = np.linspace(0, facts["duration_us"], points + 1)
    rates = np.zeros((points, 2))

    def counted(chunk: Recording) -> Recording:
        bins = np.searchsorted(edges, chunk.events["t"] - facts["start_us"], "right") - 1
        rates[:] += np.bincount(2 * bins + chunk.events["p"], minlength=rates.size).reshape(-1, 2)
        return chunk

    size = facts["width"], facts["height"]
    frames, window_us = _frames(map(counted, chunks), size, facts["duration_us"], facts["events"])
    shown = np.unique(np.linspace(0, len(frames) - 1, _STILLS).astype(int))
    stills = [pictures.still(frames[i], 340, f"from {duration(i * window_us)}") for i in shown]
    rates /= edges[1] / 1e6
    lines = {"ON": rates[:, 1], "OFF": rates[:, 0]}
    rate = pictures.curves((edges[1:] + edges[:-1]) / 2e6, lines, ("time, s", "events a second"))
    key = f"Each frame holds {duration(window_us)}. {pictures.POLARITY_KEY}"
    return Page(
        name,
        [
            Section("Counts", [*tables(facts), pictures.animation(frames, 400, key)]),
            Section("Where and when", [_occurrence(survey), rate]),
            Section("Frames", stills, key),
        ],
    )


def data_page(name: str, survey: Survey, data: Dataset) -> Page:
    facts = survey.facts
    sections = [Section("Counts", tables(facts))]
    if survey.events is not None:
        sizes = pictures.histogram(survey.events, ("events in a sample", "samples"))
        sections.append(Section("Where and how many", [_occurrence(survey), sizes]))
    elif survey.pixels is not None:
        sections.append(Section("Masks", [pictures.heat_map(survey.pixels, "share of samples")]))
    if examples := list(_examples(data)):
        text = f"Each plays its whole recording. {pictures.POLARITY_KEY}" * bool(data.sensor_size)
        sections.append(Section("Examples", examples, text))
    return Page(name, sections, facts["notes"])


def _occurrence(survey: Survey) -> Picture:
    assert survey.pixels is not None
    return pictures.heat_map(survey.pixels, "events", "The occurrence map: events at each pixel.")


def _frames(
    chunks: Iterable[Recording], size: Size, duration_us: int, events: int
) -> tuple[NDArray[np.uint8], int]:
    """Colour frames that cover a recording, as many as its events can fill, and their length."""
    shrink = -(-max(size) // _MOST_SIDE)
    resize = max(1, size[0] // shrink), max(1, size[1] // shrink)
    count = np.clip(20 * events // (resize[0] * resize[1]), _STILLS, _MOST_FRAMES)
    window_us = int(np.clip(-(-duration_us // count), 1, MAX_WINDOW_US))
    framer = EventFrames(size=size, resize=resize, window_us=window_us, polarity="split", peak=0)
    counts = [framer([piece])[0] for piece in framer.stream(chunks)]
    return pictures.event_pixels(np.array(counts or np.zeros((1, *framer.shape)))), window_us


def _examples(data: Dataset) -> Iterable[Picture]:
    """Samples spread evenly within each class."""
    labels = None if data.label_kind == "values" else data.labels
    classes = labels if labels is not None and labels.ndim == 1 else np.zeros(len(data), int)
    kinds = np.unique(classes)[:_EXAMPLES]
    has_masks = labels is not None and labels.ndim > 1
    each = 6 if has_masks else min(12, _EXAMPLES // len(kinds))
    for kind in kinds:
        members = np.flatnonzero(classes == kind)
        for index in members[np.unique(np.linspace(0, len(members) - 1, each).astype(int))]:
            sample: Any = data.sample(index)
            caption = f"sample {index}"
            if labels is not None and not has_masks:
                caption = data.class_names[kind] if data.class_names else str(kind)
            if isinstance(sample, Recording):
                frames, _ = _frames([sample], sample.size, sample.duration_us, len(sample))
                yield pictures.animation(frames, 160, caption, 2000 // len(frames))
            elif np.ndim(sample) in (2, 3) and np.isfinite(sample).all():
                pixels = pictures.image_pixels(sample)
                if labels is not None and labels.shape[1:] == pixels.shape[:2]:
                    pixels = pictures.tinted(pixels, labels[index] > 0)
                    caption += ", with its mask in green"
                yield pictures.still(pixels, 520 if has_masks else 160, caption)
