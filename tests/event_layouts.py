"""Small data sets in the published layouts, packed here from the formats' descriptions."""

import struct

import numpy as np

from snnkit.events import make_events

HEADER = "class,startTime_usec,endTime_usec\n"


def random_events(seed, size=(34, 34), stop_us=90_000, count=40):
    rng = np.random.default_rng(seed)
    return make_events(*(rng.integers(0, top, count) for top in (*size, stop_us, 2)))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def dat(events):
    head = b"% Data file containing N9Chronocam7Event2dE events.\n% Version 2\n\x00\x08"
    records = (struct.pack("<II", t, x | y << 14 | p << 28) for x, y, t, p in events.tolist())
    return head + b"".join(records)


def nmnist(events):
    return b"".join(
        bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for x, y, t, p in events.tolist()
    )


def aedat3(events, per_packet=7):
    """With a packet of another type after each, and one spare place in each."""
    content = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    for overflow in np.unique(events["t"] >> 31).tolist():
        rows = events[events["t"] >> 31 == overflow].tolist()
        for first in range(0, len(rows), per_packet):
            count = len(part := rows[first : first + per_packet])
            content += struct.pack("<hh6i", 1, 1, 8, 4, overflow, count + 1, count, count)
            for x, y, t, p in part:
                content += struct.pack("<II", x << 17 | y << 2 | p << 1 | 1, t % 2**31)
            content += bytes(8) + struct.pack("<hh6i", 0, 1, 8, 4, overflow, 1, 1, 1) + bytes(8)
    return content


def write_ncars(root, nested=False, numbers=(2, 10, 1_000_000)):
    """Gives each split's events, in the order that they should be read in."""
    written = {}
    for offset, split in enumerate(("train", "test")):
        for label, name in enumerate(("background", "cars")):
            for number in numbers:
                events = random_events([offset, label, number], (20 + 90 * label, 30))
                folder = root / f"n-cars_{split}" / (split if nested else "") / name
                put(folder / f"obj_{number:06}_td.dat", dat(events))
                written.setdefault(split, []).append(events)
    return written
