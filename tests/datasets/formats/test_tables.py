import h5py
import numpy as np
import pytest

from snnkit import read_events, read_recording, write_recording
from snnkit.errors import DataError, OptionError

EVENTS = [(1, 2, 1500, 1), (3, 4, 250_000, 0)]
US = {"time_unit": "us"}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("x,y,t,p\n1,2,1500,1\n3,4,250000,0", US),
        ("\ufeffPolarity;Time (ms);Y;X\r\nTRUE;1,5;2;1\r\n;;;\r\nFALSE;250;4;3\r\n\r\n", {}),
        ("Run 7, lab, 2024\n\nt [s]\tx\ty\tpol\n.0015\t1\t2\t+1\n2.5e-1\t3\t4\t-1\n", {}),
        ("# time [s] x y p\n  0.0015   1 2 1\n# paused\n  0.25     3 4 0\n", {}),
        ('"","x","y","timeMs","p","note"\n0,"1","2",1.5,1,"a, b"\n1,3,4,250,0,\n', {}),
        ("x, y, ts, p,\n3, 4, 250000, 1,\n1, 2, 1500, 2,\n", US),
        ("Sensor,128,128,\nRun 2024-05-01 12 30\nx,y,t,p\n1,2,1500,1\n3,4,250000,0", US),
        ("#c\nx,y,t,p\n#c\n1,2,1500,1\n#Paused\n3,4,250000,0", US),
        ("x,y,t,p\n1e0,2,1.500E+03,1\n3,4,2.500000000000000000e+05,0", US),
        ("240 180\n0.0015 1 2 1\n0.25 3 4 0\n", {"columns": "t,x,y,p", "time_unit": "s"}),
        ("0,0015 1 2 1\n0,25 3 4 0\n", {"columns": "t_s,x,y,p"}),
        ("a,b,c,d,e\n9,1,2,1500400,1\n9,3,4,249999600,0\n", {"columns": "_,x,y,t_ns,p"}),
    ],
)
def test_text_gives_the_same_events_however_it_was_saved(saved, content, options):
    assert read_events(saved("a.csv", content), **options).tolist() == EVENTS


def test_events_with_no_polarity_are_on(saved):
    assert read_events(saved("a.csv", "x,y,t_us,remarks\n1,2,3,fine\n")).tolist() == [(1, 2, 3, 1)]


def test_unix_times_keep_every_microsecond(saved):
    for name, time in ("t_s", "1718320899.149165"), ("t_ns", "1718320899149165499"):
        events = read_events(saved("a.dat", f"x,y,{name}\n1,2,{time}\n"))
        assert events.tolist() == [(1, 2, 1718320899149165, 1)]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("x,y,t,p\n1,2,3,1\n", {}, "--time-unit"),
        ("x,y,ts,p\n1,2,0.5,1\n", {}, "--time-unit"),
        ("x,y,t_ms,p\n1,2,3,1\n", US, "in ms, not us"),
        ("x,y,t,p\n1,2,0.5,1\n", US, "is the unit right"),
        ("1,2,3,1\n", US, "--columns"),
        ("1,2,3,1\n", {"columns": "x,y,t"}, "has 4 columns"),
        ("x,y,t,sign\n1,2,3,1\n", US, "--columns"),
        ("x,y,t,time,p\n1,2,3,3,1\n", US, "--columns"),
        ("x,y,t,p\n1,2,3,1\n\n1,2,4\n", US, "line 4 .*'1,2,4'"),
        ("x,y,t,p\n1,2,3,1\n1,2,1,000,1\n", US, "line 3"),
        ("x,y,t,p\n1,2,1,000,1\n", US, "line 2"),
        ("x;y;t_ms;p\n1;2;893;1\n1;2;1.060;1\n", {}, "1.060 may be"),
        ("x,y,t,p\n#N/A,2,3,1\n", US, "line 2"),
        ("1,2,3,1\n#DIV/0!,2,3,1\n", {"columns": "x,y,t_us,p"}, "line 2"),
        ("#N/A,2,3,1\n1,2,3,1\n", {"columns": "x,y,t_us,p"}, "line 1"),
        ("x\ty\tt_ms\n1\t2\t1,5\n1\t2\t1.060\n", {}, "both decimal commas and 1.060"),
        ("x,y,t,p\n1,2,nan,1\n", US, "cannot be nan"),
        ("x,y,t,p\n1.5,2,3,1\n", US, "whole number"),
        ("x,y,t,p\n1,2,3,0\n1,2,3,2\n", US, "p must be"),
        ("x,y,t_s,p\n1,2,0,1\n1,2,30000000,1\n", {}, "347 days"),
        ("x,y,t,p\n".encode("utf-16"), US, "UTF-8"),
        ("x,y,t_us,p\n1,2,3,1\n1,2,1.60554E+15,1\n", {}, "line 3 .*rounded"),
        ("x;y;t_us;p\n1;2;1,60554E+15;1\n", {}, "line 2 .*rounded"),
        ("1000,2\n1,2,3,1\n", {"columns": "x,y,t_us,p"}, "line 1"),
        ("1,a,b,c\n1,2,3,1\n", {"columns": "x,y,t_us,p"}, "line 1"),
        ("1,2,3,1\nx,y,t,p\n1,2,3,1\n", {"columns": "x,y,t_us,p"}, "line 2"),
        ("x,y,t,p\n1,2,3,1\n####,2,3,1\n", US, "line 3"),
        ("x,y,t,p\n1,2,3,-1\n1,2,3,0\n1,2,3,1\n", US, "both -1 and 0"),
        ("notes\n", US, "no rows"),
    ],
)
def test_text_that_is_ambiguous_or_damaged_is_refused_with_its_cause(
    saved, content, options, cause
):
    with pytest.raises(DataError, match=f"a.csv: .*{cause}"):
        read_events(saved("a.csv", content), **options)


@pytest.mark.usefixtures("small_blocks")
def test_a_bad_line_is_numbered_from_the_start_of_the_file(saved):
    with pytest.raises(DataError, match="line 102 "):
        read_events(saved("a.csv", "x,y,t_us\n", "1,2,3\n" * 100, "1,b,3\n", "1,2,3\n" * 9))


@pytest.mark.parametrize(
    "options", [{"columns": "x,y"}, {"columns": "x,y,t,q"}, {"time_unit": "h"}]
)
def test_a_bad_option_is_refused(saved, options):
    with pytest.raises(OptionError):
        read_events(saved("a.csv", "1,2,3\n"), **options)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("order", "CF")
def test_plain_rows_need_their_columns_and_unit(tmp_path, recording, order):
    x, y, t, p = (recording.events[name] for name in "xytp")
    rows = np.array(np.stack([x, y, p, t / 1000], axis=1), order=order)
    np.save(tmp_path / "a.npy", rows)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["events"] = rows
    for path in tmp_path / "a.npy", tmp_path / "a.h5":
        found = read_events(path, columns="x,y,p,t", time_unit="ms")
        assert np.array_equal(found, recording.events)
        with pytest.raises(DataError, match="--columns"):
            read_events(path, time_unit="ms")


def test_named_fields_are_read_in_any_order_and_type(tmp_path):
    fields = [("ts", ">u8"), ("polarity", "?"), ("y", "u1"), ("x", "f4")]
    rows = np.array([(t, p, y, x) for x, y, t, p in EVENTS], fields)
    np.save(tmp_path / "a.npy", rows)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["CD/events"] = rows
        file.attrs["geometry"] = "640x480"
    assert read_events(tmp_path / "a.npy").tolist() == EVENTS
    assert read_events(tmp_path / "a.h5").tolist() == EVENTS
    assert read_recording(tmp_path / "a.h5").size == (640, 480)


def test_npy_that_is_pickled_or_claims_too_much_is_refused(tmp_path, saved, recording):
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(DataError, match="not numbers"):
        read_events(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", recording.events)
    with pytest.raises(DataError, match=r"cut short at byte 1000: .*\(600,\)"):
        read_events(saved("b.npy", (tmp_path / "a.npy").read_bytes()[:1000]))


def test_npy_that_is_cut_in_its_size_and_span_is_refused(tmp_path, saved, recording):
    write_recording(tmp_path / "a.npy", recording)
    with pytest.raises(DataError, match="cut short"):
        read_events(saved("b.npy", (tmp_path / "a.npy").read_bytes()[:-100]))


@pytest.fixture
def columns(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, column in zip("xytp", zip(*EVENTS, strict=True), strict=True):
            file.create_dataset(f"events/{name}", data=column, compression="gzip")
    return tmp_path / "a.h5"


def test_hdf5_columns_take_the_offset_of_dsec(columns):
    with h5py.File(columns, "a") as file:
        file["t_offset"] = 10**10
    assert read_events(columns)["t"].tolist() == [10**10 + 1500, 10**10 + 250_000]


def test_hdf5_times_with_fractions_need_a_unit(columns):
    with h5py.File(columns, "a") as file:
        del file["events/t"]
        file["events/ts"] = [0.0015, 0.25]
    with pytest.raises(DataError, match="--time-unit"):
        read_events(columns)
    with h5py.File(columns, "a") as file:
        file["events/ts"].attrs["units"] = "seconds"
    assert read_events(columns).tolist() == EVENTS


def test_hdf5_reads_no_other_file(columns, tmp_path, saved):
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["events"] = h5py.ExternalLink(str(columns), "events")
    with pytest.raises(DataError, match="holds 0"):
        read_events(tmp_path / "link.h5")
    with h5py.File(columns, "a") as file:
        del file["events/x"]
        file.create_dataset("events/x", (2,), "u1", external=[(saved("other", "ab"), 0, 2)])
    with pytest.raises(DataError, match="another file"):
        read_events(columns)


@pytest.mark.parametrize("chunks", [None, (1000,)])
def test_hdf5_that_claims_more_than_it_holds_is_refused(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "xytp":
            file.create_dataset(name, (10**12,), "i4", chunks=chunks)
    with pytest.raises(DataError, match="more than the file holds"):
        read_events(tmp_path / "a.h5")


def test_hdf5_with_two_cameras_is_refused(columns):
    with h5py.File(columns, "a") as file:
        file.copy("events", "right")
    with pytest.raises(DataError, match="'events', 'right'"):
        read_events(columns)
