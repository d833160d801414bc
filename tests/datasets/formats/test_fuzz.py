"""Damaged files give events or our own error. `SNNKIT_FUZZ_ROUNDS` makes the search longer."""

import os

import numpy as np
import pytest

from snnkit import read_recording, write_recording
from snnkit.datasets.formats import read_chunks
from snnkit.errors import DataError
from snnkit.events import Recording

ROUNDS = int(os.environ.get("SNNKIT_FUZZ_ROUNDS", "150"))
SPLICES = [b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), b"\n", b"\r", b'"', b",", b"-", b"9" * 20]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(content), rng.choice([200, 10**6])) + 1)
        splice = SPLICES[rng.integers(len(SPLICES))] if rng.random() < 0.5 else rng.bytes(1)
        end = rng.choice([at + len(splice), at, len(content)], p=[0.8, 0.1, 0.1])
        content[at:end] = splice
    return content


def sound_file(name, recording, path):
    x, y, t, p = (recording.events[field].astype(np.int64) for field in "xytp")
    by_hand = {
        "dvs.aedat": ("#!AER-DAT2.0\r\n", ">u4", [y << 8 | x << 1 | p, t]),
        "davis.aedat": ("#!AER-DAT2.0\n# AEChip: DAVIS240C\n", ">u4", [y << 22 | x << 12, t]),
        "2.raw": ("% evt 2.0\n", "<u4", [8 << 28 | t >> 6, p << 28 | x << 11 | y]),
        "3.raw": ("% evt 3.0\n", "<u2", [0x8000 | t >> 8, y, 0x3000 | x, 0x4000 | t & 0xFFF]),
    }
    if name in by_hand:
        header, dtype, columns = by_hand[name]
        path.write_bytes(header.encode() + np.stack(columns, axis=1).astype(dtype).tobytes())
    else:
        write_recording(path, [recording.between(5, 1100), recording.between(1100, 9000)])
    assert len(read_recording(path)) >= len(recording)
    return path.read_bytes()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore:.*(Python 2|invalid escape|alias)")  # NumPy, on a header
@pytest.mark.parametrize(
    "name",
    ["a.dat", "a.aedat", "dvs.aedat", "davis.aedat", "2.raw", "3.raw", "a.bin", "a.npy", "a.csv"],
)
@pytest.mark.filterwarnings("ignore:.*holds only events")
def test_a_mutated_file_gives_sound_events_or_our_error(tmp_path, recording, name):
    rng, path = np.random.default_rng(0), tmp_path / name
    content = sound_file(name, recording.between(5, 1400), path)
    read = 0
    for _ in range(ROUNDS):
        path.write_bytes(mutated(content, rng))
        try:
            whole = read_recording(path)
            joined = Recording.joined(read_chunks(path, chunk_events=50))
        except DataError:
            continue
        assert (
            whole == joined == Recording.of(whole.events, whole.size, whole.start_us, whole.stop_us)
        )
        read += 1
    assert 0 < read < ROUNDS
