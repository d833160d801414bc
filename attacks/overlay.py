"""`Overlay`: asks a model about one recording with many different additions, sharing the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.changes import edited
from snnkit.attacks.victim import Victim
from snnkit.encoding import TimeBins
from snnkit.encoding.pieces import Piece
from snnkit.events import Events, Recording
from snnkit.filters import apply
from snnkit.filters.base import CausalFilter

_GLANCE = 1 << 15
"""Most additions show within this many values of the input, which spares comparing the rest."""


class Overlay:
    """Gives exactly what `Victim.values` does for `sample` with events added.

    With time bins, events that cannot reach the network are neither merged nor filtered, and an
    addition that leaves the network's input as it was is not run.
    """

    def __init__(self, victim: Victim, sample: Recording) -> None:
        self._victim, self._sample = victim, sample
        encoder, filters = victim.model.encoder, victim.model.filters
        self._bins = None
        if not isinstance(encoder, TimeBins):
            return
        self._held = encoder.held
        self._bins = replace(encoder, steps=encoder.held, held=0) if encoder.held else encoder
        start = sample.start_us + encoder.first_us
        stop = start + self._bins.steps * encoder.bin_us
        self._window = start, stop
        # Any filter may depend on earlier events, and one that is not causal on later ones too.
        is_causal = all(isinstance(step, CausalFilter) for step in filters)
        self._sample = sample.between(
            sample.start_us if filters else start, stop if is_causal else sample.stop_us
        )
        self._clean = self._bins([self._piece(self._sample)])
        self._clean_values: NDArray[np.float64] | None = None

    def values(self, additions: Sequence[Events]) -> NDArray[np.float64]:
        if self._bins is None:
            return self._victim.values([edited(self._sample, events) for events in additions])
        span = self._sample.start_us, self._sample.stop_us
        parts = (self._sample.with_events(events).between(*span).events for events in additions)
        spikes = self._bins(self._piece(edited(self._sample, part)) for part in parts)
        changed = np.array([_differ(row.ravel(), self._clean.ravel()) for row in spikes])
        if changed.all():
            return self._run(spikes)
        if self._clean_values is None:
            self._clean_values = self._run(self._clean)
        values = self._clean_values.repeat(len(spikes), axis=0)
        if changed.any():
            values[changed] = self._run(spikes[changed])
        return values

    def _piece(self, recording: Recording) -> Piece:
        if filters := self._victim.model.filters:
            recording = apply(filters, recording).between(*self._window)
        return Piece(recording.events, recording.size, *self._window)

    def _run(self, spikes: NDArray[Any]) -> NDArray[np.float64]:
        """The values for `[samples, bins, ...]`. Held bins are each a run, and share the vote."""
        model, samples = self._victim.model, len(spikes)
        if self._held:
            frames = spikes.reshape(-1, 1, *model.encoder.shape)
            spikes = np.broadcast_to(frames, (len(frames), model.steps, *model.encoder.shape))
        ballots = model.readout.ballots(
            model.readout.values(self._victim.engine.run(spikes).output)
        )
        runs = len(ballots) // samples
        return np.add.reduceat(ballots, np.arange(samples) * runs, dtype=np.float64) / runs


def _differ(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return bool((a[:_GLANCE] != b[:_GLANCE]).any() or (a[_GLANCE:] != b[_GLANCE:]).any())
