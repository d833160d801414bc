import numpy as np
import pytest

from snnkit.datasets.formats import binary, hdf5, npy, reading, text
from snnkit.events import Recording, make_events


@pytest.fixture
def recording():
    """Random events, many of them at equal times, with silence at both ends."""
    rng = np.random.default_rng(0)
    x, y, p = (rng.integers(high, size=600) for high in (100, 60, 2))
    return Recording.of(
        make_events(x, y, 1000 + rng.integers(300, size=600) * 7, p), (128, 96), 5, 9000
    )


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file cross every boundary that a large one does."""
    for module in binary, hdf5, npy:
        monkeypatch.setattr(module, "BLOCK_EVENTS", 37)
    monkeypatch.setattr(binary, "READ_BYTES", 613)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(reading, "HELD_EVENTS", 20)


@pytest.fixture
def saved(tmp_path):
    def save(name, *parts):
        path = tmp_path / name
        path.write_bytes(b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in parts))
        return path

    return save
