import errno
import hashlib
import io
import json
import pickle
import socket
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from event_layouts import put, random_events, write_ncars
from torch.utils.data import DataLoader, Subset

from snnkit.cli import main
from snnkit.datasets import NCARS, load_data
from snnkit.datasets.download import download
from snnkit.errors import DataError, OptionError, OutputError
from snnkit.events import Recording

A, B = random_events(0, (8, 30), count=900), random_events(1, (20, 5), count=900)


@pytest.fixture
def tonic():
    return pytest.importorskip("tonic")


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        ([A, B], None),
        ((A, B), None),
        (iter([A, B]), None),
        (([A, B], [1, 0]), [1, 0]),
        ([(A, 1), (B, 0)], [1, 0]),
        (((A, 1), (B, 0)), [1, 0]),
    ],
)
def test_bare_events_share_the_sensor_that_holds_them_all(data, labels):
    found = load_data(data)
    assert found.samples() == [Recording.of(A, (20, 30)), Recording.of(B, (20, 30))]
    assert labels == (None if found.labels is None else found.labels.tolist())


def test_a_recording_keeps_its_size_and_span_and_events_take_the_size_given():
    recording = Recording.of(A, (64, 64), -5, 10**6)
    assert load_data(recording).samples() == load_data([recording]).samples() == [recording]
    assert load_data(A, default_size=(40, 50)).sample(0).size == (40, 50)
    with pytest.raises(DataError, match=r"sample 1: .* outside a sensor of 10 x 30"):
        load_data([A, B], size=(10, 30)).samples()


def test_ours_take_tonics_transforms_and_survive_pickling(tmp_path, tonic):
    written = write_ncars(tmp_path)["test"]
    to_frame = tonic.transforms.ToFrame(NCARS.sensor_size, n_time_bins=2)
    data = pickle.loads(pickle.dumps(NCARS(tmp_path, False, to_frame, float)))
    frames, targets = next(iter(DataLoader(data, 6)))
    assert np.array_equal(frames, [to_frame(events) for events in written])
    assert targets.is_floating_point()
    assert targets.tolist() == data.targets == [0, 0, 0, 1, 1, 1]
    again = load_data(data)
    assert np.array_equal(again.samples(), frames)
    assert (again.class_names, again.sensor_size) == (("background", "cars"), None)


def test_ours_keep_their_span_and_a_wrapper_keeps_their_sensor(tmp_path):
    write_ncars(tmp_path)
    assert load_data(NCARS(tmp_path)).sample(0).stop_us == 100_000
    part = load_data(Subset(NCARS(tmp_path), [4, 0]))
    assert (part.sensor_size, part.labels.tolist()) == ((120, 100), [1, 0])
    swapped = load_data(NCARS(tmp_path, target_transform=lambda label: 1 - label))
    assert (swapped.labels.tolist(), swapped.class_names) == ([1, 1, 1, 0, 0, 0], ())


def test_a_class_refuses_another_layout(tmp_path):
    with pytest.raises(DataError, match="is not N-CARS"):
        NCARS(tmp_path)


@pytest.fixture
def served(tmp_path, tonic, monkeypatch):
    """tonic's DvsGesture, pointed at two small archives on a loopback server."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    folder = tmp_path / "served"
    folder.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for split in ("Train", "Test"):
        archive = folder / f"ibmGesture{split}.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            for label, events in ((3, A), (7, B)):
                rows = np.stack([events["x"], events["y"], events["p"], events["t"] // 1000], 1)
                np.save(content := io.BytesIO(), rows.astype(float))
                member = tarfile.TarInfo(f"ibmGesture{split}/user01_led/{label}.npy")
                member.size = content.tell()
                tar.addfile(member, io.BytesIO(content.getvalue()))
        url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        for key, value in (("url", url), ("md5", hashlib.md5(archive.read_bytes()).hexdigest())):
            monkeypatch.setattr(tonic.datasets.DVSGesture, f"{split.lower()}_{key}", value)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield folder
    server.shutdown()
    server.server_close()


def test_a_download_reads_alike_by_path_and_through_tonic(tmp_path, tonic, served):
    folder = tmp_path / "data"
    result = CliRunner().invoke(main, ["data", "download", "DVS-Gesture", str(folder), "--json"])
    assert json.loads(result.stdout) == {"path": str(folder / "DVSGesture")}
    ours, theirs = load_data(folder), load_data(tonic.datasets.DVSGesture(str(folder), False))
    assert (theirs.class_names, theirs.sensor_size) == (ours.class_names, (128, 128))
    assert {y: x.events.tolist() for x, y in ours} == {y: x.events.tolist() for x, y in theirs}
    assert len(load_data(folder, split="train")) == 2


@pytest.mark.parametrize(("share", "reason"), [(0, "is empty"), (0.5, "is cut short")])
def test_a_broken_archive_is_named_and_can_be_supplied_by_hand(tmp_path, served, share, reason):
    archive, folder = served / "ibmGestureTest.tar.gz", tmp_path / "data"
    whole = archive.read_bytes()
    put(archive, whole[: int(share * len(whole))])
    with pytest.raises(DataError, match=rf"Test\.tar\.gz {reason}.*download http://127.* by hand"):
        download("dvsgesture", folder)
    put(folder / "DVSGesture" / archive.name, whole)
    assert len(load_data(download("dvsgesture", folder), split="test")) == 2


def test_a_failed_fetch_is_named(tmp_path, served):
    (served / "ibmGestureTrain.tar.gz").unlink()
    with pytest.raises(DataError, match=r"cannot fetch .*Train\.tar\.gz \(.*404.* by hand"):
        download("dvsgesture", tmp_path / "data")


def test_a_stalled_server_is_given_up_on(tmp_path, tonic, served, monkeypatch):
    monkeypatch.setattr("snnkit.datasets.download.SILENCE_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr(tonic.datasets.DVSGesture, "train_url", url)
        with pytest.raises(DataError, match=r"cannot fetch .*timed out"):
            download("dvsgesture", tmp_path / "data")
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), OutputError)],
)
def test_a_download_that_is_stopped_leaves_no_part(
    tmp_path, tonic, served, monkeypatch, fault, raised
):
    def stopped(_url, name):
        put(Path(name), b"half")
        raise fault

    monkeypatch.setattr(tonic.download_utils, "_urlretrieve", stopped)
    with pytest.raises(raised):
        download("dvsgesture", tmp_path / "data")
    assert not list((tmp_path / "data").rglob("*.gz"))


def test_a_folder_that_cannot_be_written_is_not_blamed_on_the_server(tmp_path, served):
    with pytest.raises(OutputError, match="it is not a folder"):
        download("dvsgesture", served / "ibmGestureTest.tar.gz")


@pytest.mark.parametrize(
    ("name", "place"),
    [("N-CARS", "prophesee.ai"), ("det", "Spritea/DET"), ("dvslip", "drive.google.com")],
)
def test_what_tonic_lacks_is_pointed_to(tmp_path, name, place):
    with pytest.raises(DataError, match=place):
        download(name, tmp_path)


def test_an_unknown_name_gets_the_list(tmp_path, tonic):
    with pytest.raises(OptionError, match=r"dvsgesture, .*ncars, nmnist"):
        download("imagenet", tmp_path)
