import json

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import snnkit
from snnkit.cli import main
from snnkit.cli.convert import print_comparison

GRAPH = """<ir_version: 8, opset_import: ["" : 13]>
pick (float[N, 3] x) => (float[N, 3] y) <float[3, 3] w = {1, 0, 0, 0, 1, 0, 0, 0, 1}> {
    a = MatMul(x, w)
    b = Relu(a)
    y = MatMul(b, w)
}"""


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(GRAPH), "dnn.onnx")
    x = np.random.default_rng(0).random((400, 3))
    np.savez("labelled.npz", x=x, y=x.argmax(1))
    for name, values in {"plain": x, "zero": 0 * x, "nan": np.nan * x, "wide": x.T}.items():
        np.savez(f"{name}.npz", x=values)

    def run(data, *options, output="net.h5"):
        arguments = ["convert", "dnn.onnx", "--calibrate", f"{data}.npz", "-o", output, *options]
        return CliRunner().invoke(main, arguments)

    return run


def test_the_dnn_is_printed_beside_the_snn(convert):
    lines = convert("labelled").stdout.splitlines()
    assert lines[1].split() == ["DNN", "100.00%"]
    assert [line.split()[:3] for line in lines if "chosen" in line] == [["SNN,", "graded", "1"]]
    assert snnkit.load("net.h5").predict(np.eye(3)).tolist() == [0, 1, 2]


def test_the_table_shows_the_bound_and_no_dnn_row_without_labels(convert):
    header, first, *_ = convert("plain", "--coding", "rate", "--steps", "2").stdout.splitlines()
    assert "loss bound" in header
    assert f"{snnkit.load('net.h5').provenance['loss_bound']:.2%}" in first


def test_json_has_accuracies_only_with_labels(convert):
    labelled, plain = (json.loads(convert(data, "--json").stdout) for data in ("labelled", "plain"))
    assert {"coding", "steps", "agreement"} <= plain.keys()
    assert labelled.keys() - plain.keys() == {"accuracy", "dnn_accuracy"}


def test_a_named_coding_is_written_with_a_warning_of_its_loss(convert):
    result = convert("plain", "--coding", "rate", "--steps", "2")
    assert result.exit_code == 0
    assert "tolerance" in result.stderr
    assert snnkit.load("net.h5").steps == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["zero"], "is 0"),
        (["nan"], "nan.npz: the samples hold NaN"),
        (["wide"], "wide.npz: the model takes"),
        (["missing"], "missing.npz"),
        (["plain", "--steps", "2"], "99% agreement"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_output_whole(convert, tmp_path, arguments, cause):
    (tmp_path / "net.h5").write_text("earlier")
    result = convert(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr
    assert (tmp_path / "net.h5").read_text() == "earlier"


@pytest.mark.parametrize("output", ["nowhere/net.h5", "dnn.onnx", "plain.npz"])
def test_an_output_that_must_not_be_written_is_refused(convert, output):
    result = convert("plain", output=output)
    assert result.exit_code == 1
    assert f"cannot write {output}" in result.stderr


@pytest.fixture
def quick_curves(monkeypatch):
    monkeypatch.setattr("snnkit.conversion.durations._OPERATIONS", 2e5)


def test_a_failed_conversion_still_writes_its_report(convert, tmp_path, quick_curves):
    result = convert("labelled", "--steps", "2", "--reset", "hard", "--report", "why.html")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "net.h5").exists()
    page = (tmp_path / "why.html").read_text()
    assert "first diverges at layer" in page
    assert page.count("<img") == 2 + 3  # errors and steps; the input and two layers


def test_a_regressor_is_shown_by_its_error(convert, tmp_path, quick_curves):
    x = np.load("plain.npz")["x"]
    np.savez("targets.npz", x=x, y=x + 0.25)
    result = convert("targets", "--task", "regression", "--report", "ok.html")
    header, dnn, *_ = result.stdout.splitlines()
    assert header.split()[:4] == ["steps", "RMSE", "output", "error"]
    assert dnn.split() == ["DNN", "0.25"]
    assert "Within the tolerance" in (tmp_path / "ok.html").read_text()


@pytest.mark.parametrize("report", ["net.h5", "dnn.onnx", "plain.npz", "nowhere/why.html"])
def test_a_report_overwrites_no_other_file(convert, report):
    assert "cannot write" in convert("plain", "--report", report).stderr


@pytest.mark.parametrize("options", [["-o", "w.pt"], ["--report", "w.pt"]])
def test_the_weights_are_not_overwritten(convert, options):
    assert "cannot write w.pt" in convert("plain", "--weights", "w.pt", *options).stderr


def test_split_layers_are_named_with_their_cost(convert, capsys):
    facts = json.loads(convert("plain", "--json").stdout)
    print_comparison(facts | {"split_layers": ["a", "b"], "cores": 12, "extra_cores": 3})
    assert "takes 3 of the 12 cores: a, b." in capsys.readouterr().out


def test_sigma_delta_is_set_beside_graded_coding(convert, quick_curves):
    printed = convert("plain", "--coding", "sigma-delta", "--report", "ok.html").stdout
    graded = snnkit.load("net.h5").provenance["graded_operations"]
    assert f"operations a frame, and graded coding {graded:,.0f}." in printed


@pytest.mark.parametrize("factory", ["net.py:build", "net:build(3)"])
@pytest.mark.parametrize("outputs", [["-o", "net.py"], ["-o", "a.h5", "--report", "net.py"]])
def test_no_output_replaces_the_factorys_file(factory, outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["convert", factory, "--calibrate", "x.npz", *outputs])
    assert "net.py: it is one of the inputs" in result.stderr
