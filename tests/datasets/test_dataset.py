import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from snnkit.datasets import Dataset, load_data
from snnkit.errors import DataError, OptionError

X = np.arange(24, dtype=np.float32).reshape(6, 1, 2, 2)
Y = np.array([0, 2, 1, 1, 0, 2])
TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))
UNLABELLED = DataLoader(TensorDataset(torch.tensor(X)), batch_size=3)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X, Y.tolist()),
        (X, Y[:, None]),
        (X, Y[None]),
        (X, Y.astype(float)),
        (X, np.eye(3)[Y]),
        (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
        (torch.tensor(X).bfloat16(), Y),
        next(iter(DataLoader(TENSORS, batch_size=6))),
        TENSORS,
        DataLoader(TENSORS, batch_size=4),
        list(DataLoader(TENSORS, batch_size=4)),
        list(zip(X, Y, strict=True)),
    ],
)
def test_every_form_of_labelled_data_reads_the_same(data):
    x, y = zip(*load_data(data).batches(4), strict=True)
    np.testing.assert_array_equal(np.concatenate(x), X)
    np.testing.assert_array_equal(np.concatenate(y), Y)


@pytest.mark.parametrize(
    "data", [X, list(X), X.tolist(), UNLABELLED, list(UNLABELLED), [X[:4], X[4:]]]
)
def test_data_may_have_no_labels(data):
    dataset = load_data(data)
    assert dataset.labels is None
    np.testing.assert_array_equal(dataset.samples(), X)


def test_a_list_of_two_samples_is_not_taken_for_samples_and_labels():
    np.testing.assert_array_equal(load_data([X[0], X[1]]).samples(), X[:2])


def test_a_dataset_serves_a_torch_loader():
    ((x, y),) = DataLoader(load_data((X, Y)), batch_size=6)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((X, Y[:5]), "6 samples but 5 labels"),
        ((X, Y * np.nan), "got nan"),
        ((X, Y.astype(str)), "class numbers"),
        (X[:0], "no samples"),
        ({"x": X}, "got dict"),
        (None, "got NoneType"),
    ],
)
def test_bad_data_is_refused_with_its_cause(data, cause):
    with pytest.raises(DataError, match=cause):
        load_data(data)


def test_a_split_of_arrays_is_refused():
    with pytest.raises(OptionError, match="split"):
        load_data(X, split="test")


@pytest.mark.parametrize("count", [1, 7, 20, 99])
def test_a_limit_gives_each_class_its_share(count):
    sizes = np.array([60, 30, 10])
    labels = np.repeat([0, 1, 2], sizes)
    for seed in range(10):
        drawn = load_data((np.arange(100), labels), limit=count, seed=seed)
        assert len(set(drawn.samples())) == count
        np.testing.assert_array_equal(drawn.labels, labels[drawn.samples()])
        assert (abs(np.bincount(drawn.labels, minlength=3) - sizes * count / 100) < 1).all()


def test_a_limit_follows_its_seed():
    a, b, c = (load_data(np.arange(100), limit=9, seed=s).samples().tolist() for s in (1, 1, 2))
    assert a == b != c


def named(*names):
    return Dataset(len(names), None, np.arange(len(names)), names)


@pytest.mark.parametrize(
    ("found", "count", "names", "labels"),
    [
        (("ant", "cat"), 3, ("cat", "bee", "ant"), [2, 0]),
        (("Cat",), 2, ("ant", "cat"), [1]),
        (("1", "10"), 11, (), [1, 10]),
        (("1",), 2, ("ant", "cat"), [1]),
        (("1", "2"), 2, (), [0, 1]),
        (("2",), 2, ("1", "2"), [1]),
        (("ant", "cat"), 2, (), [0, 1]),
    ],
)
def test_classes_are_matched_to_the_models(found, count, names, labels):
    assert named(*found).for_classes(count, names).labels.tolist() == labels


@pytest.mark.parametrize(
    ("data", "names", "cause"),
    [
        (named("ant", "dog"), ("ant", "bee", "cat"), "no class 'dog'"),
        (named("0"), ("1", "2", "3"), "no class '0'"),
        (named("ant", "cat"), (), "cannot be matched"),
        (load_data((X, Y + 1)), (), "label 3"),
    ],
)
def test_classes_that_cannot_be_matched_are_refused(data, names, cause):
    with pytest.raises(DataError, match=cause):
        data.for_classes(3, names)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (Y - 1, "whole numbers from 0, got -1"),
        (Y + 0.5, "whole numbers"),
        (np.ones((6, 3)), "one-hot"),
        (np.ones((6, 4, 4), np.uint8), "labelled with masks"),
    ],
)
def test_targets_load_as_they_are_but_are_no_classes(y, cause, tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=y)
    for source in ((X, y), list(zip(X, y, strict=True)), tmp_path / "data.npz"):
        data = load_data(source)
        np.testing.assert_array_equal(data.labels, y)
        with pytest.raises(DataError, match=cause):
            data.for_classes(10)
