"""Kernels run wherever the package is installed, and are cached if any folder allows it."""

import errno
import os
import sys
import tempfile
from importlib.util import module_from_spec, spec_from_file_location

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder")

SOURCE = "from snnkit.engine.jit import kernel\n@kernel\ndef grown(x):\n    return x + {}\n"


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Import a kernel anew, from a read-only install with a read-only home."""
    (source := tmp_path / "installed.py").write_text(SOURCE.format(1))
    (blocked := tmp_path / "__pycache__").touch()  # a file in a folder's place stops root too
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def load():
        spec = spec_from_file_location("installed", source)
        monkeypatch.setitem(sys.modules, "installed", module := module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.grown

    return load


def test_a_read_only_install_compiles_once(fresh_kernel):
    assert fresh_kernel()(1) == 2
    assert (again := fresh_kernel())(1) == 2
    assert again.stats.cache_hits
    assert not numba.config.CACHE_DIR


def test_a_folder_that_others_can_write_to_is_not_trusted(fresh_kernel, tmp_path):
    (folder := tmp_path / f"snnkit-kernels-{os.getuid()}").mkdir()
    folder.chmod(0o777)
    assert fresh_kernel()(1) == 2
    assert not list(folder.iterdir())


def test_a_full_disk_neither_fails_a_run_nor_brings_back_old_code(
    fresh_kernel, tmp_path, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert fresh_kernel()(1) == 2
    (tmp_path / "installed.py").write_text(SOURCE.format(10))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert fresh_kernel()(1) == 11
    assert fresh_kernel()(1) == 11
