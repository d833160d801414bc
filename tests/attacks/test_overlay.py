"""Work that is shared between queries changes no value."""

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit.attacks import Victim, parse
from snnkit.attacks.changes import edited
from snnkit.attacks.overlay import Overlay
from snnkit.encoding import CountedBins, EventFrames, Framed, GradedImage, TimeBins
from snnkit.model.readouts import Sum, Vote

SIZE = (12, 9)
ENCODERS = {
    "whole": TimeBins(size=SIZE, steps=12),
    "nearest": TimeBins(size=SIZE, steps=20, nearest=True),
    "late": TimeBins(size=SIZE, steps=4, offset_us=3500, crop=(8, 6), resize=(4, 3)),
    "past the end": TimeBins(size=SIZE, steps=4, offset_us=50_000),
    "held": TimeBins(size=SIZE, steps=8, held=3, offset_us=4000, crop=(8, 6)),
    "counts": CountedBins(size=SIZE, steps=3, bin_us=2500, offset_us=2000),
    "frames": Framed.of(EventFrames(size=SIZE, window_us=5000), GradedImage((1, 9, 12), 8, 2)),
}
FILTERS = [(), "baf:s=1,t=2ms", "mask:t=6", ("refractory:t=3ms", "mask:t=3,window=5ms"), "hot:n=3"]


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_overlay_gives_the_models_own_values(encoder, filters):
    readout = Vote() if encoder == "held" else Sum(0.1)
    model = random_model(ENCODERS[encoder], readout, outputs=20, filters=filters)
    sample = random_recording(0, count=300, start_us=1234)
    additions = [
        *parse("corner:stride=4").candidates(sample),
        *(random_recording(n, count=n, start_us=1234).events for n in (0, 1, 30, 300)),
    ]
    wanted = model.outputs([edited(sample, events) for events in additions])
    overlay = Overlay(Victim(model), sample)
    assert np.array_equal(overlay.values(additions), wanted)
    assert np.array_equal([overlay.values([events])[0] for events in additions], wanted)
    assert encoder == "past the end" or len(np.unique(wanted, axis=0)) > 1


def test_additions_that_the_network_cannot_see_share_one_run(monkeypatch):
    victim, sample = Victim(random_model(ENCODERS["late"])), random_recording(0)
    run, runs = victim.engine.run, []
    monkeypatch.setattr(
        victim.engine, "run", lambda spikes: runs.append(len(spikes)) or run(spikes)
    )
    bottom = [events for events in parse("dash").candidates(sample) if events["y"][0] >= 6]
    overlay = Overlay(victim, sample)
    overlay.values(bottom)
    overlay.values(bottom)
    assert runs == [1]
