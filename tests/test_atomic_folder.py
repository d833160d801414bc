import pytest

from snnkit.errors import OutputError
from snnkit.files import atomic_folder


@pytest.mark.parametrize("name", [".", "new", "new/deeper"])
def test_a_folder_appears_only_when_it_is_whole(tmp_path, name):
    inode = tmp_path.stat().st_ino
    with atomic_folder(tmp_path / name) as scratch:
        (scratch / "a").write_text("whole")
        assert not (tmp_path / name / "a").exists()
    assert [path.read_text() for path in (tmp_path / name).iterdir()] == ["whole"]
    assert tmp_path.stat().st_ino == inode


@pytest.mark.parametrize("name", [".", "new"])
def test_an_interrupted_folder_leaves_nothing(tmp_path, name):
    def write():
        with atomic_folder(tmp_path / name) as scratch:
            (scratch / "a").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "message"), [(".", "holds mine"), ("mine", "Not a directory")])
def test_a_folder_never_takes_the_place_of_anything(tmp_path, name, message):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(OutputError, match=message), atomic_folder(tmp_path / name):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
