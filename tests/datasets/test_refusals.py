"""What the readers and writers refuse, and that a test split is known as one."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from snnkit.datasets import load_data
from snnkit.datasets.formats import read_chunks, write_recording
from snnkit.datasets.lists import read_table
from snnkit.errors import DataError
from snnkit.events import make_events

EVENTS = make_events([1, 40], [2, 30], [10, 20], [0, 1])


@pytest.mark.parametrize("option", [{"time_unit": "us"}, {"columns": "x,y,t,p"}])
def test_a_unit_or_columns_need_a_table_among_the_files(tmp_path, option):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 3)))
    (folder := tmp_path / "own").mkdir()
    write_recording(folder / "a.dat", EVENTS)
    for data in (tmp_path / "a.npz", folder, folder / "a.dat"):
        with pytest.raises(DataError, match="is for text, NumPy and HDF5 tables"):
            load_data(data, **option)
    write_recording(folder / "b.csv", EVENTS)
    assert [len(sample) for sample in load_data(folder, **option).samples()] == [2, 2]


def test_a_sensor_that_was_assumed_is_named_as_the_models(tmp_path):
    write_recording(path := tmp_path / "a.bin", EVENTS)
    with pytest.raises(DataError, match="outside a sensor of 34 x 34, the model's"):
        load_data(path, default_size=(34, 34)).samples()
    with pytest.raises(DataError, match=r"outside a sensor of 34 x 34$"):
        load_data(path, size=(34, 34)).samples()


def test_a_test_split_given_alone_says_what_it_is(tmp_path):
    idx = tmp_path / "t10k-images-idx3-ubyte"
    idx.write_bytes(struct.pack(">4I", 0x803, 1, 2, 2) + bytes(4))
    (cats := tmp_path / "pets" / "Testing" / "cats").mkdir(parents=True)
    Image.new("L", (2, 2)).save(cats / "a.png")
    for data in (tmp_path, idx, cats.parent):
        assert load_data(data, default_split="train").split == "test"


def test_a_pipe_is_refused_and_not_waited_on(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.png")
    with pytest.raises(DataError, match="neither a regular file nor a folder"):
        load_data(pipe)


def test_gigabytes_of_zeros_are_refused_without_reading_them(tmp_path):
    (path := tmp_path / "a.bin").touch()
    os.truncate(path, 5 << 30)
    with pytest.raises(DataError, match="of its events have one time"):
        next(read_chunks(path))


def test_a_full_disk_under_hdf5_is_an_error_and_no_crash(tmp_path):
    script = """
import resource, signal, sys, numpy as np
from snnkit.datasets.formats import write_recording
from snnkit.errors import OutputError
from snnkit.events import make_events
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for most in (0, 2_000_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    try:
        write_recording(sys.argv[1], make_events(1, 1, np.arange(300_000), 1))
    except OutputError:
        print("refused")
"""
    command = [sys.executable, "-c", script, tmp_path / "a.h5"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout.split(), list(tmp_path.iterdir())) == (["refused"] * 2, [])


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1E+00", 1),
        ("1.10E+01", 11),
        ("6.0001E+04", 60_001),
        ("60\xa0001", 60_001),
        ("1.59E+08", None),
        ("1.25E+01", None),
        ("60.001", None),
    ],
)
def test_a_label_is_read_if_its_spelling_leaves_no_doubt(tmp_path, cell, number):
    (path := tmp_path / "a.csv").write_text(f"a;b\n{cell};1\n", "utf-8")
    (row,) = read_table(path, ("a", "b"))
    if number is None:
        with pytest.raises(DataError, match="line 2: a must be a whole number"):
            row.whole("a")
    else:
        assert row.whole("a") == number
