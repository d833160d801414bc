"""Files that are put together here, byte by byte, from each format's description."""

import struct

import pytest

from snnkit import read_events, read_recording
from snnkit.datasets.formats import read_chunks, stated_size
from snnkit.errors import DataError

DAT = "% Data file containing N9Chronocam7Event2dE events.\n% Version 2\n"
AEDAT3 = "#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"


def dat(*events):
    return b"".join(struct.pack("<II", t, x | y << 14 | p << 28) for x, y, t, p in events)


def packet(events, overflow=0, spare=0, source=1, capacity=None):
    """A polarity packet of (x, y, t, p, valid)."""
    body = b"".join(
        struct.pack("<II", x << 17 | y << 2 | p << 1 | v, t) for x, y, t, p, v in events
    )
    counts = capacity or len(events) + spare, len(events), sum(e[4] for e in events)
    return struct.pack("<hhiiiiii", 1, source, 8, 4, overflow, *counts) + body + b"\xff" * 8 * spare


def words(code, *values):
    return struct.pack(f"{code[0]}{len(values)}{code[1]}", *values)


@pytest.mark.parametrize("header", [DAT + "\0\x08", DAT + "\x0c\x08", "\0\x08", ""])
def test_dat_is_read_with_no_size_and_with_no_header(saved, header):
    events = [(3, 4, 0x2025, 1), (9, 2, 0x2026, 0)]  # the first bytes spell "% "
    path = saved("a.dat", header, dat(*events))
    assert read_events(path).tolist() == events
    assert stated_size(path) is None
    assert read_recording(path).size == (10, 5)
    assert read_recording(path, default_size=(120, 100)).size == (120, 100)


def test_a_given_size_comes_before_a_stated_one_and_that_before_a_default(saved):
    path = saved("a.dat", DAT, "% Height 480\n% Width 640\n\0\x08", dat((3, 4, 5, 1)))
    assert read_recording(path, default_size=(9, 9)).size == stated_size(path) == (640, 480)
    assert read_recording(path, size=(9, 9)).size == (9, 9)
    with pytest.raises(DataError, match="x = 3, y = 4, outside a sensor of 3 x 9"):
        read_recording(path, size=(3, 9))


def test_dat_time_carries_on_past_32_bits(saved):
    path = saved("a.dat", dat(*((1, 1, t, 1) for t in (2**32 - 5, 2, 2**32 - 1, 7))))
    assert read_events(path)["t"].tolist() == [2**32 - 5, 2**32 - 1, 2**32 + 2, 2**32 + 7]


def test_a_clock_reset_is_not_sorted_into_the_earlier_events(saved):
    with pytest.raises(DataError, match="step back by 5000000 us"):
        read_events(saved("a.dat", dat((1, 1, 5_000_000, 1), (1, 1, 0, 1))))


@pytest.mark.parametrize(
    ("name", "header", "records", "offset"),
    [
        ("a.dat", DAT + "\0\x08", bytes(19), 16),
        ("a.bin", "", bytes(13), 10),
        ("a.raw", "% evt 2.0\n", bytes(6), 4),
        ("a.raw", "% evt 3.0\n", bytes(5), 4),
        ("a.aedat", "#!AER-DAT2.0\r\n", bytes(9), 8),
        ("a.aedat", AEDAT3, (packet([(1, 1, 1, 1, 1)]) * 2)[:-3], 36),
        ("a.aedat", AEDAT3, (packet([(1, 1, 1, 1, 1)]) * 2)[:-20], 36),
    ],
)
def test_a_cut_record_names_the_file_and_the_offset(saved, name, header, records, offset):
    path = saved(name, header, records)
    for read in read_events, lambda path: list(read_chunks(path)):
        with pytest.raises(DataError, match=rf"{name}: .*record at byte {len(header) + offset} "):
            read(path)


@pytest.mark.parametrize(
    ("name", "parts", "cause"),
    [
        ("a.dat", [], "empty"),
        ("a.dat", [DAT, "% Width 99999\n% Height 5\n\0\x08"], "from 1 to 8192"),
        ("a.dat", [DAT, "% Span-us 0 999999999999999\n\0\x08"], "lasts 11574 days"),
        ("a.dat", [DAT, "\x0e\x08"], "not a camera's pixel events"),
        ("a.dat", [dat((9000, 1, 1, 1))], "from 1 to 8192"),
        ("a.raw", ["% format EVT21;height=720;width=1280\n"], "EVT 21"),
        ("a.raw", [bytes(8)], "does not say"),
        ("a.aedat", [AEDAT3, packet([(1, 1, 1, 1, 1)], capacity=2**31 - 1)], "claims more"),
        ("a.aedat", [AEDAT3, packet([(1, 1, 1, 1, 1)]), packet([(1, 1, 1, 1, 1)], 9999)], "days"),
        ("a.aedat", [AEDAT3, packet([]), packet([], source=2)], "second camera"),
        ("a.aedat", [AEDAT3[:-14]], "END-HEADER"),
        ("a.aedat", ["#!AER-DAT1.0\r\n"], "only 2.0, 3.1 and 4.0"),
        ("a.aedat", ["#!AER-DAT2.0\r\n# AEChip: ch.CochleaAMS1c\r\n"], "CochleaAMS1c"),
        ("a.jpg", [bytes(8)], "not a file of events"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(saved, name, parts, cause):
    with pytest.raises(DataError, match=cause):
        read_events(saved(name, *parts))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("newline", ["\r\n", "\n"])
def test_aedat_3_skips_other_packets_spare_room_and_invalid_events(saved, newline):
    frame = struct.pack("<hhiiiiii", 2, 1, 1001, 4, 0, 3, 3, 3) + b"\x01" * 3003
    first = packet([(1, 2, 10, 1, 1), (3, 4, 11, 0, 0), (5, 6, 12, 0, 1)], spare=2)
    later = packet([(127, 126, 3, 1, 1)], overflow=1)
    found = read_recording(saved("a.aedat", AEDAT3.replace("\r\n", newline), first, frame, later))
    assert found.events.tolist() == [(1, 2, 10, 1), (5, 6, 12, 0), (127, 126, 2**31 + 3, 1)]
    assert found.size == (128, 128)


def test_aedat_2_is_turned_upright_and_keeps_pixel_events_alone(saved):
    header = "#!AER-DAT2.0\r\n# AEChip: a.b.{}\r\n"
    dvs = words(">I", 3 << 8 | 5 << 1 | 1, 10, 0x8000, 11)
    assert read_events(saved("a.dat", header.format("DVS128"), dvs)).tolist() == [(5, 124, 10, 1)]
    davis = words(">I", 140 << 22 | 300 << 12, 10, 1 << 31, 11, 1 << 10, 12)  # begins with "#"
    path = saved("a.aedat", header.format("Davis346red"), davis)
    assert read_events(path).tolist() == [(300, 119, 10, 0)]


def test_evt_2_joins_the_two_parts_of_time_across_a_wrap(saved):
    event = 1 << 28 | 5 << 22 | 600 << 11 | 400
    body = words("<I", event, 0x8FFFFFFF, event, 0xA0000001, 0x80000000, event & ~(1 << 28))
    found = read_recording(saved("a.raw", "% evt 2.0\n% geometry 640x480\n% end\n", body))
    assert found.events.tolist() == [(600, 400, 2**34 - 59, 1), (600, 400, 2**34 + 5, 0)]
    assert found.size == (640, 480)


@pytest.mark.usefixtures("small_blocks")
def test_evt_3_unpacks_vectors_and_tells_a_step_back_from_a_wrap(saved):
    vectors = 0x3800 | 100, 0x4801, 0x5F80
    body = words("<H", 0x8FFF, 0x6009, 7, *vectors, 0x6008, 0x2003, 0x8000, 0x6001, 0x2804)
    found = read_recording(saved("a.raw", "% format EVT3;height=720;width=1280\n", body))
    t = 0xFFF009
    in_vectors = [(x, 7, t, 1) for x in (100, 111, 119)]
    assert found.events.tolist() == [(3, 7, t - 1, 0), *in_vectors, (4, 7, 2**24 + 1, 1)]
    assert found.size == (1280, 720)
    full = words("<H", 0x8000, *[0x3000, 0x4FFF, 0x4FFF] * 50)  # more events than words
    assert read_events(saved("b.raw", "% evt 3.0\n", full))["x"].tolist() == [*range(24)] * 50


def test_n_mnist_has_polarity_above_time_and_a_marker_row(saved):
    path = saved("a.bin", [1, 2, 0x81, 2, 3], [0, 240, 0, 0, 0], [3, 4, 1, 2, 3])
    assert read_events(path).tolist() == [(1, 2, 0x010203, 1), (3, 4, 0x010203 + 8192, 0)]
