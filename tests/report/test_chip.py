"""`inspect` of a model on a chip."""

import numpy as np
import pytest
from small_models import brightest_pixel, lit

from snnkit.errors import OptionError
from snnkit.report.facts import tables
from snnkit.report.inspection import inspect


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brightest_pixel().save("net.h5")
    np.savez("data.npz", x=lit([0, 1, 2]), y=[0, 1, 2])


def test_data_gives_the_cost_and_the_page_draws_the_chip(tmp_path):
    facts = inspect("net.h5", data="data.npz", limit=2, report="page.html")
    assert (facts["cores"], facts["cost"]["runs"]) == (1, 2)
    assert facts["neurobench"]["ConnectionSparsity"] == 0.75
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(part in page for part in ("image/png", "estimated uJ", "Effective_MACs", "stand in"))


def test_without_data_there_is_no_cost():
    facts = inspect("net.h5")
    assert facts["cost"] is None
    assert "--data" in facts["notes"][0]


def test_a_network_that_does_not_fit_is_still_shown():
    facts = inspect("net.h5", chip="loihi1", data="data.npz", report="page.html")
    assert (facts["cores"], facts["cost"], facts["neurons"]) == (None, None, 4)
    assert "Loihi 1 has no graded spikes" in str(tables(facts))


def test_a_chip_needs_a_model():
    with pytest.raises(OptionError, match="go with a model"):
        inspect("data.npz", chip="loihi1")
