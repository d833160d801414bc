"""Samples that choose are kept apart from those that score."""

import numpy as np
import pytest
from PIL import Image

from snnkit.attacks.parts import open_apart
from snnkit.datasets import load_data


def test_an_npz_says_which_split_it_gave(tmp_path):
    np.savez(path := tmp_path / "d.npz", x_train=np.ones((3, 4)), x_test=np.ones((2, 4)))
    assert [load_data(path, split=name).split for name in ("train", None)] == ["train", "test"]


@pytest.mark.parametrize(
    ("split", "scored", "others"),
    [(None, 1, {"train": 3, "val": 2}), ("val", 2, {"train": 3}), ("train", 3, {"val": 2})],
)
def test_image_folders_give_their_other_splits(tmp_path, split, scored, others):
    for count, name in enumerate(("test", "val", "train"), 1):
        (folder := tmp_path / name / "cat").mkdir(parents=True)
        for index in range(count):
            Image.new("L", (4, 4)).save(folder / f"{index}.png")
    found, rest = open_apart(load_data, tmp_path, split, "train", "val")
    assert (len(found), {name: len(part) for name, part in rest.items()}) == (scored, others)
