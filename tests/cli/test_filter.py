import json
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from snnkit import filters
from snnkit.cli import main
from snnkit.datasets import filtering
from snnkit.datasets.formats import (
    read_chunks,
    read_recording,
    reading,
    stated_size,
    write_recording,
)
from snnkit.events import Recording, make_events


@pytest.fixture(autouse=True)
def noisy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "HELD_EVENTS", 1)
    monkeypatch.setattr(filtering, "read_chunks", partial(read_chunks, chunk_events=500))
    x, y, t, p = np.random.default_rng(0).integers(0, [20, 10, 10**6, 2], (4000, 4)).T
    write_recording("noisy.dat", Recording.of(make_events(x, y, t, p), (32, 16)))
    return read_recording("noisy.dat")


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.mark.parametrize("output", ["clean.h5", "clean.npy"])
def test_a_file_is_filtered(noisy, output):
    result = run(f"filter noisy.dat -o {output} --filter baf --filter mask:t=3 --json")
    expected = filters.apply(["baf", "mask:t=3"], noisy)
    assert 0 < len(expected) < 4000
    assert read_recording(output) == expected
    assert json.loads(result.stdout) == {
        "filters": ["baf:s=1,t=5ms", "mask:t=3"],
        "events": 4000,
        "kept": len(expected),
        "removed": 4000 - len(expected),
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("noisy.dat --filter baf:t=5", "filter baf: t: a time needs a number and a unit"),
        ("noisy.dat --filter median", "choose from baf, stcf, mask, hot, refractory"),
        ("noisy.dat --filter baf --size 4x4", "outside a sensor of 4 x 4"),
        ("noisy.dat --filter baf --time-unit ms", "--time-unit is for text"),
        ("noisy.dat --filter baf --columns t,x,y,p", "--columns is for text"),
        ("noisy.dat --filter baf -o ./noisy.dat", "it is one of the inputs"),
        ("missing.dat --filter mask", "missing.dat"),
    ],
)
def test_bad_input_is_one_line_and_loses_nothing(noisy, line, message):
    result = run(f"filter -o clean.dat {line}")
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert read_recording("noisy.dat") == noisy
    assert [path.name for path in Path().iterdir()] == ["noisy.dat"]


@pytest.mark.parametrize("output", ["a.dat", "a.aedat", "a.h5", "a.npy"])
def test_a_guessed_size_is_not_written(output):
    Path("crop.csv").write_text("x,y,t_us\n127,127,5\n")
    run(f"filter crop.csv -o {output} --filter hot")
    assert stated_size(output) is None
    run(f"filter crop.csv -o {output} --filter hot --size 200x130")
    assert stated_size(output) == (200, 130)


def test_removing_every_event_gives_a_warning():
    result = run("filter noisy.dat -o clean.dat --filter mask:t=1")
    assert "4,000 (100.00%)" in result.stdout
    assert "removed every event" in result.stderr
    assert len(read_recording("clean.dat")) == 0


def test_the_page_runs_and_with_the_help_shows_each_default():
    page = (Path(__file__).parents[2] / "docs/filters.md").read_text()
    for line in re.findall(r"^snnkit (.*)", page, re.MULTILINE):
        assert run(shlex.split(line)).exit_code == 0
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    shown = re.findall(r"^  (\w+:\S+)", run("filter --help").stdout, re.MULTILINE)
    assert filters.chain(shown) == filters.chain(filters.FILTERS)
    assert all(f"| `{filters.parse(name)}` |" in page for name in filters.FILTERS)
