"""An attack in front of `deploy`: on a whole sample, or window by window along a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from snnkit.attacks.attacker import Attacker
from snnkit.attacks.base import Attack
from snnkit.encoding import EventFrames, Framed, TimeBins
from snnkit.encoding.framed import BinFrames
from snnkit.encoding.pieces import by_count, by_time
from snnkit.events import Recording
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.model.model import Model, as_model
from snnkit.model.sliding import stage_of, window_us

_SAMPLE_READS = 3
"""A file is one sample if it lasts at most this many times as long as the time bins reach."""
_SAMPLE_OF_FRAMES_US = 20_000_000
"""The same for frames, which pool any length. This holds any of DvsGesture's gestures."""
_SAMPLE_EVENTS = 1 << 22


class StreamAttack:
    """What `decisions` takes as its `attack`. Give both the same `filters`."""

    def __init__(
        self,
        model: Model | PathLike,
        attack: str | Attack,
        *,
        filters: Filters = (),
        threat_model: str = "B",
        seed: int = 0,
    ) -> None:
        model = as_model(model)
        self._stage = stage_of(model)
        self._on_sample = self._on_window = Attacker.of(model, attack, filters, threat_model, seed)
        if isinstance(self._stage, TimeBins):
            at_once = replace(model, encoder=_at_once(model.encoder))
            self._on_window = Attacker.of(at_once, attack, filters, threat_model, seed)

    def image(self, image: Any) -> Any:
        return self._on_sample(image)

    def stream(
        self, chunks: Iterable[Recording], stride_us: int | None, live: bool
    ) -> Iterator[Recording]:
        """Attack a file no longer than a sample as `evaluate` does, and else each window."""
        source, head, stage = iter(chunks), [], self._stage
        longest_us = 0 if live else self._longest_sample_us()
        for chunk in source:
            head.append(chunk)
            if (
                chunk.stop_us - head[0].start_us > longest_us
                or sum(map(len, head)) > _SAMPLE_EVENTS
            ):
                break
        else:
            yield self._on_sample(Recording.joined(head))
            return
        if length_us := window_us(stage):
            yield from self._by_time(chain(head, source), length_us, stride_us or length_us)
        else:
            yield from map(self._attacked, by_count(chain(head, source), stage.events))

    def _longest_sample_us(self) -> int:
        if isinstance(stage := self._stage, TimeBins):
            return _SAMPLE_READS * (stage.first_us + window_us(stage))
        return _SAMPLE_OF_FRAMES_US if isinstance(stage, EventFrames) else window_us(stage)

    def _by_time(
        self, chunks: Iterator[Recording], length_us: int, stride_us: int
    ) -> Iterator[Recording]:
        """Attack each window that does not overlap the last one attacked."""
        period_us = -(-length_us // stride_us) * stride_us
        first = newest = next(chunks)

        def followed() -> Iterator[Recording]:
            nonlocal newest
            yield first
            for chunk in chunks:
                yield (newest := chunk)

        at_us = self._stage.first_us if isinstance(self._stage, TimeBins) else 0
        for part in by_time(followed(), period_us, offset_us=-(-at_us % period_us)):
            # The first and last parts may reach beyond the input, whose span must stay.
            stop_us = min(part.stop_us, newest.stop_us)
            end_us = min(part.start_us + length_us, stop_us)
            window, rest = part.between(part.start_us, end_us), part.between(end_us, stop_us)
            attacked = Recording.joined([self._attacked(window), rest])
            yield attacked.between(max(part.start_us, first.start_us), stop_us)

    def _attacked(self, part: Recording) -> Recording:
        # Not a `Piece`, which the encoder would take for one window whatever the attack adds.
        plain = Recording(part.events, part.size, part.start_us, part.stop_us)
        attacked: Recording = self._on_window(plain)
        return attacked


def _at_once(stage: Any) -> Any:
    """An encoder of time bins whose first bin opens as its recording does."""
    if isinstance(stage, Framed):
        return replace(stage, framer=_at_once(stage.framer))
    if isinstance(stage, BinFrames):
        return BinFrames(_at_once(stage.bins))
    return replace(stage, offset_us=0, nearest=False)
