import json

from click.testing import CliRunner

import snnkit
from snnkit.cli import main


def test_the_demo_keeps_its_accuracy_on_lava_and_writes_only_what_is_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("snnkit.attacks.demo._TRAINED", 64)
    monkeypatch.setattr("snnkit.attacks.demo._ATTACKED", 2)
    result = CliRunner().invoke(main, "demo --json -o digits.h5", catch_exceptions=False)
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["samples"], facts["mismatches"]) == (0, 360, 0)
    assert facts["lava_accuracy"] == facts["engine_accuracy"] > facts["dnn_accuracy"] - 0.02 > 0.94
    assert facts["robustness"]["cells"][-1]["attack"] == "worst case"
    assert [path.name for path in tmp_path.iterdir()] == ["digits.h5"]
    assert snnkit.load("digits.h5").steps == facts["steps"]
