import os
import signal
from pathlib import Path

import pytest

DATA = Path(os.environ.get("SNNKIT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def real_data():
    """Find a third party's file or folder, which is not in the repository, or skip the test."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"needs {name} in the folder that SNNKIT_TEST_DATA names")
        return DATA / name

    return find


@pytest.fixture(autouse=True)
def cache_home(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
