import base64
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from snnkit.cli import main
from snnkit.datasets.formats import write_recording
from snnkit.events import Recording, make_events
from snnkit.report.inspection import inspect

MARKUP = "<img src=x onerror=document.write(6*7+'pwned')> $\\frac$ [b]"


def recording(seed, count=3000):
    rng = np.random.default_rng(seed)
    x, y, t, p = (rng.integers(0, high, count) for high in (40, 30, 50_000, 2))
    return Recording.of(make_events(x, y, t, p), (48, 32), 0, 60_000)


@pytest.fixture
def classes(tmp_path):
    for index, name in enumerate(["plain", MARKUP]):
        (tmp_path / "data" / name).mkdir(parents=True)
        for sample in range(2 + index):
            write_recording(tmp_path / "data" / name / f"{sample}.h5", recording(sample, 500))
    return tmp_path / "data"


def pictures(page):
    found = re.findall(r'src="data:image/\w+;base64,([^"]+)"', page.read_text())
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def test_a_recordings_counts_and_pictures(tmp_path):
    clip, page = recording(0), tmp_path / "page.html"
    write_recording(tmp_path / "clip.h5", clip)
    facts = inspect(tmp_path / "clip.h5", report=page)
    pixels = np.histogram2d(clip.events["y"], clip.events["x"], (range(33), range(49)))[0]
    assert (facts["width"], facts["height"], facts["events"]) == (48, 32, 3000)
    assert facts["on_events"] == clip.events["p"].sum()
    assert facts["events_per_second"] == pytest.approx(50_000)
    assert facts["active_pixels"] == np.count_nonzero(pixels)
    busiest = facts["busiest_pixel"]
    assert busiest["events"] == pixels.max() == pixels[busiest["y"], busiest["x"]]
    animation, *stills = pictures(page)
    assert animation.n_frames > 10
    assert len(stills) == 8
    assert str(tmp_path) not in page.read_text()


@pytest.mark.parametrize("count", [0, 1])
def test_a_recording_with_next_to_nothing_in_it(count, tmp_path):
    write_recording(tmp_path / "clip.h5", Recording.of(recording(0, count).events, (48, 32)))
    assert inspect(tmp_path / "clip.h5", report=tmp_path / "page.html")["events"] == count


def test_a_data_sets_counts_on_the_command_line(classes):
    facts = json.loads(CliRunner().invoke(main, ["inspect", str(classes), "--json"]).stdout)
    assert facts["classes"] == {"plain": 2, MARKUP: 3}
    assert (facts["samples"], facts["events"]) == (5, 2500)
    assert MARKUP in CliRunner().invoke(main, ["inspect", str(classes)]).stdout


def test_arrays_with_nan_are_counted(tmp_path):
    x = np.linspace(-1, 3, 4 * 64).reshape(4, 8, 8)
    x[1, 2, 3] = np.nan
    np.savez(tmp_path / "data.npz", x=x, y=[0, 2, 2, 2])
    facts = inspect(tmp_path / "data.npz", report=tmp_path / "page.html")
    assert (facts["range"], facts["samples_not_finite"]) == ([-1, 3], 1)
    assert facts["classes"] == {"0": 1, "2": 3}


def test_the_report_cannot_replace_what_it_describes(tmp_path):
    write_recording(path := tmp_path / "clip.h5", recording(0))
    before = path.read_bytes()
    result = CliRunner().invoke(main, ["inspect", str(path), "--report", str(path)])
    assert (result.exit_code, path.read_bytes()) == (1, before)


def test_a_browser_shows_class_names_as_text(classes, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    inspect(classes, report=(page := tmp_path / "page.html"))
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<td>&lt;img src=x onerror=" in dom
    assert "42pwned" not in dom
    assert dom.count('<img src="data:image/') == len(pictures(page)) == 7
    assert not re.search(r'(src|href)="(?!data:)', dom)
