import os
import stat

import pytest

from snnkit.errors import OutputError
from snnkit.files import atomic_path, check_writable


def write(path, text, error=None):
    with atomic_path(path) as scratch:
        scratch.write_text(text)
        if error:
            raise error


def test_a_new_file_replaces_the_old_and_keeps_its_mode(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    path.chmod(0o640)
    write(path, "new")
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, ""), OutputError)]
)
def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, error, seen):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(seen):
        write(path, "half", error)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_symlink_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/out", "No such file"), (".", "not a regular file"), ("pipe", "not a regular file")],
)
def test_an_unwritable_output_is_refused_with_its_cause(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match=cause):
        check_writable(tmp_path / name)


def test_checking_an_output_writes_nothing(tmp_path):
    check_writable(tmp_path / "out")
    assert not list(tmp_path.iterdir())
