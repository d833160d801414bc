"""Small random models of events, and recordings for them."""

import numpy as np

from snnkit.encoding import TimeBins
from snnkit.events import Recording, make_events
from snnkit.model import Model, Sum
from snnkit.network import LIF, Dense, Input, Network, Population


def random_recording(seed, size=(12, 9), duration_us=12_000, count=150, start_us=0):
    rng = np.random.default_rng(seed)
    x, y, t, p = (rng.integers(n, size=count) for n in (*size, duration_us, 2))
    return Recording.of(make_events(x, y, start_us + t, p), size, start_us, start_us + duration_us)


def random_model(encoder=None, readout=None, outputs=3, filters=(), seed=0):
    """One layer of LIF neurons with random weights. By default it takes `random_recording`."""
    encoder = encoder or TimeBins(size=(12, 9), steps=12)
    weights = 2 * np.random.default_rng(seed).integers(-20, 31, (outputs, np.prod(encoder.shape)))
    network = Network(
        [
            Population("in", encoder.shape, Input(graded=encoder.sends_graded)),
            Population("out", (outputs,), LIF(200, 2047, 256)),
        ],
        [Dense("in", "out", weights)],
    )
    return Model(network, encoder, readout or Sum(), filters=filters)
