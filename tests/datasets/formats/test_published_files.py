import json
import tarfile

import numpy as np
import pytest

from snnkit import read_events, read_recording
from snnkit.datasets.formats import read_chunks, stated_size
from snnkit.errors import DataError
from snnkit.events import Recording


def figures(events):
    return {
        "events": len(events),
        "t_first": events["t"][0],
        "t_last": events["t"][-1],
        "x_max": events["x"].max(),
        "y_max": events["y"].max(),
        "polarity_sum": events["p"].sum(),
    }


def assert_figures(events, expected, name):
    known = {key: value for key, value in figures(events).items() if expected[key] is not None}
    assert known == {key: expected[key] for key in known}, name


def test_every_published_file_decodes_to_its_figures_whole_and_in_chunks(real_data):
    for name, expected in json.loads(real_data("expected.json").read_text()).items():
        if name == "_about" or "members" in expected:
            continue
        options = {"time_unit": "us"} if name.endswith((".csv", ".txt")) else {}
        if name.endswith(".txt"):
            options["columns"] = "x,y,t,p"
        whole = read_recording(real_data(name), **options)
        assert_figures(whole.events, expected, name)
        assert Recording.joined(read_chunks(real_data(name), chunk_events=5000, **options)) == whole


@pytest.mark.parametrize("name", ["ncars/ncars_test.tar.xz", "nmnist/NMNISTsmall_train1K.tar.xz"])
def test_the_first_listed_members_of_archives_decode_to_their_figures(real_data, saved, name):
    members = json.loads(real_data("expected.json").read_text())[name]["members"]
    checked = 0
    with tarfile.open(real_data(name), "r|xz") as archive:
        for member in archive:
            if member.name in members:
                path = saved(member.name.rpartition("/")[2], archive.extractfile(member).read())
                assert_figures(read_events(path), members[member.name], member.name)
                if (checked := checked + 1) == 2:
                    break
    assert checked == 2


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("evt2/expelliarmus_evt2_sample.raw", (640, 480)),
        ("evt3/expelliarmus_evt3_sample.raw", (1280, 720)),
        ("aedat2/davis240_IMU_translBoxes.aedat", (240, 180)),
    ],
)
def test_each_event_equals_that_of_eventcv(real_data, name, size):
    path = real_data(f"formats/{name}")
    theirs = pytest.importorskip("eventcv").load(str(path)).numpy().astype(np.int64)
    ours = np.stack([read_events(path)[field] for field in "xytp"], axis=1)
    assert np.array_equal(ours, theirs[np.argsort(theirs[:, 2], kind="stable")])
    assert stated_size(path) == size


def test_a_cut_aedat_4_file_is_refused(real_data, saved):
    content = real_data("formats/aedat4/tonic_sample.aedat4").read_bytes()
    for length in 20, 500, len(content) // 2:
        with pytest.raises(DataError, match=r"cut\.aedat4.*cut short.*byte \d+"):
            read_events(saved("cut.aedat4", content[:length]))


def test_an_aedat_4_header_that_is_not_text_is_refused(real_data, saved):
    content = real_data("formats/aedat4/tonic_sample.aedat4").read_bytes()
    with pytest.raises(DataError, match="damaged"):
        read_events(saved("a.aedat4", content.replace(b"outInfo", b"out\xdcnfo", 1)))
