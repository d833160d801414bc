"""Count frames beside tonic and evlib.

The peers get their input ready in their own types, and evlib
is timed up to its table of counts, which is not yet an array.
"""

import numpy as np
import polars as pl
from evlib.representations import create_stacked_histogram
from timing import best_seconds
from tonic.transforms import ToFrame

from snnkit import encoding
from snnkit.events import Recording, make_events

EVENTS, FRAMES, WINDOW_US = 5_000_000, 20, 50_000


def count_frames(width, height):
    """Millions of events a second, for snnkit, tonic and evlib."""
    rng, span = np.random.default_rng(0), FRAMES * WINDOW_US
    x, y, t, p = (rng.integers(0, high, EVENTS) for high in (width, height, span, 2))
    t[0] = 0  # the peers start at the first event
    events = make_events(x, y, np.sort(t), p)
    recording = Recording.of(events, (width, height), 0, span)
    table = pl.DataFrame({n.replace("p", "polarity"): events[n].copy() for n in "xytp"})
    framer = encoding.parse(f"frames:window={WINDOW_US}us,polarity=split,peak=0", recording.size)
    to_frame = ToFrame((width, height, 2), time_window=WINDOW_US, include_incomplete=True)
    works = (
        lambda: framer(framer.windows(recording)),
        lambda: to_frame(events),
        lambda: create_stacked_histogram(table, height, width, FRAMES, WINDOW_US / 1000),
    )
    ours, tonic, evlib = (work() for work in works)
    *where, counts = evlib.to_numpy().T
    assert np.array_equal(ours, tonic)
    assert np.array_equal(ours[tuple(where)], counts)
    assert ours.sum() == counts.sum()
    return [EVENTS / 1e6 / best_seconds(work) for work in works]


def main():
    print("| sensor | snnkit, M events/s | tonic | evlib | ratio to the faster |")
    print("|---|---|---|---|---|")
    for width, height in ((128, 128), (1280, 720)):
        ours, *peers = count_frames(width, height)
        rates = " | ".join(f"{rate:.0f}" for rate in (ours, *peers))
        print(f"| {width}x{height} | {rates} | {ours / max(peers):.1f} |", flush=True)


if __name__ == "__main__":
    main()
