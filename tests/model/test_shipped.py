import tarfile

import snnkit
from snnkit.datasets.simulator import simulated
from snnkit.model.model import located
from snnkit.report.inspection import inspect


def test_carsnn_lite_opens_by_name_and_runs_alike_on_lava():
    assert located("carsnn-lite").stat().st_size < 1_000_000
    assert inspect("carsnn-lite")["class_names"] == ["background", "cars"]
    result = snnkit.verify("carsnn-lite", simulated("cars", 2))
    assert result.spikes
    assert not result.mismatches


def test_a_file_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "carsnn-lite").touch()
    assert located("carsnn-lite") == "carsnn-lite"


def test_carsnn_lite_keeps_its_accuracy_and_cost(real_data, tmp_path):
    with tarfile.open(real_data("ncars/ncars_test.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    result = snnkit.evaluate("carsnn-lite", tmp_path)
    assert (result.samples, result.overflows) == (1723, 0)
    assert result.accuracy > 0.9
    assert result.synaptic_ops_per_sample < 3e6
