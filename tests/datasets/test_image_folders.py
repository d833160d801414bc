import numpy as np
import pytest
from PIL import Image

from snnkit.datasets import load_data
from snnkit.errors import DataError

GREY = np.random.default_rng(0).integers(0, 256, (5, 6), np.uint8)
RGB = np.random.default_rng(1).integers(0, 256, (5, 6, 3), np.uint8)


def folder(root, *names, image=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (image or Image.fromarray(GREY)).save(root / name)
    return root


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_every_way_to_store_a_grey_picture_reads_the_same(tmp_path, mode, channels):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    image = deep if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    data = load_data(folder(tmp_path, "a/0.png", image=image), shape=(channels, 5, 6))
    np.testing.assert_allclose(data.samples(), [[GREY / 255] * channels], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (None, RGB.transpose(2, 0, 1)),
        ((3, 5, 6), RGB.transpose(2, 0, 1)),
        ((5, 6, 3), RGB),
        ((90,), RGB.transpose(2, 0, 1).ravel()),
        ((1, 5, 6), (RGB @ [0.299, 0.587, 0.114])[None]),
    ],
)
def test_colour_is_fitted_to_the_model(tmp_path, shape, expected):
    data = load_data(folder(tmp_path, "a/0.BMP", image=Image.fromarray(RGB)), shape=shape)
    np.testing.assert_allclose(data[0][0], expected / 255, atol=0.51 / 255)


def test_classes_are_folders_and_litter_is_ignored(tmp_path):
    folder(tmp_path, "cat/0.png", "cat/deep/1.png", "ant/0.png", ".cache/0.png", "__MACOSX/0.png")
    for litter in ("README.txt", "ant/._0.png", "ant/Thumbs.db", "cat/.DS_Store"):
        (tmp_path / litter).write_text("litter")
    data = load_data(tmp_path)
    assert data.class_names == ("ant", "cat")
    assert data.labels.tolist() == [0, 1, 1]
    assert len(data.samples()) == 3


def test_numbered_folders_are_in_numeric_order(tmp_path):
    data = load_data(folder(tmp_path, *(f"{n}/0.png" for n in range(11))))
    assert data.class_names == tuple(map(str, range(11)))


def test_splits_are_folders_of_class_folders(tmp_path):
    folder(tmp_path, "Training/a/0.png", "Training/b/0.png", "val/b/0.png", "extra/0.png")
    assert load_data(tmp_path).class_names == ("b",)
    assert load_data(tmp_path, split="train").class_names == ("a", "b")
    with pytest.raises(DataError, match="no split 'test'; it has train, val"):
        load_data(tmp_path, split="test")


def test_a_class_may_be_called_train(tmp_path):
    data = load_data(folder(tmp_path, "car/0.png", "train/0.png", "train/more/0.png"))
    assert data.class_names == ("car", "train")


def test_loose_images_have_no_labels(tmp_path):
    folder(tmp_path, "0.png", "1.png")
    assert load_data(tmp_path).labels is None
    assert len(load_data(tmp_path / "0.png")) == 1
    with pytest.raises(DataError, match=r"0\.png lies beside the class folders"):
        load_data(folder(tmp_path, "a/2.png"))


@pytest.mark.parametrize("shape", [(1, 6, 5), (1, 4, 4), (2, 5, 6)])
def test_another_size_is_refused(tmp_path, shape):
    with pytest.raises(DataError, match=r"0\.png: it is 6 wide and 5 high"):
        load_data(folder(tmp_path, "a/0.png"), shape=shape).samples()


@pytest.mark.parametrize("kept", [0, 20, 60])
def test_a_damaged_image_is_named(tmp_path, kept):
    path = folder(tmp_path, "a/0.png", "a/bad.png") / "a/bad.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"bad\.png: it is damaged"):
        load_data(tmp_path).samples()
