import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from small_models import brightest_pixel, lit

import snnkit
from snnkit.encoding import GradedImage
from snnkit.errors import DataError, SnnkitError, SnnkitWarning
from snnkit.model import Sum, summarise
from snnkit.network import Dense, Graded, Input, Network, Population


def test_outputs_are_in_the_units_of_the_normalised_input():
    x = np.random.default_rng(0).random((1100, 1, 1, 4))
    outputs = brightest_pixel(mean=0.5, std=0.25).outputs(x)
    np.testing.assert_allclose(outputs, (x.reshape(-1, 4) - 0.5) / 0.25, atol=0.501 / 255)


def test_predict_gives_class_numbers():
    assert brightest_pixel().predict(lit([3, 0, 2])).tolist() == [3, 0, 2]


def test_a_lone_output_is_the_logit_of_class_1():
    assert brightest_pixel(classes=1).predict(np.array([[-1], [0.5]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoder": GradedImage((4,), 1, 1)}, "encoder gives shape"),
        ({"readout": Sum([1, 2, 3])}, "readout does not fit"),
        ({"class_names": ("a", "b")}, "4 different names"),
        ({"class_names": ("a", "b", "c", "a")}, "4 different names"),
        ({"provenance": {"when": object()}}, "JSON"),
    ],
)
def test_parts_that_do_not_fit_are_refused(change, cause):
    with pytest.raises(SnnkitError, match=cause):
        replace(brightest_pixel(), **change)


def test_evaluate_scores_and_counts():
    seen = []
    data = lit([0, 1, 2, 3] * 300), [0, 1, 2, 0] * 300
    result = snnkit.evaluate(brightest_pixel(), data, progress=lambda *n: seen.append(n))
    assert result.accuracy == 0.75
    assert result.to_dict() == {
        "samples": 1200,
        "backend": "engine",
        "accuracy": 0.75,
        "spikes_per_sample": 2,  # one output at each of two steps
        "synaptic_ops_per_sample": 8,  # one pixel to four outputs, twice
        "overflows": 0,
    }
    assert seen == [(512, 1200), (1024, 1200), (1200, 1200)]


@pytest.mark.parametrize(
    ("names", "folders"),
    [
        (("dog", "cat", "bee", "ant"), {"ant": 3, "dog": 0}),
        ((), {str(n): n for n in range(11)}),
        ((), {"2": 2, "10": 10}),
    ],
)
def test_class_folders_are_scored_by_their_names(tmp_path, names, folders):
    classes = len(names) or 11
    for name, pixel in folders.items():
        (tmp_path / name).mkdir()
        Image.fromarray(lit([pixel], classes)[0, 0] > 0).save(tmp_path / name / "0.png")
    assert snnkit.evaluate(brightest_pixel(classes, class_names=names), tmp_path).accuracy == 1


def test_evaluate_needs_labels():
    with pytest.raises(DataError, match="no labels"):
        snnkit.evaluate(brightest_pixel(), lit([0]))


def test_overflows_are_counted_and_warned_of():
    model = brightest_pixel()
    loud = replace(model.network, connections=[Dense("in", "out", 255 * np.eye(4), weight_exp=7)])
    with pytest.warns(SnnkitWarning, match="4 values overflowed.*'out'"):
        result = snnkit.evaluate(replace(model, network=loud), (10 * lit([0, 1]), [0, 1]))
    assert result.overflows == 4


@pytest.mark.parametrize(("calibrated", "given"), [(255, 1), (1, 255)])
def test_data_in_other_units_is_warned_of(calibrated, given):
    with pytest.warns(SnnkitWarning, match=f"0 to {given}, but .* 0 to {calibrated} "):
        brightest_pixel(span=(0, calibrated)).predict(given * lit([0]))


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        data = np.broadcast_to(lit([0], 200), (count, 1, 1, 200)), np.zeros(count, int)
        data = snnkit.load_data(data)
        tracemalloc.start()
        snnkit.evaluate(model, data)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    model = brightest_pixel(200)
    peak(1)  # loads the kernel
    assert peak(20_000) < 1.2 * peak(2000)


@pytest.mark.parametrize(
    ("inputs", "outputs", "cores"), [(1, 8192, 1), (1, 8193, 2), (800, 500, 5)]
)
def test_cores_are_bounded_by_neurons_and_by_memory(inputs, outputs, cores):
    network = Network(
        [Population("in", (inputs,), Input(graded=True)), Population("out", (outputs,), Graded())],
        [Dense("in", "out", np.ones((outputs, inputs)))],
    )
    assert summarise(snnkit.Model(network, GradedImage((inputs,), 1, 1)))["cores"] == cores
