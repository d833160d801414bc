import re
from pathlib import Path

import numpy as np
import pytest

from snnkit import filters
from snnkit.datasets.formats import write_recording
from snnkit.encoding.pieces import by_time
from snnkit.errors import DataError
from snnkit.events import Recording, make_events

x, y, t, p = np.random.default_rng(0).integers(0, [120, 100, 40_000, 2], (6000, 4)).T
RECORDING = Recording.of(make_events(x, y, t, p), (120, 100))


def test_the_manuals_graph_gives_the_engines_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recording("car.dat", RECORDING)
    page, names = (Path(__file__).parents[2] / "docs/deploy.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    windows = list(by_time([filters.apply("baf:s=1,t=5ms", RECORDING)], 10_000))
    expected = names["model"].outputs(windows)
    assert len(np.unique(expected, axis=0)) == 4
    assert np.array_equal(names["values"], expected)


def test_a_packet_holds_a_window_or_refuses_it():
    from snnkit.deploy.stages import pack, unpack

    assert unpack(pack(RECORDING)) == RECORDING
    with pytest.raises(DataError, match="6000 events, but the capacity is 10"):
        pack(RECORDING, 10)
