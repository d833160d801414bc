import json
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from snnkit.cli import main
from snnkit.datasets import load_data
from snnkit.datasets.simulator import layouts, simulated, write_simulated
from snnkit.errors import OutputError


def run(*arguments):
    return CliRunner().invoke(main, ["data", "simulate", *map(str, arguments)])


@pytest.mark.parametrize(
    ("scene", "title", "splits"),
    [
        ("gestures", "DvsGesture", {"train": 13, "test": 11}),
        ("cars", "N-CARS", {"train": 7, "test": 4}),
        ("lanes", "DET", {"train": 2, "val": 1, "test": 1}),
    ],
)
def test_a_folder_loads_as_the_real_data_set_and_equals_the_scene_in_memory(
    tmp_path, scene, title, splits
):
    result = run(scene, "-o", tmp_path, "--samples", sum(splits.values()), "--seed", 5, "--json")
    assert json.loads(result.stdout)["splits"] == splits
    marker = json.loads((tmp_path / "simulated.json").read_text())
    assert marker.items() >= {"simulated": True, "scene": scene, "seed": 5}.items()
    for split, count in splits.items():
        loaded, made = (
            load_data(tmp_path, split=split),
            simulated(scene, count, split=split, seed=5),
        )
        if scene == "cars":  # the folders hold one class each
            made = made.subset(np.argsort(made.labels, kind="stable"))
        assert loaded.title.startswith(f"simulated {title}")
        assert (loaded.class_names, loaded.sensor_size) == (made.class_names, made.sensor_size)
        assert np.array_equal(loaded.labels, made.labels)
        assert np.all(loaded.samples() == made.samples())


def test_no_two_trials_share_a_name_and_no_subject_two_splits(tmp_path):
    users = []
    for split in ("train", "test"):
        list(layouts.gesture_jobs(tmp_path, split, 11 * 300, 0))
        names = (tmp_path / f"trials_to_{split}.txt").read_text().split()
        assert len(set(names)) == 300
        users.append({name.split("_")[0] for name in names})
    assert not users[0] & users[1]


def test_the_files_do_not_depend_on_the_threads(tmp_path, monkeypatch):
    contents = []
    for threads in "13":
        monkeypatch.setenv("SNNKIT_THREADS", threads)
        write_simulated("cars", tmp_path / threads, 12)
        contents.append([file.read_bytes() for file in sorted((tmp_path / threads).rglob("*.*"))])
    assert len(contents[0]) == 13
    assert contents[0] == contents[1]


@pytest.mark.parametrize("scene", ["cars", "lanes"])
def test_a_scene_can_go_to_a_loader_in_another_process(scene):
    data = simulated(scene, 3)
    sent = pickle.loads(pickle.dumps(data))
    assert all(np.all(a == b) for a, b in zip(sent[2], data[2], strict=True))


def test_a_folder_with_anything_in_it_is_left_alone(tmp_path):
    (tmp_path / "mine").touch()
    result = run("cars", "-o", tmp_path)
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (1, ["mine"])
    assert "not empty" in result.stderr


def test_too_few_samples_for_the_splits_are_refused(tmp_path):
    assert "at least 22 samples" in run("gestures", "-o", tmp_path, "--samples", 21).stderr


def test_more_than_the_disk_holds_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(OutputError, match=r"about 4\.1 GB, and 1\.0 GB is free"):
        write_simulated("lanes", tmp_path / "lanes", 2000)
    assert not list(tmp_path.iterdir())
