import gzip
import struct
import tracemalloc
from zipfile import ZipFile

import numpy as np
import pytest
from torch.utils.data import DataLoader

from snnkit.datasets import load_data, rows
from snnkit.errors import DataError

X = np.random.default_rng(0).integers(0, 256, (20, 5, 4), np.uint8)
Y = (np.arange(20) % 3).astype(np.uint8)


@pytest.fixture(params=["kept", "streamed"])
def _either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 0)


def idx(array):
    return struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, name="t10k-{}-idx{}-ubyte", pack=bytes, x=X, y=Y):
    paths = folder / name.format("images", 3), folder / name.format("labels", 1)
    paths[0].parent.mkdir(exist_ok=True)
    for path, array in zip(paths, (x, y), strict=True):
        path.write_bytes(pack(idx(array)))
    return paths


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("t10k-{}-idx{}-ubyte", bytes),
        ("t10k-{}-idx{}-ubyte.gz", gzip.compress),
        ("t10k-{}-idx{}-ubyte.gz", bytes),
        ("T10K-{}.idx{}-ubyte", bytes),
        ("emnist-digits-test-{}-idx{}-ubyte.gz", gzip.compress),
        ("raw/t10k-{}-idx{}-ubyte", bytes),
    ],
)
def test_idx_files_read_the_same_however_they_are_named(tmp_path, name, pack):
    write_idx(tmp_path, name, pack)
    data = load_data(tmp_path)
    np.testing.assert_allclose(data.samples(), X / 255, rtol=1e-6)
    np.testing.assert_array_equal(data.labels, Y)


def test_idx_splits(tmp_path):
    write_idx(tmp_path)
    assert len(load_data(tmp_path, default_split="train")) == 20
    with pytest.raises(DataError, match="no split 'train'; it has test"):
        load_data(tmp_path, split="train")
    images, _ = write_idx(tmp_path, "train-{}-idx{}-ubyte", x=X[:7], y=Y[:7])
    assert len(load_data(tmp_path)) == 20
    assert len(load_data(tmp_path, split="train")) == 7
    assert len(load_data(tmp_path, default_split="train")) == 7
    assert len(load_data(images).labels) == 7


def test_the_published_mnist_test_set(real_data):
    data = load_data(real_data("images/mnist_test"))
    assert data.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert np.bincount(data.labels)[:3].tolist() == [980, 1135, 1032]
    assert data.samples().mean() == pytest.approx(0.1325, abs=1e-4)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        idx(X)[:9],
        idx(X)[:-1],
        idx(X) + b"\0",
        gzip.compress(idx(X))[:200],
        gzip.compress(idx(X))[:-8] + bytes(8),
        idx(X)[:4] + b"\xff" * 12,
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, content):
    images, _ = write_idx(tmp_path)
    images.write_bytes(content)
    with pytest.raises(DataError, match=images.name):
        load_data(tmp_path).samples()


def test_idx_labels_must_be_as_many_as_images(tmp_path):
    write_idx(tmp_path, y=Y[:-1])
    with pytest.raises(DataError, match="19 labels for 20 images"):
        load_data(tmp_path)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f8")])
def test_an_npz_comes_as_it_is(tmp_path, save, x):
    save(tmp_path / "d.npz", x=x, y=np.eye(3)[Y])
    data = load_data(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.samples(), X)
    np.testing.assert_array_equal(data.labels, Y)
    np.testing.assert_array_equal(data.subset([9, 2, 3, 2]).samples(), X[[9, 2, 3, 2]])


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(("save", "name"), [(np.save, "d.npy"), (np.savez, "d.npz")])
def test_a_lone_array_needs_no_name(tmp_path, save, name):
    save(tmp_path / name, X)
    np.testing.assert_array_equal(load_data(tmp_path / name).samples(), X)


def test_an_npz_may_hold_splits(tmp_path):
    np.savez(tmp_path / "d.npz", X_train=X, Y_train=Y, x_test=X[:3])
    assert len(load_data(tmp_path / "d.npz")) == 3
    assert len(load_data(tmp_path / "d.npz", split="train").labels) == 20


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": X, "digits": Y}, "no array named x; it has images"),
        ({"x": X, "labels": Y}, "under the name y"),
        ({"x": X, "y": Y[1:]}, "20 samples but 19 labels"),
        ({"x": np.array([{}, []], object)}, "object, not numbers"),
        ({"x": 3}, "not a batch"),
        ({"x": X[:0]}, "no samples"),
    ],
)
def test_an_unfit_npz_is_refused_with_its_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        load_data(tmp_path / "d.npz")


def test_an_npz_that_claims_a_terabyte_is_refused(tmp_path):
    with ZipFile(tmp_path / "d.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**8, 50, 50)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(DataError, match="claims shape"):
        load_data(tmp_path / "d.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_gives_its_data_or_our_error(tmp_path, save):
    path = tmp_path / "d.npz"
    save(path, x=X, y=Y)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(len(whole))]
    refused = 0
    for content in (b"", whole[: len(whole) // 2], *flipped):
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(load_data(path).samples(), X)
        except DataError:
            refused += 1
    assert refused > X.size


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_is_not_held_in_memory(tmp_path, save, monkeypatch):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 1 << 20)
    save(tmp_path / "d.npz", x=np.ones((2000, 10_000), np.uint8))
    tracemalloc.start()
    total = sum(int(x.sum()) for x, _ in load_data(tmp_path / "d.npz").batches(20))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 20_000_000
    assert peak < 2_000_000


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_forked_workers_do_not_disturb_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 0)
    x = np.random.default_rng(0).integers(0, 256, (40, 100, 100), np.uint8)
    write_idx(tmp_path, pack=gzip.compress, x=x, y=np.zeros(40, np.uint8))
    loader = DataLoader(load_data(tmp_path), 4, num_workers=2, multiprocessing_context="fork")
    np.testing.assert_allclose(np.concatenate([batch for batch, _ in loader]), x / 255, rtol=1e-6)


def test_a_missing_or_unknown_path_is_named(tmp_path):
    with pytest.raises(DataError, match="nowhere: No such file"):
        load_data(tmp_path / "nowhere")
    with pytest.raises(DataError, match=r"is not an \.npz"):
        load_data(tmp_path)
