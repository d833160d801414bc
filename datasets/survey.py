"""Counts and rates of a recording or a data set, gathered in one pass and in flat memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.datasets.dataset import Dataset
from snnkit.encoding import occurrence_map
from snnkit.events import Recording, Size

_READ_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Survey:
    """`facts` is fit for JSON. The rest is for pictures."""

    facts: dict[str, Any]
    pixels: NDArray[Any] | None = None
    """Events at each pixel; or for masks, the share of samples in which it is set."""
    events: NDArray[np.int64] | None = None
    """In each sample."""


class _Tally:
    def __init__(self) -> None:
        self.counts: list[int] = []
        self.spans: list[tuple[int, int]] = []
        self.on = 0

    def add(self, recording: Recording) -> Recording:
        self.counts.append(len(recording))
        self.spans.append((recording.start_us, recording.stop_us))
        self.on += int(np.count_nonzero(recording.events["p"]))
        return recording

    def survey(self, recordings: Iterable[Recording], size: Size) -> Survey:
        pixels = occurrence_map(map(self.add, recordings), size)
        events, duration_us = sum(self.counts), sum(stop - start for start, stop in self.spans)
        y, x = np.unravel_index(pixels.argmax(), pixels.shape)
        facts = {
            "width": size[0],
            "height": size[1],
            "events": events,
            "on_events": self.on,
            "duration_us": duration_us,
            "events_per_second": events / duration_us * 1e6 if duration_us else 0.0,
            "active_pixels": int(np.count_nonzero(pixels)),
            "busiest_pixel": {"x": int(x), "y": int(y), "events": int(pixels.max())},
        }
        return Survey(facts, pixels, np.array(self.counts))


def survey_recording(chunks: Iterable[Recording]) -> Survey:
    """Survey one recording, given in chunks."""
    rest, tally = iter(chunks), _Tally()
    first = next(rest)
    found = tally.survey((chunk for part in ([first], rest) for chunk in part), first.size)
    return Survey({"kind": "recording", "start_us": first.start_us, **found.facts}, found.pixels)


def survey_data(data: Dataset, progress: Callable[[int, int], None] | None = None) -> Survey:
    """Read every sample, so that a damaged file shows."""

    def samples() -> Iterable[Any]:
        for index, (batch, _) in enumerate(data.batches(_READ_AT_ONCE)):
            yield from batch
            if progress:
                progress(index * _READ_AT_ONCE + len(batch), len(data))

    facts = {
        "kind": "data",
        "title": data.title,
        "split": data.split,
        "samples": len(data),
        "classes": _class_counts(data),
        "notes": list(data.notes),
    }
    if data.sensor_size:
        found = _Tally().survey(samples(), data.sensor_size)
        assert found.events is not None
        least, median, most = np.percentile(found.events, (0, 50, 100)).tolist()
        facts["events_per_sample"] = {"least": int(least), "median": median, "most": int(most)}
        return Survey(facts | found.facts, found.pixels, found.events)

    ranges = np.array([(np.min(sample), np.max(sample)) for sample in samples()], float)
    finite = np.isfinite(ranges).all(axis=1)
    facts |= {
        "shape": list(np.shape(data.sample(0))),
        "range": [ranges[finite].min(), ranges[finite].max()] if finite.any() else None,
        "samples_not_finite": int((~finite).sum()),
    }
    if data.labels is None or data.label_kind != "masks" or data.labels.ndim != 3:
        return Survey(facts)
    labels = (data.labels[index] for index in range(len(data)))
    masks = sum(np.asarray(mask > 0, np.int32) for mask in labels) / len(data)
    return Survey(facts | {"mask_share": float(np.mean(masks))}, np.asarray(masks))


def _class_counts(data: Dataset) -> dict[str, int]:
    if data.labels is None or data.label_kind != "classes":
        return {}
    counts = dict(zip(*np.unique(data.labels, return_counts=True), strict=True))
    names = dict(enumerate(data.class_names)) or {label: str(label) for label in counts}
    return {name: int(counts.get(label, 0)) for label, name in names.items()}
