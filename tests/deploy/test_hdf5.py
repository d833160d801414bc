"""A `.net` or `.nir` file cannot make us read another file, load a plug-in or fill the memory."""

import os
import zlib

import h5py
import numpy as np
import pytest

import snnkit
from snnkit.encoding import RawSpikes
from snnkit.errors import ModelFileError, OutputError
from snnkit.model import Model
from snnkit.network import LIF, Dense, Input, Network, Population


@pytest.fixture(params=[".net", ".nir"])
def path(request, tmp_path):
    populations = [Population("in", (4,), Input()), Population("out", (4,), LIF(1))]
    model = Model(Network(populations, [Dense("in", "out", 2 * np.eye(4))]), RawSpikes((4,), 3))
    snnkit.export(model, path := tmp_path / f"net{request.param}")
    return path


def virtual(group, other):
    layout = h5py.VirtualLayout((4, 4), "f8")
    layout[:] = h5py.VirtualSource(other, "w", (4, 4))
    group.create_virtual_dataset("weight", layout)


def plug_in(group, _):
    array = group.create_dataset(
        "weight", (4, 4), "f8", compression=32001, allow_unknown_filter=True
    )
    array.id.write_direct_chunk((0, 0), bytes(128))


def packed(group, _):
    array = group.create_dataset("weight", (1100, 2**20), "i1", chunks=(1, 2**20), compression=1)
    zeros = zlib.compress(bytes(2**20))
    for row in range(len(array)):
        array.id.write_direct_chunk((row, 0), zeros)


def forked(group, _):
    for _level in range(4):
        inner = group.create_group("weight")
        for copy in range(5):
            group[str(copy)] = inner
        group = inner


EDITS = {
    "is a link": lambda group, other: group.update(weight=h5py.ExternalLink(other, "w")),
    "stored outside": lambda group, other: group.create_dataset(
        "weight", (4, 4), "i1", external=[(other, 0, 16)]
    ),
    "outside the file": virtual,
    "needs a plug-in": plug_in,
    "claims shape": lambda group, _: group.create_dataset("weight", (10**4, 10**4), "f8"),
    "more than the file holds": lambda group, _: group.create_dataset(
        "weight", (10**9, 10**9), "f8", chunks=True
    ),
    "unpacks to more": packed,
    "nested more": lambda group, _: group.update(weight=group),
    "more than 500 fields": forked,
}


@pytest.mark.parametrize("cause", EDITS)
def test_a_file_that_does_not_hold_its_own_weights_is_refused(path, cause, monkeypatch):
    monkeypatch.setattr("snnkit.deploy.hdf5._MAX_FIELDS", 500)
    with h5py.File(other := path.with_name("other.h5"), "w") as file:
        file["w"] = 2 * np.eye(4)
    with h5py.File(path, "r+") as file:
        group = file[file.visit(lambda name: name if name.endswith("/weight") else None)].parent
        del group["weight"]
        EDITS[cause](group, other)
    with pytest.raises(ModelFileError, match=cause):
        snnkit.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_is_refused_without_waiting(path):
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(ModelFileError, match="not a regular file"):
        snnkit.load(path)


def test_a_full_disk_is_named_and_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    model, before = snnkit.load(path), path.read_bytes()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, usual[1]))  # Python ignores SIGXFSZ
    try:
        with pytest.raises(OutputError, match="File too large"):
            snnkit.export(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before
