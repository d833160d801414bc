import os
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from snnkit import read_events, read_recording, write_recording
from snnkit.datasets.formats import read_chunks
from snnkit.datasets.formats.registry import WRITERS
from snnkit.datasets.trial import Trial
from snnkit.errors import DataError, OutputError, SnnkitWarning
from snnkit.events import Recording, make_events

KEEP_SIZE_AND_SPAN = (".aedat", ".aedat3", ".dat", ".h5", ".hdf5", ".npy")
UNIX_US = 1_718_320_899_149_165
XYTP = np.dtype([(name, "i8") for name in "xytp"])

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings("ignore:.*holds only events"),
]


@pytest.mark.parametrize("suffix", WRITERS)
def test_what_is_written_in_chunks_reads_back_whole_and_in_chunks(tmp_path, recording, suffix):
    path = tmp_path / f"a{suffix}"
    write_recording(path, (recording.between(*span) for span in pairwise([5, 9, 1500, 2000, 9000])))
    whole = read_recording(path)
    assert whole == (recording if suffix in KEEP_SIZE_AND_SPAN else Recording.of(recording.events))
    for chunk_events in 1, 50, 10_000:
        chunks = list(read_chunks(path, chunk_events=chunk_events))
        assert Recording.joined(chunks) == whole
        assert all(a.stop_us == b.start_us for a, b in pairwise(chunks))
        assert all(c == Recording.of(c.events, whole.size, c.start_us, c.stop_us) for c in chunks)
        assert max(map(len, chunks)) <= chunk_events + 10


@pytest.mark.parametrize("suffix", [".aedat", ".dat", ".h5", ".npy", ".csv"])
def test_no_events_read_back_as_one_empty_chunk(tmp_path, recording, suffix):
    write_recording(tmp_path / f"a{suffix}", recording.between(5, 9))
    (chunk,) = read_chunks(tmp_path / f"a{suffix}")
    assert len(chunk) == 0
    assert chunk == read_recording(tmp_path / f"a{suffix}")


def test_chunks_put_late_events_in_order_or_refuse(tmp_path, recording):
    late = recording.events.reshape(-1, 10)[:, ::-1].ravel()
    np.save(tmp_path / "a.npy", late)
    joined = Recording.joined(read_chunks(tmp_path / "a.npy", chunk_events=7))
    assert joined == Recording.of(late) == read_recording(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", recording.events[::-1])
    with pytest.raises(DataError, match="too far out of order"):
        list(read_chunks(tmp_path / "a.npy", chunk_events=7))


def test_streaming_holds_a_small_part_of_the_file(tmp_path):
    events = make_events(1, 2, np.arange(50_000), 1)
    write_recording(tmp_path / "a.dat", events)
    read_events(tmp_path / "a.dat")  # loads the kernels
    tracemalloc.start()
    count = sum(map(len, read_chunks(tmp_path / "a.dat", chunk_events=500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(events)
    assert peak < events.nbytes / 5


@pytest.mark.parametrize("suffix", [".aedat", ".h5", ".npy", ".csv"])
def test_unix_times_survive(tmp_path, suffix):
    events = make_events(8191, 8191, UNIX_US + np.arange(9) * 2**30, 1)
    write_recording(tmp_path / f"a{suffix}", events)
    assert np.array_equal(read_events(tmp_path / f"a{suffix}"), events)


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("a.dat", (1, 1, UNIX_US, 1)),
        ("a.aedat", (1, 1, -1, 1)),
        ("a.bin", (1, 1, 2**23, 1)),
        ("a.bin", (1, 240, 1, 1)),
        ("a.raw", (1, 1, 1, 1)),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(saved, name, event):
    path = saved(name, "old")
    with pytest.raises(OutputError, match=f"cannot write .*{name}"):
        write_recording(path, make_events(*event))
    assert [p.read_text() for p in path.parent.iterdir()] == ["old"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.csv", "a.bin"])
def test_losing_the_size_or_span_gives_one_warning(tmp_path, recording, name):
    write_recording(tmp_path / name, Recording.of(recording.events))
    with pytest.warns(SnnkitWarning, match=r"100 x 60 \(not 128 x 96.*not 5 to 9000") as caught:
        write_recording(
            tmp_path / name, [recording.between(5, 1500), recording.between(1500, 9000)]
        )
    assert len(caught) == 1


@pytest.mark.parametrize(("name", "last_bytes"), [("a.dat", 8), ("a.aedat", 28 + 8)])
def test_our_file_cut_between_records_is_refused(tmp_path, recording, name, last_bytes):
    last = Recording.of(make_events(1, 1, 9000, 1), recording.size)
    write_recording(path := tmp_path / name, [recording, last])
    path.write_bytes(path.read_bytes()[:-last_bytes])
    readers = [read_recording, lambda path: list(read_chunks(path))]
    if name == "a.aedat":
        readers.append(lambda path: Trial(path, recording.size, [(5, 9001)]).read((5, 9001)))
    for read in readers:
        with pytest.raises(DataError, match=f"{name}: it is cut short: it holds 600 of the 601"):
            read(path)


def test_a_trial_with_no_count_must_last_about_as_long_as_its_labels(tmp_path, recording):
    write_recording(path := tmp_path / "a.aedat", recording)
    path.write_bytes(path.read_bytes().replace(b"Event-count", b"Remark"))
    assert len(Trial(path, recording.size, [(5, 500_000)]).read((5, 500_000))) == 600
    with pytest.raises(DataError, match="ends before its label at 5 to 3000000"):
        Trial(path, recording.size, [(5, 3_000_000)]).read((5, 3_000_000))


def test_chunks_that_overlap_are_refused(tmp_path, recording):
    with pytest.raises(DataError, match="follow each other"):
        write_recording(tmp_path / "a.h5", [recording, recording])


def test_a_file_can_be_streamed_onto_itself(tmp_path, recording):
    write_recording(tmp_path / "a.dat", recording)
    write_recording(tmp_path / "a.dat", read_chunks(tmp_path / "a.dat", chunk_events=50))
    assert read_recording(tmp_path / "a.dat") == recording


def test_a_missing_file_a_folder_and_a_pipe_are_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.dat")
    for path in tmp_path / "none.dat", tmp_path, tmp_path / "pipe.dat":
        with pytest.raises(DataError, match=path.name):
            read_events(path)


def read_with_tonic_aedat(path):
    io = pytest.importorskip("tonic.io")
    version, start, _ = io.read_aedat_header_from_file(str(path))
    found = io.get_aer_events_from_file(str(path), version, start)
    word = found["address"]
    return {"x": word >> 17, "y": word >> 2 & 0x7FFF, "t": found["timeStamp"], "p": word >> 1 & 1}


def read_with_tonic_bin(path):
    return pytest.importorskip("tonic.io").read_mnist_file(str(path), XYTP)


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        (".dat", lambda path: pytest.importorskip("expelliarmus").Wizard("dat").read(path)),
        (".aedat", read_with_tonic_aedat),
        (".bin", read_with_tonic_bin),
        (".npy", np.load),
        (".h5", lambda path: pytest.importorskip("h5py").File(path)["events"]),
        (".csv", lambda path: np.loadtxt(path, "i8", delimiter=",", skiprows=1).view(XYTP).ravel()),
    ],
)
def test_other_readers_agree(tmp_path, recording, suffix, read):
    write_recording(tmp_path / f"a{suffix}", recording)
    theirs = read(tmp_path / f"a{suffix}")
    assert all(np.array_equal(theirs[name], recording.events[name]) for name in "xytp")
