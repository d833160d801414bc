import json
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from random_networks import random_network
from small_models import brightest_pixel

import snnkit
from snnkit.encoding import Encoder, GradedImage
from snnkit.errors import ModelFileError, OutputError
from snnkit.model import Model, Sum, file
from snnkit.network import Input

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    brightest_pixel().save(tmp_path / "net.h5")
    return tmp_path / "net.h5"


def rewrite(path, edit):
    """Edit a file as another program might, and give it a checksum that matches."""
    with h5py.File(path, "r+") as opened:
        edit(opened)
    body = path.read_bytes()[512:]
    path.write_bytes(file._header(body) + body)


def rewrite_tree(path, old, new):
    def edit(opened):
        text = opened["tree"][()].tobytes()
        assert old in text
        del opened["tree"]
        opened["tree"] = np.frombuffer(text.replace(old, new), np.uint8)

    rewrite(path, edit)


@pytest.mark.parametrize("seed", range(40))
def test_save_then_load_changes_nothing(tmp_path, seed):
    network, rng = random_network(seed), np.random.default_rng(seed)
    first, *others = network.populations
    network = replace(network, populations=[replace(first, neuron=Input(graded=True)), *others])
    model = Model(
        network,
        GradedImage(first.shape, seed + 1, rng.random(), rng.random(first.shape[0]), span=(0, 1)),
        Sum(rng.random(network.output_shape), rng.random()),
        [f"k\u00e4fer/{n}" for n in range(np.prod(network.output_shape))],
        {"kind": "Model", "fields": {"array": [1, None, 0.1]}},
    )
    model.save(tmp_path / "a.h5")
    loaded = snnkit.load(tmp_path / "a.h5")
    assert loaded == model
    loaded.save(tmp_path / "b.h5")
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()


def test_a_version_1_file_opens_and_gives_its_outputs():
    """Never make this file anew. Its outputs come from the plain simulator in reference.py."""
    model = snnkit.load(HERE / "version_1.h5")
    expected = json.loads((HERE / "version_1.json").read_text())
    assert len({type(p.neuron) for p in model.network.populations}) == 7
    assert len({type(c) for c in model.network.connections}) == 3
    assert model.class_names == ("ant", "bee", "cat")
    np.testing.assert_array_equal(model.outputs(np.array(expected["x"])), expected["outputs"])


def test_any_hdf5_tool_can_read_the_weights(path):
    with h5py.File(path) as opened:
        np.testing.assert_array_equal(opened["model/network/connections/0/weights"], np.eye(4))


@pytest.mark.parametrize("kept", [5, 100, 512, 2000, -1])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ModelFileError, match=r"net\.h5: it is cut short"):
        snnkit.load(path)


def test_any_flipped_bit_is_noticed(path):
    whole = path.read_bytes()
    for at in [*range(140), *range(140, len(whole), 37)]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(ModelFileError):
            snnkit.load(path)


def test_foreign_files_are_refused(tmp_path):
    h5py.File(tmp_path / "keras.h5", "w").close()
    (tmp_path / "empty").touch()
    causes = {"keras.h5": "not a snnkit model", "empty": "empty", "no": "No such", "": "regular"}
    for name, cause in causes.items():
        with pytest.raises(ModelFileError, match=cause):
            snnkit.load(tmp_path / name)


def test_a_newer_version_asks_for_an_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(ModelFileError, match=r"version 2.*upgrade"):
        snnkit.load(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"Sum"', b'"Median"', "no 'Median'; upgrade"),
        (b'"offset"', b'"skip"', "Sum has no 'skip'; upgrade"),
        (b'"weight_exp": 0', b'"weight_exp": 99', "weight_exp must be"),
        (b'"steps": 2', b'"steps": 2000000000', "steps must be"),
        (b'"int32"', b'"object"', "does not hold numbers"),
        (b"{", b"[", "malformed"),
    ],
)
def test_unknown_or_invalid_content_is_refused(path, old, new, cause):
    rewrite_tree(path, old, new)
    with pytest.raises(ModelFileError, match=cause):
        snnkit.load(path)


def test_a_field_that_an_older_file_lacks_takes_its_default(path):
    rewrite_tree(path, b', "span": null', b"")
    assert snnkit.load(path) == brightest_pixel()


@pytest.mark.parametrize("how", ["soft", "link", "external", "virtual", "unwritten", "packed"])
def test_arrays_must_lie_plainly_in_the_file(path, how):
    other, name = path.with_name("other.h5"), "model/network/connections/0/weights"
    with h5py.File(other, "w") as opened:
        opened["w"] = np.eye(4, dtype=np.int8)

    def edit(opened):
        opened.move(name, "w")
        if how == "soft":
            opened[name] = h5py.SoftLink("/w")
        elif how == "link":
            opened[name] = h5py.ExternalLink(other, "w")
        elif how == "external":
            opened.create_dataset(name, (4, 4), "i1", external=[(other, 0, 16)])
        elif how == "virtual":
            layout = h5py.VirtualLayout((4, 4), "i1")
            layout[:] = h5py.VirtualSource(other, "w", (4, 4))
            opened.create_virtual_dataset(name, layout)
        else:
            opened.create_dataset(name, (10**6, 10**6), "i1", chunks=how == "packed" or None)

    rewrite(path, edit)
    with pytest.raises(ModelFileError, match=r"is a link|not stored plainly|claims more data"):
        snnkit.load(path)


def test_a_model_that_cannot_be_saved_leaves_the_old_file(path):
    @dataclass(frozen=True, eq=False)
    class Homemade(Encoder):
        def __call__(self, samples):
            return samples

    with pytest.raises(OutputError, match="cannot hold a Homemade"):
        replace(brightest_pixel(), encoder=Homemade((1, 1, 4), 1)).save(path)
    assert snnkit.load(path) == brightest_pixel()
